import os

import h5py
import numpy as np
import pytest
import torch
from helpers import drifting_waves, pdeherd
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from pdeherd import PdeherdError, open_dataset

WAVES = drifting_waves()


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def everything(dataset):
    return np.array([trajectory.values for trajectory in dataset])


SAVERS = {
    "a.npy": lambda path: np.save(path, WAVES),
    "big_endian.npy": lambda path: np.save(path, np.asfortranarray(WAVES.astype(">f8"))),
    "a.npz": lambda path: np.savez_compressed(path, u=WAVES, x=np.arange(32)),
    "a.h5": lambda path: save_hdf5(path, **{"train/u": WAVES, "x": np.zeros((40, 32))}),
    "misnamed.mat": lambda path: save_hdf5(path, u=WAVES),
    "a.mat": lambda path: savemat(path, {"u": WAVES, "dt": 0.1}),
    "a.pt": lambda path: torch.save(torch.tensor(WAVES, requires_grad=True), path),
    "dict.pt": lambda path: torch.save({"data": {"u": torch.tensor(WAVES).double()}, "viscosity": 0.1}, path),
    "old.pt": lambda path: torch.save(torch.tensor(WAVES), path, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_container_gives_the_same_values(tmp_path, name):
    SAVERS[name](tmp_path / name)
    np.testing.assert_array_equal(everything(open_dataset(tmp_path / name)), WAVES)


@given(order=st.permutations("ntcxy"), separator=st.sampled_from(["", " ", ", "]), upper=st.booleans())
def test_any_axis_order(tmp_path_factory, order, separator, upper):
    values, path = np.arange(720.0).reshape(2, 3, 4, 5, 6), tmp_path_factory.mktemp("axes") / "u.npy"
    np.save(path, values.transpose(["ntcxy".index(axis) for axis in order]))
    axes = separator.join(order)
    data, is_turned = open_dataset(path, axes=axes.upper() if upper else axes), order.index("y") < order.index("x")
    np.testing.assert_array_equal(everything(data), values.swapaxes(-1, -2) if is_turned else values)
    assert [axis.name for axis in data.labels.space] == list("yx" if is_turned else "xy")


@pytest.mark.parametrize("shape", [(8, 8), (8, 16, 16), (8, 5, 16, 16), (8, 5, 2, 16, 16)])
def test_ambiguous_axes_are_never_guessed(tmp_path, shape):
    np.save(tmp_path / "u.npy", np.zeros(shape))
    with pytest.raises(PdeherdError, match="Name them with axes"):
        open_dataset(tmp_path / "u.npy")


@pytest.mark.parametrize("axes", ["n t x", "n t t x", "n t q x", "n c x y"])
def test_wrong_axes(tmp_path, axes):
    np.save(tmp_path / "u.npy", WAVES)
    with pytest.raises(PdeherdError, match="axes="):
        open_dataset(tmp_path / "u.npy", axes=axes)


def test_several_fields_need_a_key_and_become_channels(tmp_path):
    save_hdf5(tmp_path / "a.h5", u=WAVES, v=2 * WAVES)
    with pytest.raises(PdeherdError, match=r"u \(40, 8, 1, 32\), v "):
        open_dataset(tmp_path / "a.h5")
    data = open_dataset(tmp_path / "a.h5", key="v,u", stride=3)
    assert (data.fields, data.frames[0]) == (("v", "u"), 3)
    np.testing.assert_array_equal(data[1].values, np.concatenate([2 * WAVES, WAVES], 2)[1, ::3])


def test_complex_fields_become_two_channels(tmp_path):
    np.save(tmp_path / "psi.npy", WAVES + 2j * WAVES)
    np.testing.assert_array_equal(everything(open_dataset(tmp_path / "psi.npy")), np.concatenate([WAVES, 2 * WAVES], 2))


def test_environments_come_from_labels_an_axis_an_option_or_the_files(tmp_path):
    expected = np.arange(40).reshape(10, 4)
    save_hdf5(tmp_path / "labels.h5", u=WAVES, env=np.arange(10).repeat(4) / 10)
    np.save(tmp_path / "axis.npy", WAVES.reshape(10, 4, 8, 32))
    np.save(tmp_path / "plain.npy", WAVES)
    (tmp_path / "folder").mkdir()
    for index, rows in enumerate(expected):
        np.save(tmp_path / f"folder/run_{index + 5}.npy", WAVES[rows])
    for data in (
        open_dataset(tmp_path / "labels.h5"),
        open_dataset(tmp_path / "axis.npy", axes="e n t x"),
        open_dataset(tmp_path / "plain.npy", per_environment=4),
        open_dataset(tmp_path / "folder"),
    ):
        np.testing.assert_array_equal(data.groups, expected)
        np.testing.assert_array_equal(everything(data), WAVES)
    with pytest.raises(PdeherdError, match="not a multiple"):
        open_dataset(tmp_path / "plain.npy", per_environment=7)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_pickled_code_is_never_run(tmp_path):
    torch.save({"u": Payload(tmp_path / "ran")}, tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.array([Payload(tmp_path / "ran")]))
    np.savez(tmp_path / "a.npz", u=np.array([Payload(tmp_path / "ran")]))
    for name in ("a.pt", "a.npy", "a.npz"):
        with pytest.raises(PdeherdError, match=name):
            open_dataset(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5", "a.pt", "a.mat"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    SAVERS[name](tmp_path / name)
    os.truncate(tmp_path / name, int(kept * (tmp_path / name).stat().st_size))
    with pytest.raises(PdeherdError, match=name):
        everything(open_dataset(tmp_path / name))


def test_a_file_can_be_written_again_and_read_afresh(tmp_path):
    for factor in (1, 2):
        save_hdf5(tmp_path / "a.h5", u=factor * WAVES)
        np.testing.assert_array_equal(open_dataset(tmp_path / "a.h5")[0].values, factor * WAVES[0])


def test_real_burgers_file_needs_no_options(real, tmp_path, capsys):
    path = real / "neuraloperator/burgers_train_16.pt"
    data = open_dataset(path)
    np.testing.assert_allclose(data[5].values[:, 0], torch.load(path, weights_only=True)["y"][5], rtol=1e-6)
    pdeherd("inspect", f"data.path={path}", output=tmp_path / "sample.png")
    assert "800 trajectories in 1 environment, 17 frames of y on 16 points" in capsys.readouterr().out
    assert (tmp_path / "sample.png").read_bytes().startswith(b"\x89PNG")


def test_coordinates_beside_a_field_name_its_axes(tmp_path):
    savemat(tmp_path / "a.mat", {"usol": WAVES[0, :, 0].T, "x": np.arange(32), "tt": np.arange(8)})
    np.testing.assert_array_equal(everything(open_dataset(tmp_path / "a.mat")), WAVES[:1])
    save_hdf5(tmp_path / "many.h5", u=WAVES[:, :, 0].T, x=np.arange(32), time=np.arange(8))
    with pytest.raises(PdeherdError, match="axes='x t n'"):
        open_dataset(tmp_path / "many.h5")
    save_hdf5(tmp_path / "square.h5", u=WAVES[0, :, 0, :8], x=np.arange(8), t=np.arange(8))
    with pytest.raises(PdeherdError, match="Name them with axes"):
        open_dataset(tmp_path / "square.h5")


@pytest.mark.parametrize("delimiter", [",", ", ", ";", " ", "\t"])
def test_a_table_with_named_axes_is_one_field(tmp_path, delimiter):
    np.savetxt(tmp_path / "u.csv", WAVES[0, :, 0], delimiter=delimiter, newline="\r\n", encoding="utf-8-sig")
    np.testing.assert_array_equal(everything(open_dataset(tmp_path / "u.csv", axes="t x")), WAVES[:1])
    with pytest.raises(PdeherdError, match="axes='t x'"):
        open_dataset(tmp_path / "u.csv")
    timed, header = np.c_[np.arange(8), WAVES[0, :, 0, :2]], delimiter.join("tab")
    np.savetxt(tmp_path / "named.csv", timed, delimiter=delimiter, header=header)
    np.testing.assert_array_equal(everything(open_dataset(tmp_path / "named.csv", axes="t x")), WAVES[:1, ..., :2])
