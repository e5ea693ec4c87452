"""What is held out is never trained on, however it is named."""

from pathlib import Path

import numpy as np
import pytest
import xarray
from helpers import drifting_waves
from hypothesis import given
from hypothesis import strategies as st

from pdeherd import PdeherdError
from pdeherd.config.settings import DataSettings
from pdeherd.data.readers.finding import files_by_split, files_of
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.world import World

NAMES = ("train", "validation", "test")
WAVES = drifting_waves(environments=15)


def splits_of(path, on_points=False, **settings):
    return Splits(DataSettings(path=str(path), **settings), World(), on_points)


def frames_of(dataset):
    return {frame.tobytes() for trajectory in dataset for frame in np.float32(trajectory.values)}


def saved(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)
    return path


def assert_apart(splits):
    train, validation, test = (frames_of(splits[name]) for name in NAMES)
    assert train
    assert not train & (validation | test)
    assert not validation & test


@pytest.mark.parametrize(("per_environment", "shared"), [(1, False), (4, False), (60, True)])
def test_splits_share_no_trajectory_and_say_when_they_share_environments(tmp_path, capsys, per_environment, shared):
    splits = splits_of(saved(tmp_path / "u.npy", WAVES), per_environment=per_environment)
    assert_apart(splits)
    assert sum(len(splits[name]) for name in NAMES) == 60
    assert bool(set(splits["train"].environment) & set(splits["test"].environment)) == shared
    assert ("share them" in capsys.readouterr().out) == shared


@pytest.mark.parametrize("inside", [True, False])
def test_a_test_file_inside_the_training_folder_or_copied_from_it(tmp_path, inside):
    saved(tmp_path / "data/a.npy", WAVES[:40])
    test = saved(tmp_path / "data/b.npy", WAVES[40:])
    test = test if inside else saved(tmp_path / "copy.npy", np.float64(WAVES[40:][::-1]))
    splits = splits_of(tmp_path / "data", test_path=str(test))
    assert_apart(splits)
    assert (len(splits["test"]), len(splits["train"]) + len(splits["validation"])) == (20, 40)
    assert "20 of 60 train" in splits.notes[0]


def test_overlapping_rows_copies_and_a_test_file_of_the_last_frames(tmp_path):
    path = saved(tmp_path / "u.npy", WAVES)
    assert_apart(splits := splits_of(path, train_rows=[0, 50], test_rows=[40, 60]))
    assert frames_of(splits["test"]) == frames_of(splits_of(path, test_rows=[40, 60])["test"])
    assert_apart(splits_of(saved(tmp_path / "twice.npy", np.concatenate([WAVES, WAVES[::-1]]))))
    long = np.random.default_rng(0).normal(size=(1, 80, 1, 8)).astype(np.float32)
    assert_apart(splits_of(saved(tmp_path / "all.npy", long), test_path=str(saved(tmp_path / "end.npy", long[:, 60:]))))
    saved(tmp_path / "runs/whole.npy", long)
    assert_apart(splits_of(saved(tmp_path / "runs/start.npy", long[:, :50]).parent))
    assert_apart(splits_of(path, test_path=str(end := saved(tmp_path / "b.npy", WAVES[:8])), validation_path=str(end)))
    with pytest.raises(PdeherdError, match="nothing is left to train on"):
        splits_of(path, test_path=str(path))["train"]


def test_runs_that_come_to_the_same_rest_are_no_copies(tmp_path):
    splits = splits_of(saved(tmp_path / "u.npy", WAVES * (np.arange(8) < 4)[:, None, None]))
    assert (sum(splits[name].frames.sum() for name in NAMES), splits.notes) == (60 * 8, [])


