"""Views under symmetries: vectors, masks, offsets and mixed boundaries."""

import numpy as np
import pytest
import torch

from pdeherd.config.settings import DataSettings
from pdeherd.data.frame_format import FrameFormat
from pdeherd.data.labels import Axis, Labels
from pdeherd.data.symmetry import Symmetries
from pdeherd.data.units import Units
from pdeherd.runtime.errors import PdeherdError

LINE = np.arange(8.0)


def symmetries(fields, names=("flip",), y=LINE, units=Units(), attributes=None, periodic=False, **data):  # noqa: B008
    space = Axis("y", "y", tuple(y)), Axis("x", "x", tuple(LINE))
    labels = Labels(space, names_fields=True, attributes=attributes or {})
    frame = FrameFormat(tuple(fields), (8, 8), periodic, labels=labels, units=units)
    return Symmetries.of(DataSettings(**{"path": "a.nc", "symmetries": list(names)} | data), frame)


def views(chosen, values):
    return [chosen.draw(np.random.default_rng(seed))(torch.tensor(values)).numpy() for seed in range(24)]


@pytest.mark.parametrize("y", [LINE, LINE[::-1]])
@pytest.mark.parametrize(
    ("names", "more"),
    [
        (("vx", "vy"), {}),
        (("velocity_x", "velocity_y"), {}),
        (("U_0", "U_1"), {}),
        (("u", "v"), {}),
        (("a", "b"), {"vectors": [["a", "b"]]}),
        (
            ("a", "b"),
            {"attributes": {"a": {"standard_name": "eastward_wind"}, "b": {"standard_name": "northward_wind"}}},
        ),
        (("vx", "vy"), {"units": Units((300.0, 100.0, 0.0, 0.0), (2.0, 4.0, 1.0, 1.0))}),
    ],
)
def test_a_gradient_stays_the_gradient_and_its_curl_the_curl(names, more, y):
    rng, units = np.random.default_rng(0), more.get("units", Units())
    pressure, stream = rng.normal(size=(2, 8, 8))
    pressure[1, 5] = np.nan

    def gradient(field):
        return np.gradient(field, y, LINE)[::-1]

    def curl(u, v):
        return gradient(v)[0] - gradient(u)[1]

    chosen = symmetries(["p", *names, "vorticity"], ["flip", "transpose"], y, **more)
    potential = np.stack([pressure, *gradient(pressure), 0 * stream])
    seen = [units.restore(view, 0) for view in views(chosen, units.remove(potential, 0))]
    assert len({np.isnan(view[0]).argmax() for view in seen}) > 4
    for view in seen:
        np.testing.assert_allclose(view[1:3], gradient(view[0]), atol=1e-3)
    flow = rng.normal(size=(2, 8, 8))
    for view in views(chosen, units.remove(np.stack([stream, *flow, curl(*flow)]), 0)):
        np.testing.assert_allclose(units.restore(view, 0)[3], curl(*units.restore(view, 0)[1:3]), atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "names", "cause"),
    [
        (["u", "v"], ["flip"], r"data.vectors=\[\[u,v\]\]"),
        (["u_0", "u_1"], ["transpose"], "data.vectors"),
        (["T", "stress_xy"], ["flip"], "stress_xy"),
        (["vx", "vy"], ["flip_negated"], "Use flip"),
        (["vx", "T"], ["transpose"], "both components"),
    ],
)
def test_doubt_is_refused(fields, names, cause):
    with pytest.raises(PdeherdError, match=cause):
        symmetries(fields, names)


@pytest.mark.parametrize(
    ("fields", "more"),
    [(["u"], {}), (["T", "salt"], {}), (["u", "v"], {"vectors": []}), (["u", "v"], {"path": None})],
)
def test_scalars_keep_their_sign(fields, more):
    assert all((view == 1).all() for view in views(symmetries(fields, **more), np.ones((len(fields), 8, 8), "f4")))


def test_negation_acts_on_the_users_values():
    units = Units((100.0,), (2.0,))
    seen = views(symmetries(["u"], ["negate"], units=units), units.remove(np.full((1, 8, 8), 104.0), 0))
    assert {units.restore(view, 0).mean() for view in seen} == {104, -104}


def test_shifts_follow_the_periodic_axes():
    places = np.mgrid[:8, :8].astype("f4")
    seen = views(symmetries(["a", "b"], ["shift"], periodic=(False, True)), places)
    assert all((view[0] == places[0]).all() for view in seen)
    assert len({view[1, 0, 0] for view in seen}) > 4
    with pytest.raises(PdeherdError, match="periodic axis"):
        symmetries(["a"], ["transpose"], periodic=(False, True))
