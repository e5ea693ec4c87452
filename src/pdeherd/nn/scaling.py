"""Between the user's units and a point model's."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeherd.data.clouds import Cloud, Coordinates, PointValues, Samples
from pdeherd.data.frame_format import FrameFormat


def channel_statistics(
    sample: Float[Tensor, "frame channel *space"],
) -> tuple[Float[Tensor, " channel"], Float[Tensor, " channel"]]:
    """The mean of each channel where it is not NaN, and a scale that is not zero even for a constant one."""
    by_channel = (field[~field.isnan()].double() for field in sample.unbind(1))
    mean, deviation = torch.stack([torch.stack([field.mean(), field.std()]) for field in by_channel]).nan_to_num().T
    return mean, torch.where(deviation > 0, deviation, mean.abs().clamp(min=1e-30))


class Scaling(nn.Module):
    """Training points fill the unit box, and each channel has mean zero and deviation one."""

    low: Float[Tensor, " axis"]
    extent: Float[Tensor, " axis"]
    mean: Float[Tensor, " channel"]
    scale: Float[Tensor, " channel"]

    def __init__(self, frame: FrameFormat) -> None:
        super().__init__()
        self.inputs = frame.inputs
        self.register_buffer("low", torch.zeros(frame.axes, dtype=torch.float64))
        self.register_buffer("extent", torch.ones_like(self.low))
        self.register_buffer("mean", torch.zeros(len(frame.fields)))
        self.register_buffer("scale", torch.ones_like(self.mean))

    def fit(self, samples: Samples) -> None:
        low, high = samples.points.double().aminmax(dim=0)
        self.low.copy_(low)
        self.extent.copy_(torch.where(high > low, high - low, 1))
        self.fit_values(samples)

    def fit_values(self, samples: Samples) -> None:
        for buffer, found in zip((self.mean, self.scale), channel_statistics(samples.values), strict=True):
            buffer.copy_(found)

    def points(self, points: Coordinates) -> Coordinates:
        return ((points.to(self.low) - self.low) / self.extent).float()

    def values(self, values: PointValues) -> PointValues:
        return (values.to(self.mean) - self.mean) / self.scale

    def cloud(self, cloud: Cloud) -> Cloud:
        return Cloud(self.points(cloud.points), self.values(cloud.values), cloud.weights.to(self.mean))

    def restored(self, values: PointValues) -> PointValues:
        """The last channels may come alone: the targets of a steady problem."""
        return values * self.scale[-values.shape[-1] :] + self.mean[-values.shape[-1] :]

    def blanked(self, values: PointValues) -> PointValues:
        """A steady case's inputs, with zeros for its targets."""
        return values * (torch.arange(values.shape[-1], device=values.device) < self.inputs)
