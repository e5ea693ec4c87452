"""Autoregressive rollouts of any length from a prompt of tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from pdeherd.models.backbone.cached_decoder import Frames, PromptShape
from pdeherd.models.backbone.decoder_pool import DecoderPool
from pdeherd.models.backbone.fused_llama import FusedLlama
from pdeherd.models.backbone.layout import row_length
from pdeherd.models.backbone.llama import Backbone, Trajectories, Unit
from pdeherd.runtime.acceleration import matmul_dtype
from pdeherd.runtime.choices import Precision
from pdeherd.runtime.errors import PdeherdError
from pdeherd.tokenizers.base import FrameTokens

Drawn = Shaped[Tensor, "case draw time cell code"]
# From some paths, counted through all draws of all cases, a step and its drawn frames, to the frames that are read.
Feedback = Callable[[Int[Tensor, " row"], int, Unit], Unit]


class RolloutSampler:
    def __init__(
        self,
        backbone: Backbone,
        window: int,
        most_examples: int,
        precision: Precision = "auto",
        compile: bool | None = None,
    ) -> None:
        """`compile` repays its start-up only over many forecasts of one shape, so it is off by default."""
        self.backbone, self.window, self.most_examples = backbone.eval(), window, most_examples
        llama = FusedLlama(backbone, matmul_dtype(precision, backbone.device))
        self.decoders = DecoderPool(backbone, llama, bool(compile))
        self._arguments = backbone, window, most_examples, precision, compile

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy makes its own packed weights, caches and compiled code, none of which can be pickled."""
        return type(self), self._arguments

    def require_room(self, examples: int) -> None:
        if examples and not self.most_examples:
            raise PdeherdError(
                "This model takes no examples, because its data had one trajectory to an environment. "
                "Leave them out, and give several frames of history."
            )
        if examples > self.most_examples:
            needed = row_length(((self.window,) * (examples + 1),), self.backbone.tokens.per_frame)
            raise PdeherdError(
                f"{examples} examples and the query take {needed} tokens, but the context holds "
                f"{self.backbone.context_length}, which is {self.most_examples} examples. "
                "Give fewer, or pretrain with longer train.packs on environments of more trajectories."
            )

    @torch.no_grad()
    def windows(
        self,
        tokens: FrameTokens,
        recent: Frames,
        examples: Trajectories,
        known: int,
        steps: int,
        temperatures: Sequence[float],
        seeds: Sequence[int],
        feedback: Feedback | None = None,
    ) -> Iterator[tuple[slice, Drawn]]:
        """One rollout of each case at each temperature, from the latest of its `known` frames.

        Past the window, the model goes on from its latest frames, so memory does not grow with `steps`. Any number
        of cases and draws may be given: they run in batches that fit, which changes results only by rounding.
        """
        backbone, draws = self.backbone, len(temperatures)
        generators = [torch.Generator().manual_seed(int(seed)) for seed in seeds]
        scale = backbone.scale_of(torch.cat([examples.flatten(1, 2), recent], 1), tokens)
        examples, recent, done = scale.apply(examples), scale.apply(recent)[:, None], 0
        while done < steps:
            kept = known + done
            if kept >= self.window:
                kept = max(self.window // 2, self.window - (steps - done))
            count = min(steps - done, self.window - kept)
            # Examples keep pace with the query for as long as their frames last.
            start = max(0, min(known + done - kept, examples.shape[2] - self.window))
            size = draws, count * backbone.units_per_frame, backbone.noise_per_unit(tokens)
            noise = torch.stack([torch.randn(size, generator=generator) for generator in generators])
            recent, in_window = recent[:, :, recent.shape[2] - kept :], examples[:, :, start : start + self.window]
            new = self._continue(tokens, in_window, recent, noise, torch.tensor(temperatures), feedback, done)
            yield slice(done, done + count), scale.undo(new)
            recent, done = torch.cat([recent.expand(-1, draws, -1, -1, -1), new], 2), done + count

    def _continue(
        self,
        tokens: FrameTokens,
        examples: Trajectories,
        recent: Shaped[Tensor, "case branch time cell code"],
        noise: Float[Tensor, "case draw unit noise"],
        temperatures: Float[Tensor, " draw"],
        feedback: Feedback | None,
        done: int,
    ) -> Drawn:
        """Draws share their prompt in the first window; after it, each has a history of its own."""
        cases, branches = recent.shape[:2]
        frames = noise.shape[2] // self.backbone.units_per_frame
        draws = noise.shape[1] // branches
        shape = PromptShape(cases * branches, draws, examples.shape[1], examples.shape[2], recent.shape[2], frames)
        history: Frames = recent.flatten(0, 1)
        noise, temperatures = noise.view(-1, draws, *noise.shape[2:]), temperatures.repeat(cases).view(-1, draws)
        new = history.new_empty(len(history), draws, frames, *history.shape[2:])

        def run(rows: slice, own: slice) -> None:
            drawn = noise[rows, own]
            decoder = self.decoders.get(tokens, replace(shape, cases=len(drawn), draws=drawn.shape[1]))
            prompt = examples[torch.arange(rows.start, rows.stop, device=examples.device) // branches]
            paths = torch.arange(len(history) * draws).view(-1, draws)[rows, own].flatten()
            revise = (lambda step, unit: feedback(paths, done + step, unit)) if feedback else None
            randomness = drawn.flatten(0, 1), temperatures[rows, own].flatten()
            new[rows, own] = decoder.run(prompt, history[rows], *randomness, revise)

        self.decoders.in_batches(tokens, shape, branches, run)
        return new.view(cases, -1, *new.shape[2:])
