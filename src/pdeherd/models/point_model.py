"""A backbone that was pretrained on CORAL's or AROMA's tokens: in-context forecasts on any points."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from pdeherd.data.dataset import Trajectory
from pdeherd.models.backbone_model import BackboneModel
from pdeherd.models.bounds import Paths
from pdeherd.models.problem import Prompt, observed
from pdeherd.tokenizers.points import PointTokenizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def tokenizer_pictures(tokenizer: Any, trajectory: Trajectory) -> dict[str, "Figure"]:
    """Where the tokens look, if they are made by attention."""
    if not hasattr(tokenizer, "attention"):
        return {}
    from pdeherd.models.plots import attention_figure

    values, points = observed(trajectory.during(slice(1)), tokenizer.frame.units, takes_points=True).flat()
    return {"where the tokens look": attention_figure(tokenizer.attention(values[0], points), points.numpy())}


class PointModel(BackboneModel):
    kind = "points"
    tokenizer: PointTokenizer

    def pictures(self, trajectory: Trajectory) -> dict[str, "Figure"]:
        return tokenizer_pictures(self.tokenizer, trajectory)

    def sample_paths(self, prompts: Sequence[Prompt], steps: int, temperatures: Sequence[float]) -> Iterable[Paths]:
        tokenizer = self.tokenizer
        for prompt in prompts:
            known = len(prompt.history.values)
            recent = tokenizer.encode(*prompt.history.during(slice(-self.window, None)).flat())[:known]
            length = min([known + steps + self.window, *(len(example.values) for example in prompt.examples)])
            examples = [tokenizer.encode(*example.during(slice(length)).flat()) for example in prompt.examples]
            stacked = torch.stack(examples) if examples else recent.new_zeros(0, self.window, *recent.shape[1:])
            windows = self.sampler.windows(
                tokenizer.tokens, recent[None], stacked[None], known, steps, temperatures, [prompt.seed]
            )
            yield torch.cat([tokenizer.decode(tokens[0], prompt.queries) for _, tokens in windows], 1)
