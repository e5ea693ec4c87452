"""AROMA's variational encoder and its local decoder."""

from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.config.parts import AromaSettings
from pdeherd.data.clouds import Cloud, Coordinates, PointValues, Samples
from pdeherd.data.frame_format import FrameFormat
from pdeherd.nn.attention import Block, Gather, Latents, Scatter, feature_count, fourier_features
from pdeherd.nn.locality import Locality, spread_localities
from pdeherd.runtime.acceleration import compile_for_training
from pdeherd.tokenizers.points import Codes, PointTokenizer
from pdeherd.training.task import Metrics


class AromaTokenizer(PointTokenizer):
    Settings = AromaSettings
    shape: AromaSettings

    def __init__(self, frame: FrameFormat, shape: AromaSettings) -> None:
        super().__init__(frame, shape, shape.cells)
        width, attention, features = shape.width, shape.attention, feature_count(frame.axes)

        def locality() -> Locality | None:
            return Locality(shape.cells, attention.heads, frame.axes) if attention.local else None

        self.latents = nn.Parameter(0.3 * torch.randn(2, 1, shape.cells, width))  # of the encoder and the decoder
        geometry = attention.encode_geometry
        self.geometry = Gather(width, attention.heads, features, features, locality()) if geometry else None
        self.observation = Gather(width, attention.heads, features, len(frame.fields), locality())
        self.bottleneck, self.lift = nn.Linear(width, 2 * shape.code_size), nn.Linear(shape.code_size, width)
        self.mixing = nn.ModuleList(Block(width, attention.heads) for _ in range(shape.depth))
        self.decoder = Scatter(width, attention.heads, frame.axes, len(frame.fields), attention.bands, locality())

    def start_from(self, samples: Samples) -> None:
        super().start_from(samples)
        spread_localities(self, self.scaling.points(samples.points))

    def blocks(self) -> list[nn.Module]:
        return [*self.mixing, self.decoder.hidden, self.observation.feed_forward]

    def compile_blocks(self) -> None:
        compile_for_training(self, "_errors")

    def _embedded(self, cloud: Cloud, with_values: bool) -> Iterator[tuple[Coordinates, Tensor, Tensor, Tensor]]:
        for piece in [cloud] if self.training else cloud.pieces():
            places = fourier_features(piece.points, 0, self.shape.attention.highest_octave)
            yield piece.points, places, piece.values if with_values else places, piece.weights

    def _geometry_tokens(self, cloud: Cloud) -> Latents:
        """Tokens that know where the points are, and nothing of the values."""
        return self.geometry(self.latents[0], self._embedded(cloud, False)) if self.geometry else self.latents[0]

    def _distribution(self, cloud: Cloud) -> tuple[Codes, Codes]:
        observed = self.observation(self._geometry_tokens(cloud), self._embedded(cloud, True))
        with torch.autocast(observed.device.type, enabled=False):
            mean, log_deviation = self.bottleneck(observed).chunk(2, -1)
        return mean, log_deviation.clamp(-8, 4) - 3

    def analyse(self, cloud: Cloud) -> Codes:
        return self._distribution(cloud)[0]

    def _synthesise(self, codes: Codes, points: Coordinates) -> PointValues:
        tokens = self.latents[1] + self.lift(codes)
        for block in self.mixing:
            tokens = block(tokens)
        return self.decoder(tokens, points)

    def targets(self, tokens: Codes, points: Coordinates) -> PointValues:
        return self._synthesise(self.codes_of(tokens), points)[..., self.frame.inputs :]

    def _errors(self, seen: Cloud, asked: Cloud, noise: Codes) -> tuple[Float[Tensor, " row"], Float[Tensor, ""]]:
        mean, log_deviation = self._distribution(seen)
        divergence = (mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation
        return asked.misfit(self._synthesise(mean + log_deviation.exp() * noise, asked.points)), divergence.mean()

    def loss(self, seen: Cloud, asked: Cloud, noise: Codes, settings: AromaSettings) -> Metrics:
        error, divergence = self._errors(seen, asked, noise)
        return {"loss": error.mean() + settings.kl_weight * divergence, "reconstruction": error.mean().detach()}

    @torch.no_grad()
    def attention(
        self, frame: Float[Tensor, "channel point"], points: Float[Tensor, "point axis"]
    ) -> Float[Tensor, "token head point"]:
        """Where each token looks for its observations."""
        cloud = self.scaling.cloud(Cloud.of(frame[None], points))
        places = fourier_features(cloud.points, 0, self.shape.attention.highest_octave)
        shares = self.observation.attention(self._geometry_tokens(cloud), cloud.points, places, cloud.weights)
        return shares[0].transpose(0, 1).cpu()