@pytest.mark.parametrize(
    "names",
    [
        {"train.h5": "train", "valid.h5": "validation", "test.h5": "test", "ood.h5": "ood"},
        {"train.npy": "train", "dev.npy": "validation", "test.npy": "test", "test_ood.npy": "ood"},
        {"trainData.mat": "train", "testData.mat": "test"},
        {"burgerstrain.npy": "train", "burgerstest.npy": "test"},
        {"train/a.npy": "train", "testing/a.npy": "test", "Val/a.npy": "validation"},
        {"data/training_set/a.npy": "train", "data/test.npy": "test"},
        {"a.npy": "train", "test/a.npy": "test"},
        {"strain.npy": "train", "latest.npy": "train", "holdout.npy": "test"},
        {"test_case_1.npy": "train", "test_case_2.npy": "train"},
        {"test_rig_train.npy": "train", "test_rig_val.npy": "validation"},
        {"test_rig_train.npy": "train", "test_rig_test.npy": "test"},
    ],
    ids=lambda names: next(iter(names)),
)
def test_names_of_splits(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for path in (tmp_path, tmp_path / "**/*.*"):
        found = files_by_split(path)
        assert {str(file.relative_to(tmp_path)): split for split in found for file in found[split]} == names


@pytest.mark.parametrize("names", [("train", "test", "latest"), ("train", "train_test", "test"), ("val", "test")])
def test_names_that_leave_doubt_are_refused(tmp_path, names):
    for name in names:
        (tmp_path / f"{name}.h5").touch()
    with pytest.raises(PdeherdError, match=r"say"):
        files_by_split(tmp_path)


def test_a_glob_and_a_shifted_split(tmp_path):
    for at, name in enumerate(["train_2", "train_10", "test", "ood"]):
        saved(tmp_path / f"{name}.npy", WAVES[12 * at : 12 * at + 12])
    assert [file.stem for file in files_of(tmp_path / "train_*.npy")] == ["train_2", "train_10"]
    splits = splits_of(tmp_path)
    assert splits.shifted == ("ood",)
    np.testing.assert_array_equal(splits["ood"][0].values, WAVES[36])
    with pytest.raises(PdeherdError, match="matches no file"):
        files_of(Path(tmp_path / "*.nc"))


def test_files_that_share_environment_labels(tmp_path):
    for at in range(3):
        np.savez(tmp_path / f"{at}.npz", u=WAVES[20 * at : 20 * at + 20], env=np.arange(20))
    environments = [set(splits_of(tmp_path)[name].environment) for name in NAMES]
    assert sum(map(len, environments)) == len(set.union(*environments)) == 20


def test_a_crashed_run_is_named_and_left_out(tmp_path):
    for at in range(12):
        saved(tmp_path / f"run_{at}.npy", WAVES[at : at + 1, : 2 if at == 7 else None])
    splits = splits_of(tmp_path)
    assert [length for name in NAMES for length in splits[name].frames] == [8] * 11
    assert "run_7.npy" in splits.notes[0]


@given(st.integers(18, 400), st.integers(1, 5), st.booleans())
def test_long_runs_are_split_by_time(tmp_path_factory, frames, count, has_gap):
    frames += 12 * (count > 2) + 6 * has_gap
    values = np.arange(frames)[:, None, None] + np.arange(count)[:, None, None, None] / 8 + np.zeros(4)
    values[:, 4] = np.nan if has_gap else values[:, 4]
    splits = splits_of(saved(tmp_path_factory.mktemp("long") / "u.npy", values), per_environment=1)
    times = {name: np.array([each.values[:, 0, 0] for each in splits[name]]) for name in NAMES}
    assert times["train"].max() < times["validation"].min() <= times["validation"].max() < times["test"].min()
    assert int(times["test"].max()) == frames - 1
    for name in NAMES:
        assert (np.diff(times[name]) == 1).all()
        for rows in splits[name].groups:  # an example never holds frames of its query
            assert len(np.unique(times[name][rows])) == times[name][rows].size
            assert len(rows) > 1 or name == "train"


def test_monthly_pieces_stay_in_phase(tmp_path):
    months = xarray.date_range("2000-01", periods=240, freq="MS")
    values = np.random.default_rng(0).normal(size=(240, 8))
    xarray.Dataset({"u": (("time", "x"), values)}, {"time": months}).to_netcdf(tmp_path / "u.nc")
    assert set(splits_of(tmp_path / "u.nc")["test"].frames) == {12}


@pytest.mark.parametrize(
    ("name", "length"), [("geocat/fice.nc", 12), ("geocat/storm", 6), ("pyvista/tos_O1_2001-2002.nc", 3), ("iris", 16)]
)
def test_real_runs_are_split_by_time(real, name, length):
    splits = splits_of(real / name)
    assert_apart(splits)
    assert {int(frames) for split in NAMES for frames in splits[split].frames} == {length}
    assert all(len(rows) > 1 for split in NAMES[1:] for rows in splits[split].groups)
    assert max(each.times[-1] for each in splits["train"]) < splits["validation"][0].times[0]


@pytest.mark.parametrize(("offset", "scale"), [(101325, 1), (300, 1e-5), (0, 1e-50)])
def test_training_sees_what_float32_would_lose(tmp_path, offset, scale):
    splits = splits_of(saved(tmp_path / "u.npy", offset + scale * np.float64(WAVES)))
    given, seen = splits["test"][0].values, splits.for_training("test")[0].values
    assert (given.dtype, seen.dtype) == (np.float64, np.float32)
    assert np.abs(splits.units.restore(seen) - given).max() < 1e-6 * scale
    assert np.std([each.values for each in splits.for_training("train")]) == pytest.approx(1, abs=1e-3)


def test_splits_share_their_order_and_their_mask(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 40, 5, 5))
    values[1, 3, 0, 1] = np.nan
    for name, own, order in zip(("train", "test"), values, ("yx", "xy"), strict=True):
        labelled = xarray.DataArray(own, dims=("time", "y", "x"), name="u")
        labelled.transpose("time", *order).to_netcdf(tmp_path / f"{name}.nc")
    splits = splits_of(tmp_path)
    np.testing.assert_array_equal(splits["test"][0].values[:, 0], values[1])
    assert all(splits[name].masked for name in NAMES)
    case = splits_of(tmp_path, on_points=True)["test"][0]
    np.testing.assert_array_equal(case.values[:, 0], np.delete(values[1].reshape(40, -1), 1, 1))
    np.testing.assert_allclose(case.points[:2], [[0, 0], [0, 0.4]])
    half = splits_of(tmp_path, on_points=True, observed=0.5)["test"][0].values
    assert (half.shape[-1], np.isfinite(half).all()) == (12, True)
