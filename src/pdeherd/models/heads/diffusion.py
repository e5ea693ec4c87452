"""AROMA's processor: a diffusion transformer from one frame's tokens to the next one's, or its deterministic form."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from pdeherd.config.parts import AttentionShape, DiffusionSettings
from pdeherd.data.clouds import Samples
from pdeherd.models.backbone.continuous import zeroed
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.nn.attention import Block
from pdeherd.nn.losses import root_mean_square
from pdeherd.runtime.acceleration import compile_for_training
from pdeherd.tokenizers.points import Codes, PointTokenizer
from pdeherd.training.task import Batch, Metrics

MEASURED_TRAJECTORIES = 32


class Diffusion(Head):
    """What is noised and denoised is the change of the tokens, scaled to unit size. Level 0 is pure noise."""

    Settings = DiffusionSettings
    settings: DiffusionSettings
    change_size: Float[Tensor, ""]
    noise_share: Float[Tensor, "level 1 1"]

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        settings, tokens, width = self.settings, self.tokenizer.tokens, self.settings.width
        self.levels, self.is_stochastic = settings.denoising_steps + 1, settings.denoising_steps > 0
        self.register_buffer("change_size", torch.ones(()))
        self.register_buffer("noise_share", settings.least_noise ** torch.linspace(0, 1, self.levels)[:, None, None])
        self.lift = nn.Linear(2 * tokens.code, width)
        self.places = nn.Parameter(0.5 * torch.randn(tokens.cell_count, width))
        self.of_level, self.of_condition = nn.Embedding(self.levels, width), nn.Linear(config.condition, width)
        heads = getattr(config.shape, "attention", AttentionShape()).heads
        self.layers = nn.ModuleList(Block(width, heads, 4, conditioned=True) for _ in range(settings.depth))
        self.drop = zeroed(nn.Linear(width, tokens.code))

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        rows = split.dataset.spaced_rows(MEASURED_TRAJECTORIES)
        changes = torch.cat([split.tokens(row).diff(dim=0) for row in rows])
        self.change_size.copy_(root_mean_square(changes, 0).clamp(min=1e-3))

    def blocks(self) -> list[nn.Module]:
        return list(self.layers)

    def compile_blocks(self) -> None:
        compile_for_training(self, "_velocity")

    def _velocity(self, current: Codes, noisy: Codes, level: Int[Tensor, " row"], condition: Condition) -> Codes:
        # At level 0 the noise tells nothing, and is kept from the network.
        hidden = self.places + self.lift(torch.cat([current, noisy * (level > 0)[:, None, None]], -1))
        modulation = F.silu(self.of_level(level) + self.of_condition(condition))
        for layer in self.layers:
            hidden = layer(hidden, modulation)
        return self.drop(hidden).float()

    def row(self, episode: Episode) -> BatchRow:
        tokens, rng = episode.split.tokens(episode.row), episode.rng
        at = 0 if self.frame.inputs else episode.frames.start + int(rng.integers(self.config.window - 1))
        # Level 0 makes the forecast and the others refine it, so it gets half of the rows.
        level = max(0, int(rng.integers(2 * self.levels - 2 or 1)) - self.levels + 2) if self.is_stochastic else 0
        noise = rng.standard_normal(tokens.shape[1:], np.float32)
        return {"tokens": tokens[at : at + 2], "level": np.array(level), "noise": noise}

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        current, level, noise = batch["tokens"][:, 0], batch["level"], batch["noise"]
        change = (batch["tokens"][:, 1] - current) / self.change_size
        signal, blur = (1 - self.noise_share[level]).sqrt(), self.noise_share[level].sqrt()
        velocity = self._velocity(current, signal * change + blur * noise, level, condition)
        return {"loss": root_mean_square(velocity - (signal * noise - blur * change), 1).mean()}

    def paths(self, request: Request) -> Paths:
        start = self.tokenize(request.history.during(slice(-1, None)))[:1]
        temperatures = start.new_tensor(request.temperatures)[:, None, None]
        frames, condition = [start.expand(len(temperatures), -1, -1)], request.condition.expand(len(temperatures), -1)
        for _ in range(request.steps):
            change = torch.zeros_like(frames[-1])
            for level, share in enumerate(self.noise_share):
                noise = temperatures * torch.randn(change.shape, generator=request.generator).to(change)
                noisy = (1 - share).sqrt() * change + share.sqrt() * noise
                levels = torch.full((len(noisy),), level, device=noisy.device)
                velocity = self._velocity(frames[-1], noisy, levels, condition)
                refined = (1 - share).sqrt() * noisy - share.sqrt() * velocity
                change = torch.where((temperatures > 0) | (level == 0), refined, change)  # level 0 gives the mean
                if not any(request.temperatures):
                    break
            frames.append(frames[-1] + self.change_size * change)
        return self.tokenizer.decode(torch.stack(frames[1:], 1), request.queries)
