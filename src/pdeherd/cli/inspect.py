"""`pdeherd inspect`."""

from pathlib import Path

import numpy as np

from pdeherd.config.compose import compose
from pdeherd.data.readers.finding import files_by_split
from pdeherd.data.readers.opening import read_dataset
from pdeherd.runtime.files import require_absent

INSPECTED_TRAJECTORIES = 32


def inspect(overrides: dict[str, str]) -> None:
    """torch and matplotlib are imported only where they are needed: each takes longer than the rest."""
    settings = compose(overrides)
    if settings.data.path:
        splits = files_by_split(Path(settings.data.path), settings.data.key)
        dataset = read_dataset(splits["train"], settings.data)
        print(f"Layout: {dataset.layout}. Files: {', '.join(f'{len(files)} {name}' for name, files in splits.items())}")
    else:
        from pdeherd.pipeline.splits import Splits
        from pdeherd.runtime.world import World

        dataset = Splits(settings.datasets[0], World()).whole("test")
    print(dataset)
    rows = np.unique(np.linspace(0, len(dataset) - 1, INSPECTED_TRAJECTORIES).astype(int))
    values = np.concatenate([dataset[row].values.swapaxes(0, 1).reshape(len(dataset.fields), -1) for row in rows], 1)
    for channel, name in enumerate(dataset.fields):
        field = values[channel]
        print(f"  {name}: from {field.min():.4g} to {field.max():.4g}, mean {field.mean():.4g} in {len(rows)} of them")
    if settings.output:
        from pdeherd.data.plots import trajectory_figure
        from pdeherd.runtime.canvas import saved

        require_absent(picture := Path(settings.output).expanduser())
        saved(trajectory_figure(dataset[0]), picture)
        print(f"The first trajectory is drawn in {picture}")
