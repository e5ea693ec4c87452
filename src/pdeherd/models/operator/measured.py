"""A module whose buffers exist only if the training data call for them."""

from typing import Any

import torch
from torch import Tensor, nn


class Measured(nn.Module):
    """Each of its buffers is None until it is set, or until a state that has it is loaded."""

    anchor: Tensor

    def __init__(self, *names: str) -> None:
        super().__init__()
        self.measured = names
        for name in names:
            self.register_buffer(name, None)
        self.register_buffer("anchor", torch.zeros(0), persistent=False)  # it tells the device
        self.register_load_state_dict_pre_hook(Measured._make_room)

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name in self.measured:
            stored = state.get(prefix + name)
            setattr(self, name, None if stored is None else torch.empty_like(stored, device=self.anchor.device))
