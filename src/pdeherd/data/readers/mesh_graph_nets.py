"""MeshGraphNets' TFRecord files."""

import json
import re
import struct
from functools import lru_cache
from pathlib import Path

import numpy as np

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset, component_names
from pdeherd.data.points import picked_fields, points_dataset
from pdeherd.runtime.errors import PdeherdError, extra


def _record_spans(path: Path) -> list[tuple[int, int]]:
    """Each record has its length and a checksum before it, and a checksum after it."""
    spans, at, size = [], 0, path.stat().st_size
    with path.open("rb") as file:
        while at + 12 <= size:
            file.seek(at)
            spans.append((at + 12, length := struct.unpack("<Q", file.read(8))[0]))
            at += length + 16
    if at != size or not spans:
        raise PdeherdError(f"{path} is not a whole TFRecord file. Download it again.")
    return spans


def mesh_graph_nets(path: Path, settings: FileSettings) -> Dataset:
    example = extra("tfrecord.example_pb2", "mesh").Example
    try:
        features = json.loads(path.with_name("meta.json").read_bytes())["features"]
    except (OSError, ValueError, KeyError) as error:
        raise PdeherdError(f"{path} needs the meta.json of its dataset beside it ({error!r}).") from error
    dynamic = tuple(name for name, feature in features.items() if feature["type"] == "dynamic")
    names = [dynamic[index] for index in picked_fields(dynamic, settings.key, list(range(len(dynamic))))]
    spans = _record_spans(path)

    @lru_cache(2)
    def record(row: int) -> dict[str, np.ndarray]:
        with path.open("rb") as file:
            file.seek(spans[row][0])
            stored = example.FromString(file.read(spans[row][1])).features.feature
        arrays = {}
        for name in (*names, "mesh_pos"):
            dtype = re.findall(r"\w+\d\d", features[name]["dtype"])[0]
            arrays[name] = np.frombuffer(stored[name].bytes_list.value[0], dtype).reshape(features[name]["shape"])
        return arrays

    def read(row: int) -> np.ndarray:
        return np.concatenate([record(row)[name][:: settings.stride] for name in names], -1).swapaxes(1, 2)

    fields = tuple(each for name in names for each in component_names(name, features[name]["shape"][-1]))
    frames = [len(range(0, features[names[0]]["shape"][0], settings.stride))] * len(spans)
    return points_dataset(path, "MeshGraphNets", fields, frames, read, lambda row: record(row)["mesh_pos"][0].copy())
