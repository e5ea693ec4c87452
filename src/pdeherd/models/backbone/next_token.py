"""Zebra's objective: cross-entropy on the next discrete token, with a stock Llama."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pdeherd.config.settings import ModelSettings
from pdeherd.models.backbone.context import Context
from pdeherd.models.backbone.layout import BOS, MARKERS, PAD
from pdeherd.models.backbone.llama import Backbone, PackedRow, Trajectories, Unit, Units, row_mean
from pdeherd.runtime.acceleration import autocast_to
from pdeherd.tokenizers.base import FrameTokens
from pdeherd.training.task import Metrics

Table = Float[Tensor, "vocabulary width"]


class CodeGeometry(nn.Module):
    """Adds a smooth function of each code's vector to its input and output embeddings.

    Near codes then share what they learn, where free embeddings would each have to find their place alone.
    """

    features: Float[Tensor, "vocabulary feature"]

    def __init__(self, book: Float[Tensor, "code size"], width: int) -> None:
        super().__init__()
        book = book.cpu() / book.std().cpu()
        waves = book @ torch.randn(book.shape[1], 16) * torch.logspace(-0.5, 0.7, 16)
        features = torch.cat([book, book.square().mean(1, keepdim=True), 0.5 * waves.sin(), 0.5 * waves.cos()], 1)
        self.register_buffer("features", F.pad(features, (0, 0, 0, MARKERS)))
        self.to_input = nn.Parameter(torch.randn(features.shape[1], width) / features.shape[1] ** 0.5)
        self.to_output = nn.Parameter(torch.zeros(features.shape[1], width))


class NextToken(Backbone):
    is_stock: ClassVar[bool] = True

    def __init__(self, settings: ModelSettings, tokens: FrameTokens, context_length: int) -> None:
        super().__init__(settings, tokens, context_length)
        self.lm_head = nn.Linear(settings.width, self.first_marker + MARKERS, bias=False)
        nn.init.normal_(self.lm_head.weight, std=0.02)
        self.geometry: CodeGeometry | None = None

    def use_geometry(self, book: Float[Tensor, "code size"]) -> None:
        self.geometry = CodeGeometry(book, self.settings.width)
        self.model.embed_tokens.weight.data[: self.first_marker] *= 0.1

    @torch.no_grad()
    def fold_geometry(self) -> None:
        """Merge the geometry into the embeddings, which leaves a stock Llama that computes the same."""
        self.model.embed_tokens.weight.copy_(self._input_table())
        self.lm_head.weight.copy_(self._output_table())
        self.geometry = None

    def _input_table(self) -> Table:
        table = self.model.embed_tokens.weight
        return table.addmm(self.geometry.features, self.geometry.to_input) if self.geometry else table

    def _output_table(self) -> Table:
        table = self.lm_head.weight
        return table.addmm(self.geometry.features, self.geometry.to_output) if self.geometry else table

    def _logits(self, hidden: Float[Tensor, "*lead width"]) -> Float[Tensor, "*lead vocabulary"]:
        return F.linear(F.rms_norm(hidden, hidden.shape[-1:], self.model.norm.weight, 1e-6), self._output_table())

    def to_units(self, tokens: Int[Tensor, "*lead time cell code"]) -> Units:
        """The frame before a trajectory is filled with -1, which is no id."""
        return super().to_units(tokens + 1) - 1

    def embed(self, units: Units, index: Int[Tensor, " new"], context: Context) -> Float[Tensor, "*lead new 1 width"]:
        return F.embedding(units[..., self.units_per_frame :, :, 0], self._input_table())

    def loss(
        self, tokens: Trajectories, present: Bool[Tensor, "row trajectory"], noise: Tensor, row: PackedRow
    ) -> Metrics:
        source, rows = row.layout.source[1:], len(tokens)
        markers = self.first_marker + torch.arange(MARKERS, device=tokens.device)
        targets = torch.cat([markers.expand(rows, -1), tokens.flatten(1)], 1)[:, source]
        is_scored = present[..., None, None, None].expand_as(tokens)
        if self.tokens.masked_id is not None:  # only the first frame has to foretell the mask
            is_scored = is_scored & F.pad(tokens[:, :, 1:] != self.tokens.masked_id, (0, 0, 0, 0, 1, 0), value=True)
        is_code = F.pad(is_scored.flatten(1), (MARKERS, 0))[:, source]
        is_marker = (source < MARKERS) & (source != BOS) & (source != PAD)  # nothing foretells a new sequence
        hidden = self.read(tokens, row)[:, :-1]
        nll = self._nll(hidden, targets, row.dtype)
        return {"loss": row_mean(nll, is_code | is_marker), "code_loss": row_mean(nll.detach(), is_code)}

    def _nll(
        self, hidden: Float[Tensor, "row position width"], targets: Int[Tensor, "row position"], dtype: torch.dtype
    ) -> Float[Tensor, "row position"]:
        with autocast_to(dtype, hidden.device):
            logits = self._logits(hidden)
        return F.cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)

    def noise_per_unit(self, kind: FrameTokens) -> int:
        return 1

    def draw(
        self,
        hidden: Float[Tensor, "row 1 width"],
        frame_before: Unit,
        noise: Float[Tensor, "row 1"],
        temperature: Float[Tensor, "row 1 1"],
        context: Context,
    ) -> Unit:
        # Markers are not candidates, so none can land inside a frame.
        logits, masked_id = self._logits(hidden)[..., : self.first_marker], self.tokens.masked_id
        if masked_id is None:
            return pick(logits, noise[..., None], temperature)
        # After the first frame, the cells that are masked stay so, and no others become so.
        is_masked = torch.arange(self.first_marker, device=logits.device) == masked_id
        is_barred = (frame_before >= 0) & (is_masked != (frame_before == masked_id))
        return pick(logits.masked_fill(is_barred, -torch.inf), noise[..., None], temperature)


def pick(
    logits: Float[Tensor, "*lead choice"], normal: Float[Tensor, "*lead 1"], temperature: Tensor
) -> Int[Tensor, "*lead 1"]:
    """Sample by inverting the cumulative distribution, from one standard normal number."""
    cumulative = (logits / temperature.clamp(min=1e-8)).softmax(-1).cumsum(-1)
    uniform = torch.special.ndtr(normal).clamp(1e-6, 1 - 1e-6)
    return (cumulative < uniform * cumulative[..., -1:]).sum(-1, keepdim=True)
