"""The power of a field by wavenumber."""

from functools import reduce

import numpy as np
from jaxtyping import Float

from pdeherd.data.dataset import Dataset, Values
from pdeherd.evaluation.metrics import spatial_means


class Spectrum:
    """Sums over shells of wavenumber, in cycles per unit of the coordinates if all axes have the same unit."""

    def __init__(self, dataset: Dataset) -> None:
        self.grid, space = dataset.grid, dataset.labels.space
        units = {axis.attributes.get("units", "").strip().split("_")[0] for axis in space}  # as in degrees_east
        lengths, self.caption = np.ones(len(self.grid)), "wavenumber (cycles across the domain)"
        if len(units) == 1 and all(len(axis.coordinates or ()) > 1 for axis in space):
            lengths = np.array(
                [np.ptp(axis.coordinates or ()) * n / (n - 1) for axis, n in zip(space, self.grid, strict=True)]
            )
            self.caption = f"wavenumber (cycles / {units.pop() or 'unit length'})"
        along = [np.fft.fftfreq(count, length / count) for count, length in zip(self.grid, lengths, strict=True)]
        is_long = np.array(self.grid) >= min(8, max(self.grid))
        width = 1 / lengths[is_long].min()
        self.shells = np.rint(np.sqrt(reduce(np.add.outer, map(np.square, along))) / width).astype(int).ravel()
        self.wavenumbers = width * np.arange(1, round(max(np.abs(line).max() for line in along) / width) + 1)
        # Without a taper, the jump between the two ends of an axis would spread over all wavenumbers.
        tapers = [
            np.ones(n) if closes else np.hanning(n + 2)[1:-1]
            for n, closes in zip(self.grid, dataset.periodic, strict=True)
        ]
        taper = reduce(np.multiply.outer, tapers)
        self.taper = taper / np.sqrt(np.square(taper).mean())

    def __call__(self, values: Values, truth: Values) -> Float[np.ndarray, "frame channel wavenumber"]:
        """The shells add up to the variance. Points that the truth masks count as the mean."""
        lead, count = truth.shape[:2], len(self.wavenumbers)
        departures = values.reshape(*lead, -1) - spatial_means(values, truth)[..., None]
        fields = np.where(np.isnan(truth).reshape(departures.shape), 0, departures).reshape(-1, *self.grid)
        power = np.abs(np.fft.fftn(fields * self.taper, axes=range(1, fields.ndim), norm="forward")) ** 2
        shells = [np.bincount(self.shells, own.ravel(), count + 1)[1 : count + 1] for own in power]
        return np.reshape(shells, (*lead, count))
