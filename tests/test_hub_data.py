"""Trajectories in the tables of `datasets`, and in a repository on a loopback hub."""

import datasets
import h5py
import numpy as np
import pytest
import xarray
from helpers import SMOKE, drifting_waves, evaluation, finish, start_ranks
from test_hub import commands, hub  # noqa: F401
from test_layouts import everything, well_file

import pdeherd

WAVES = drifting_waves(8, 3)[:, :, 0]
OPEN = """
import sys, numpy, pdeherd
for at, source in enumerate(sys.argv[2:]):
    try:
        data = pdeherd.open_dataset(source, axes="n t x" if "table" in source else None)
        numpy.save(f"{sys.argv[1]}/{at}.npy", [data.read(row) for row in range(len(data))])
    except pdeherd.PdeherdError as error:
        print(error)
"""


def table(**columns):
    return datasets.Dataset.from_dict({"u": list(WAVES)} | columns)


@pytest.mark.parametrize("form", ["lists", "arrays", "parquet", "saved"])
def test_each_row_is_a_trajectory(tmp_path, form):
    rows, precise = np.arange(len(WAVES)), 1e9 + WAVES.astype(float)
    source = table(h=list(precise), time=[0.5 * np.arange(8)] * 24, g=rows // 3 / 10, environment=rows // 3)
    source = source.add_column("note", ["text"] * 24).select(rows[::-1])
    if form == "arrays":
        source = source.cast_column("u", datasets.Array2D((8, 32), "float32")).with_format("torch")
    elif form != "lists":
        source.to_parquet(tmp_path / "runs[1].parquet") if form == "parquet" else source.save_to_disk(tmp_path)
        source = tmp_path
    data = pdeherd.open_dataset(source, key="u,h", axes="n t x", parameters="g")
    np.testing.assert_array_equal(everything(data), np.stack([WAVES, precise], 2)[::-1])
    assert (data.fields, len(data.groups), data.labels.time_step) == (("u", "h"), 8, 0.5)
    assert data[0].parameters == {"g": 0.7}


def test_a_table_serves_as_examples():
    model, first = pdeherd.load("herd-1d"), WAVES[3, :1]
    found = model.forecast(first, table().select([4]), 2, 1).mean
    np.testing.assert_array_equal(found, model.forecast(first, [WAVES[4]], 2, 1).mean)


def test_bad_tables(tmp_path):
    (tmp_path / "broken.parquet").write_bytes(b"PAR1 and nothing else")
    for source, message in (
        (datasets.DatasetDict(train=table()), "Give one split"),
        (table().to_iterable_dataset(), "not streamed"),
        (table(u=[*WAVES[:-1], WAVES[-1, :5]]), "in row 23"),
        (table(time=list(np.arange(8.0) * np.arange(1, 25)[:, None])), "differ in 'time'"),
        (tmp_path / "broken.parquet", "Cannot read"),
    ):
        with pytest.raises(pdeherd.PdeherdError, match=message):
            everything(pdeherd.open_dataset(source, axes="n t x"))


def publish(server, name, folder, commit="1"):
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    server.repos.setdefault(("dataset", name), {"private": True, "commits": {}})["commits"][commit * 40] = files


def downloads(server):
    found = sorted(path.split("/", 6)[6] for method, path in server.requests if method == "GET" and "/resolve/" in path)
    server.requests.clear()
    return found


def test_only_what_is_used_is_fetched_and_only_once(hub, tmp_path, empty_cache):  # noqa: F811
    for name in ("train/a", "train/b", "valid/a", "test/a"):
        well_file(tmp_path / f"well/data/{name}.hdf5")
    for name in ("README.md", "stats.yaml", "gif/density.gif"):
        (path := tmp_path / "well" / name).parent.mkdir(exist_ok=True)
        path.write_text("not data")
    for split in ("train", "test"):
        table().to_parquet(tmp_path / f"table/data/{split}-00000-of-00001.parquet")
    xarray.DataArray(WAVES, dims=("run", "time", "x"), name="u").to_zarr(
        tmp_path / "table/more/u.zarr", consolidated=False
    )
    (tmp_path / "table/series").mkdir()
    (tmp_path / "table/series/a.pvd").write_text(f'<VTKFile><DataSet file="{tmp_path}/local.vtu"/></VTKFile>')
    publish(hub, "org/well", tmp_path / "well")
    publish(hub, "org/table", tmp_path / "table")

    def opened(*names, **more):
        sources = (f"hf://datasets/org/{name}" for name in names)
        return finish(start_ranks(1, "-c", OPEN, tmp_path, *sources, environment=hub.environment | more))

    good = "well", "well/data/valid/*.hdf5", "table/data", "table/more/u.zarr"
    said = opened(*good, "well/data/none", "absent", "table/series", "well/../x")
    fetched = [name for name in downloads(hub) if not name.startswith(("more/u.zarr", "series"))]
    assert fetched == [
        "data/train-00000-of-00001.parquet",
        "data/train/a.hdf5",
        "data/train/b.hdf5",
        "data/valid/a.hdf5",
    ]
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), everything(pdeherd.open_dataset(tmp_path / "well")))
    for at in (2, 3):
        np.testing.assert_array_equal(np.load(tmp_path / f"{at}.npy")[:, :, 0], WAVES)
    for text in (
        "org/well/data/none does not exist",
        "list the dataset org/absent",
        "outside the repo",
        "Name data on",
    ):
        assert text in said
    (tmp_path / "0.npy").unlink()
    opened("well", HF_HUB_OFFLINE="1")
    assert (tmp_path / "0.npy").exists()
    assert not hub.requests


@pytest.mark.slow
def test_a_run_trains_on_the_splits_of_a_pinned_commit(hub, tmp_path, empty_cache):  # noqa: F811
    (tmp_path / "set").mkdir()
    for name, rows in (("train", slice(18)), ("valid", slice(18, 20)), ("test", slice(20, 24))):
        with h5py.File(tmp_path / f"set/{name}.h5", "w") as file:
            file.create_dataset("u", data=WAVES[rows]).attrs["axes"] = "n t x"
    publish(hub, "org/waves", tmp_path / "set")
    publish(hub, "org/waves", tmp_path / "empty", commit="2")
    source = f"data.path=hf://datasets/org/waves@{'1' * 40}"
    commands(hub, ["pretrain", *SMOKE, source, f"output={tmp_path / 'run'}"])
    assert evaluation(tmp_path / "run")["trajectories"] == 4
    assert downloads(hub) == ["test.h5", "train.h5", "valid.h5"]
