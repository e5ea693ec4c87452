"""Continuous Zebra: the next continuous token, as a mixture of Gaussians."""

import math

import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.continuous import CHANGE_SCALE, ContinuousBackbone, zeroed
from pdeherd.models.backbone.llama import PackedRow, Trajectories, Unit, Units, row_mean
from pdeherd.models.backbone.next_token import pick
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.training.task import Metrics

# Tokens are blurred by this much in training. A smooth field has no density, and a model of exact
# neighbours would not survive its own samples.
BLUR = 0.01
Components = Float[Tensor, "*lead component code"]


class GaussianMixture(ContinuousBackbone):
    """Each component is a diagonal Gaussian around the same cell of the frame before."""

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__(settings, tokens, context_length, vectors=3)
        self.means = nn.Linear(settings.width, settings.components * tokens.code)
        self.log_deviations = zeroed(nn.Linear(settings.width, settings.components * tokens.code))
        self.logits = zeroed(nn.Linear(settings.width, settings.components))

    def noise_per_unit(self, kind: FrameTokens) -> int:
        return 1 + self.tokens.code

    def noise_shape(self, trajectories: int, window: int, kind: FrameTokens) -> tuple[int, ...]:
        return trajectories, window, self.tokens.cell_count, self.tokens.code

    def embed(self, units: Units, index: Int[Tensor, " new"], context: Context) -> Float[Tensor, "*lead new 1 width"]:
        lag = self.units_per_frame
        next_cell_before = units[..., 1 : 1 + len(index), :, :]
        return self.lifted([units[..., lag:, :, :], self.change(units, index), next_cell_before], index)

    def _mixture(
        self, hidden: Float[Tensor, "*lead width"], before: Float[Tensor, "*lead code"]
    ) -> tuple[Float[Tensor, "*lead component"], Components, Components]:
        normalised, shape = F.rms_norm(hidden, hidden.shape[-1:]), (self.settings.components, -1)
        means = before[..., None, :] + CHANGE_SCALE * self.means(hidden).unflatten(-1, shape)
        deviations = BLUR + (self.log_deviations(normalised) - 1.5).clamp(max=3).exp().unflatten(-1, shape)
        return self.logits(normalised), means, deviations

    def loss(
        self, tokens: Trajectories, present: Bool[Tensor, "row trajectory"], noise: Tensor, row: PackedRow
    ) -> Metrics:
        fields, known = self.tokens.fields, self.tokens.known(tokens)[..., 0]
        tokens = self.tokens.with_mask_of(tokens, tokens + BLUR * noise)
        hidden = self.read(tokens, row).index_select(1, row.layout.content - 1).view(*tokens.shape[:-1], -1)
        logits, means, deviations = self._mixture(hidden, F.pad(tokens, (0, 0, 0, 0, 1, -1)))
        standard = (tokens[..., None, :] - means) / deviations
        log_density = -fields(standard.square() / 2 + deviations.log() + math.log(2 * math.pi) / 2).sum(-1)
        nll = -(logits.log_softmax(-1) + log_density).logsumexp(-1) / fields(tokens).shape[-1]
        return {"loss": row_mean(nll, present[..., None, None] * known)}

    def draw(
        self,
        hidden: Float[Tensor, "row 1 width"],
        frame_before: Unit,
        noise: Float[Tensor, "row noise"],
        temperature: Float[Tensor, "row 1 1"],
        context: Context,
    ) -> Unit:
        logits, means, deviations = self._mixture(hidden, frame_before)
        drawn = means + (temperature * noise[:, None, 1:])[:, None] * deviations
        chosen = drawn.take_along_dim(pick(logits, noise[:, None, :1], temperature)[..., None], 2)[:, :, 0]
        return self.tokens.with_mask_of(frame_before, chosen)
