"""Users' files as datasets."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pdeherd.data.axes import ORDER, infer_axes, parse_axes
from pdeherd.data.containers import SUFFIXES, Array, open_arrays
from pdeherd.data.dataset import Dataset, Values, concatenate
from pdeherd.errors import PdeherdError
from pdeherd.files import read_versioned
from pdeherd.overrides import check
from pdeherd.settings import FileSettings


def open_dataset(
    path: str | Path,
    key: str | None = None,
    axes: str | None = None,
    per_environment: int | None = None,
    periodic: bool | None = None,
    stride: int = 1,
) -> Dataset:
    """Open a file, or a folder of files, of trajectories.

    `key` names the array (several, with commas, become channels) and `axes` its axes, as in "n t c x". Each is
    needed only where the file is ambiguous. Environments are blocks of `per_environment` trajectories, or else come
    from an `e` axis or an array named `environment` or `env`; failing all that, each file is one environment.
    """
    options = {"key": key, "axes": axes, "per_environment": per_environment, "periodic": periodic, "stride": stride}
    return read_dataset(Path(path), check(FileSettings, options))


def read_dataset(path: Path, settings: FileSettings) -> Dataset:
    path = path.expanduser()
    parts = [_read_file(file, settings) for file in files_of(path)]
    if not (path / "dataset.json").exists():  # only the pieces of a generated set share their numbering
        offsets = np.cumsum([0, *(part.environment.max() + 1 for part in parts[:-1])])
        parts = [replace(part, environment=part.environment + at) for part, at in zip(parts, offsets, strict=True)]
    dataset = concatenate(path.name, parts)
    if settings.per_environment is None:
        return dataset
    if len(dataset) % settings.per_environment:
        raise PdeherdError(
            f"{path} has {len(dataset)} trajectories, which is not a multiple of "
            f"per_environment={settings.per_environment}. Check that setting and the axes."
        )
    return replace(dataset, environment=np.arange(len(dataset)) // settings.per_environment)


def files_of(path: Path) -> list[Path]:
    if not path.exists():
        raise PdeherdError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    if (path / "dataset.json").exists():
        pieces = [path / Path(name).name for name in read_versioned(path / "dataset.json", "dataset")["pieces"]]
        if not all(piece.exists() for piece in pieces):
            raise PdeherdError(f"{path} lacks some of its pieces. Run the command that generated it again.")
        return pieces
    files = [file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES]
    if not files:
        raise PdeherdError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the folder that does, or a file.")
    # run_2 comes before run_10, as blocks of `per_environment` files expect.
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def _read_file(path: Path, settings: FileSettings) -> Dataset:
    arrays = open_arrays(path)
    keys = choose_keys(path, arrays, settings.key)
    array, where = arrays[keys[0]], f"'{keys[0]}' in {path.name}"
    attributes = getattr(array, "attrs", {})
    if named := settings.axes or attributes.get("axes"):
        axes = parse_axes(_text(named), array.shape, where)
    else:
        axes = infer_axes(array.shape, where, [other.shape for other in arrays.values()])
    size = dict.fromkeys("enc", 1) | dict(zip(axes, array.shape, strict=True))
    if 0 in array.shape:
        raise PdeherdError(f"{where} is empty: its shape is {array.shape}.")
    kept = [axis for axis in axes if axis not in "en"]
    order = sorted(range(len(kept)), key=lambda place: ORDER.index(kept[place]))

    def read_field(key: str, row: int) -> Values:
        at = {"e": row // size["n"], "n": row % size["n"], "t": slice(None, None, settings.stride)}
        values = np.asarray(open_arrays(path)[key][tuple(at.get(axis, slice(None)) for axis in axes)])
        values = values.transpose(order) if "c" in axes else values.transpose(order)[:, None]
        return np.concatenate([values.real, values.imag], 1) if np.iscomplexobj(values) else values

    def read(row: int) -> Values:
        values = np.concatenate([read_field(key, row) for key in keys], 1, dtype=np.float32, casting="unsafe")
        if not np.isfinite(values).all():
            frame = np.argwhere(~np.isfinite(values))[0, 0] * settings.stride
            raise PdeherdError(
                f"Trajectory {row} of {path} has NaN or infinite values, first in frame {frame}. Mend or remove it."
            )
        return values

    count = size["e"] * size["n"]
    fields = [_text(name) for name in attributes.get("fields", [])]
    derived = [name for key in keys for name in _field_names(key, size["c"], arrays[key].dtype.kind == "c")]
    return Dataset(
        name=path.name,
        fields=tuple(fields if len(fields) == len(derived) else derived),
        grid=tuple(size[axis] for axis in "xyz" if axis in size),
        periodic=bool(attributes.get("periodic", False)) if settings.periodic is None else settings.periodic,
        environment=np.arange(count) // size["n"] if "e" in axes else _labelled_environments(path, arrays, keys, count),
        frames=np.full(count, math.ceil(size["t"] / settings.stride)),
        read=read,
    )


def choose_keys(path: Path, arrays: dict[str, Array], asked: str | None) -> list[str]:
    numeric = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc" and array.size != 1}
    listing = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20]) or "no arrays"
    if asked is not None:
        keys = [key.strip().removeprefix("/") for key in asked.split(",")]
        if any(key not in numeric for key in keys):
            raise PdeherdError(f"key={asked} names no numeric field of {path}. It holds: {listing}.")
        if len({numeric[key] for key in keys}) > 1:
            raise PdeherdError(f"The arrays of key={asked} must have one shape. {path} holds: {listing}.")
        return keys
    ranks = {name: sum(length > 1 for length in shape) for name, shape in numeric.items()}
    labelled = [name for name in numeric if "axes" in getattr(arrays[name], "attrs", {})]
    keys = labelled or [name for name in numeric if ranks[name] == max(ranks.values())]
    if len(keys) != 1:
        raise PdeherdError(
            f"Cannot tell which array of {path} holds the trajectories. It holds: {listing}. "
            "Name one with key (data.key= on the command line), or several with commas."
        )
    return keys


def _field_names(key: str, channels: int, is_complex: bool) -> list[str]:
    stem = key.rsplit("/", 1)[-1]
    names = [stem] if channels == 1 else [f"{stem}_{channel}" for channel in range(channels)]
    return [f"{name}_{part}" for part in ("real", "imag") for name in names] if is_complex else names


def _labelled_environments(path: Path, arrays: dict[str, Array], keys: list[str], count: int) -> np.ndarray:
    group = keys[0].rpartition("/")[0]
    for name, array in arrays.items():
        if name.lower() in (f"{group.lower()}/{label}".lstrip("/") for label in ("environment", "env")):
            if array.size != count:
                raise PdeherdError(f"'{name}' in {path} has {array.size} labels for {count} trajectories.")
            labels = np.asarray(array).ravel()
            is_numbered = labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 2**31
            return labels.astype(np.int64) if is_numbered else np.unique(labels, return_inverse=True)[1]
    return np.zeros(count, dtype=np.int64)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
