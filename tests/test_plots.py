import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from pdeherd.data.dataset import Trajectory
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.plots import trajectory_figure
from pdeherd.models.animation import Animation
from pdeherd.models.forecast import Forecast
from pdeherd.runtime.errors import PdeherdError

LATITUDE = Axis("lat", "y", (60.0, 40.0, 20.0), {"units": "degrees_north"})
LONGITUDE = Axis("lon", "x", (0.0, 10.0, 20.0, 30.0), {"units": "degrees_east"})


def test_a_map_has_east_to_the_right_north_up_and_blank_land():
    values = np.add.outer(LATITUDE.coordinates, np.array(LONGITUDE.coordinates) / 100)
    values[0, 3] = np.nan
    shown = Trajectory(values[None, None], fields=("$T_{",), labels=Labels((LATITUDE, LONGITUDE)))
    panel = trajectory_figure(shown).axes[0]
    panel.figure.draw_without_rendering()
    image = panel.images[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("lon (degrees_east)", "lat (degrees_north)")
    assert (tuple(image.get_extent()), image.origin) == ((-5, 35, 10, 70), "lower")
    np.testing.assert_array_equal(image.get_array().filled(np.nan), values[::-1])
    assert image.to_rgba(image.get_array())[2, 3, 3] == 0


def test_an_array_without_labels_has_its_first_axis_across():
    values = np.arange(6.0).reshape(2, 3)
    image = trajectory_figure(Trajectory(values[None, None])).axes[0].images[0]
    np.testing.assert_array_equal(image.get_array(), values.T)


@pytest.mark.parametrize(("space", "axes"), [((9,), 0), ((4, 5), 0), ((3, 4, 5), 0), ((9,), 1), ((9,), 2)])
def test_an_animation_has_a_different_frame_for_each_step(tmp_path, space, axes):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(2, 3, 1, *space))
    samples[..., 0] = np.nan
    forecast = Forecast(samples, samples[0, :1], ("u",), rng.random((9, axes)) if axes else None)
    forecast.animate(tmp_path / "forecast.gif")
    with Image.open(tmp_path / "forecast.gif") as gif:
        assert gif.n_frames == 3  # Pillow merges equal ones
    assert [path.name for path in tmp_path.iterdir()] == ["forecast.gif"]
    with pytest.raises(PdeherdError, match=r"must end in \.gif"):
        forecast.animate(tmp_path / "forecast.mp4")


def test_the_truth_the_forecast_and_the_error_are_animated_side_by_side():
    """The truth moves and the forecast does not, so only the left and the right third of the picture change."""
    truth = np.stack([np.roll(np.eye(6), step, 0) for step in range(3)])[:, None]
    forecast = Forecast(np.stack([truth[[0, 0, 0]]] * 2), truth[:1], ("u",))
    with Image.open(io.BytesIO(Animation(forecast, truth).gif())) as gif:
        first, _, last = (np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif))
    is_changed = (first != last)[len(first) // 4 :].any((0, 2))  # below the title
    assert [third.any() for third in np.array_split(is_changed, 3)] == [True, False, True]
