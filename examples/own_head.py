"""Train a head that is defined outside the package, with the shipped backbone to tell it which system it is in.

    python examples/own_head.py size=smoke

Arguments are settings, as for `pdeherd finetune`.
"""

import sys

import numpy as np
import torch
from torch import nn

import pdeherd


@pdeherd.register("spectral")
class Spectral(pdeherd.Head):
    """A step multiplies each Fourier mode by a complex gain, which a small network makes from the condition."""

    takes_steady = False

    class Settings(pdeherd.HeadSettings):
        width: int = 64
        modes: int = 8

    def __init__(self, config, tokenizer):
        super().__init__(config, tokenizer)
        self.hidden = nn.Linear(config.condition, self.settings.width)
        self.changes = nn.Linear(self.settings.width, 2 * self.settings.modes, bias=False)
        nn.init.zeros_(self.changes.weight)  # so that it starts by repeating the frame

    def step(self, frames, condition):
        """[row, time, channel, x] to the frames that follow."""
        real, imaginary = self.changes(self.hidden(condition).tanh()).float()[:, None, None].chunk(2, -1)
        spectrum = torch.fft.rfft(frames)[..., : self.settings.modes]
        return frames + torch.fft.irfft(spectrum * torch.complex(real, imaginary), frames.shape[-1])

    def blocks(self):
        return []

    def row(self, episode):
        return {"frames": episode.observation.values}

    def loss(self, batch, condition):
        frames = batch["frames"]
        return {"loss": (self.step(frames[:, :-1], condition) - frames[:, 1:]).square().mean()}

    def paths(self, request):
        frames = [request.history.values[None, -1:]]
        for _ in range(request.steps):
            frames.append(self.step(frames[-1], request.condition))
        return torch.cat(frames[1:], 1)


if __name__ == "__main__":
    settings = {"data": "advection", "backbone": "herd-1d", "head.kind": "spectral", "head.modes": 4}
    settings |= dict(argument.split("=", 1) for argument in sys.argv[1:])
    model = pdeherd.train(recipe="zebra_unet", output="runs/spectral", settings=settings)

    x, time = np.linspace(0, 2 * np.pi, 256, endpoint=False), np.arange(10)[:, None, None]
    example, truth = np.sin(x - 0.5 * time), np.cos(x - 0.5 * time)
    forecast = model.forecast(truth[:1], examples=[example], steps=9)
    print("Relative L2 error:", np.linalg.norm(forecast.mean - truth[1:]) / np.linalg.norm(truth[1:]))
