"""The code of a system whose parameters are known."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.dataset import Dataset
from pdeherd.models.heads.head import spaced
from pdeherd.models.known_inputs import ByParameter, KnownInputs

UNITS = 8


class ParameterCodes(nn.Module):
    """W f + V tanh(A f + b), for the features f of the scaled parameters. Far from the data, it is linear in them."""

    trained: Float[Tensor, "system parameter"]  # scaled, of the systems that also have a free remainder

    def __init__(self, known: KnownInputs, systems: int, size: int) -> None:
        super().__init__()
        self.known, features = known, known.feature_count
        self.linear = nn.Parameter(torch.eye(size, features) + 0.1 * torch.randn(size, features))
        self.hidden, self.output = nn.Linear(features, UNITS), nn.Linear(UNITS, size, bias=False)
        self.register_buffer("trained", torch.zeros(systems, len(known.parameters)))

    def start_from(self, train: Dataset) -> None:
        assert train.parameters
        values = [self.known.values(train.parameters(int(rows[0]))) for rows in spaced(train.groups, len(self.trained))]
        self.trained[: len(values)] = self.known.scaled(torch.stack(values))

    def of_scaled(self, scaled: ByParameter) -> Float[Tensor, "*lead code"]:
        features = self.known.features(scaled.to(self.trained))
        return features @ self.linear.T + self.output(self.hidden(features).tanh())

    def forward(self, values: ByParameter) -> Float[Tensor, "*lead code"]:
        """From the user's units, in the order of `known.names`."""
        return self.of_scaled(self.known.scaled(values))
