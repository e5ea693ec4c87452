"""IPOT: points are gathered into inducing points, which step through time and are read out at any queries."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pdeherd.config.parts import IpotSettings
from pdeherd.data.clouds import Cloud, Coordinates, PointValues, Samples, draw_points
from pdeherd.models.heads.head import BatchRow, CachedSplit, Condition, Episode, Head, HeadConfig, Paths, Request
from pdeherd.nn.attention import Block, Gather, Latents, Scatter, feature_count, fourier_features
from pdeherd.nn.locality import Locality, Neighbourhood, spread_localities
from pdeherd.nn.scaling import Scaling
from pdeherd.runtime.acceleration import compile_for_training
from pdeherd.tokenizers.points import PointTokenizer
from pdeherd.training.task import Batch, Metrics


class Ipot(Head):
    Settings = IpotSettings
    settings: IpotSettings

    def __init__(self, config: HeadConfig, tokenizer: PointTokenizer | None) -> None:
        super().__init__(config, tokenizer)
        settings, attention, frame, width = self.settings, config.shape.attention, self.frame, self.settings.width

        def locality() -> Locality | None:
            return Locality(settings.latents, attention.heads, frame.axes) if attention.local else None

        self.given, targets = frame.inputs or len(frame.fields), len(frame.fields) - frame.inputs
        features = feature_count(frame.axes)
        self.scaling = Scaling(frame)
        self.inducing_points = nn.Parameter(0.3 * torch.randn(1, settings.latents, width))
        self.encoder = Gather(width, attention.heads, features + self.given, self.given, locality())
        self.of_condition = nn.Linear(config.condition, width) if config.condition > 1 else None
        conditioned = self.of_condition is not None
        self.layers = nn.ModuleList(Block(width, attention.heads, 2, conditioned) for _ in range(settings.depth))
        local_layers = range(settings.depth if attention.local else 0)
        self.neighbourhoods = nn.ModuleList(Neighbourhood(attention.heads, frame.axes) for _ in local_layers)
        self.decoder = Scatter(width, attention.heads, frame.axes, targets, attention.bands, locality())

    def start_from(self, split: CachedSplit, samples: Samples) -> None:
        self.scaling.fit(samples)
        spread_localities(self, self.scaling.points(samples.points))

    def blocks(self) -> list[nn.Module]:
        return [*self.layers, self.encoder.feed_forward, self.decoder.hidden]

    def compile_blocks(self) -> None:
        for module, method in ((self, "_encode"), (self, "_step"), (self.decoder, "forward")):
            compile_for_training(module, method)

    def _embedded(self, cloud: Cloud) -> Iterator[tuple[Coordinates, Tensor, Tensor, Tensor]]:
        for piece in [cloud] if self.training else cloud.pieces():
            values = piece.values[..., : self.given]
            places = fourier_features(piece.points, 0, self.config.shape.attention.highest_octave)
            yield piece.points, torch.cat([places, values], -1), values, piece.weights

    def _encode(self, cloud: Cloud) -> Latents:
        return self.encoder(self.inducing_points, self._embedded(cloud))

    def _step(self, latents: Latents, condition: Condition) -> Latents:
        modulation = nn.functional.silu(self.of_condition(condition)) if self.of_condition else None
        for index, layer in enumerate(self.layers):
            bias = self.neighbourhoods[index](self.encoder.locality) if self.encoder.locality else None
            latents = layer(latents, modulation, bias)
        return latents

    def _rollout(self, start: Cloud, queries: Coordinates, steps: int, condition: Condition) -> Iterator[PointValues]:
        latents = self._encode(start)
        for _ in range(steps):
            latents = self._step(latents, condition)
            yield self.decoder(latents, queries)

    def row(self, episode: Episode) -> BatchRow:
        split = episode.split
        return draw_points(split.dataset[episode.row], episode.frames, split.points, episode.rng)._asdict()

    def loss(self, batch: Batch, condition: Condition) -> Metrics:
        points, weights = self.scaling.points(batch["points"]), batch["weights"]
        values = self.scaling.values(batch["values"])
        truths = (values[..., self.given :] if self.frame.inputs else values[:, 1:]).unbind(1)
        guesses = self._rollout(Cloud(points, values[:, 0], weights), points, len(truths), condition)
        errors = [Cloud(points, truth, weights).misfit(guess) for truth, guess in zip(truths, guesses, strict=True)]
        return {"loss": torch.stack(errors).mean()}

    def paths(self, request: Request) -> Paths:
        start = self.scaling.cloud(Cloud.of(*request.history.during(slice(-1, None)).flat()))
        frames = self._rollout(start, self.scaling.points(request.queries[None]), request.steps, request.condition)
        return self.scaling.restored(torch.stack(list(frames), 1)).mT
