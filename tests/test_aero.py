"""Airfoils: shapes, forces, OpenFOAM and the surrogate."""

import json
import shutil

import numpy as np
import pytest
import pyvista
import torch
from helpers import pdeherd, refusal, snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

import pdeherd as library
from pdeherd import PdeherdError, aero
from pdeherd.aero import forces
from pdeherd.aero.body_frame import locate
from pdeherd.aero.design import optimise
from pdeherd.aero.export import write_case
from pdeherd.aero.mesh import o_grid
from pdeherd.aero.shapes import naca
from pdeherd.aero.training_range import thickness

pytestmark = pytest.mark.xdist_group("heads")
NACA_2412 = aero.airfoil("NACA 2412")
SELIG = np.concatenate([NACA_2412.outline, NACA_2412.outline[:1]])


def lines(points, pattern="{} {}"):
    return [pattern.format(*point) for point in points]


def test_pressure_forces_on_a_real_case(real):
    (surface,) = real.glob("airfrans/*/*_aerofoil.vtp")
    assert aero.pressure_coefficients(surface, speed=31.283, angle=-4.156) == pytest.approx(
        (0.0027639, -0.321122), rel=1e-4
    )


def test_potential_flow_round_a_cylinder_has_the_lift_of_its_circulation_and_no_drag():
    angles, inlet = torch.arange(720).double() * np.pi / 360, forces.inlet_velocity(3, 20).double()
    wall, circulation = torch.stack([angles.cos(), angles.sin()], 1) / 2, 2.0
    pressure = -((6 * (angles - np.radians(20)).sin() + circulation / np.pi) ** 2) / 2
    found = forces.coefficients(forces.pressure_force(wall, pressure), inlet)
    assert found.tolist() == pytest.approx([0, 2 * circulation / 3], abs=1e-4)


def test_the_law_of_the_wall_has_both_of_its_limits_and_forces_have_gradients():
    heights, friction = torch.tensor([0.1, 2000]).double(), 2.0
    speeds = friction * torch.stack([heights[0], (9.8 * heights[1]).log() / 0.41])
    found = forces.friction_velocity(speeds, heights * forces.VISCOSITY / friction)
    assert found.tolist() == pytest.approx([friction, friction], rel=2e-3)
    wall, velocity = torch.tensor(NACA_2412.resampled(4), requires_grad=True), 30 + torch.randn(8, 2).double()
    assert torch.autograd.gradcheck(
        lambda *parts: forces.viscous_force(*parts, torch.tensor(5e-4)), (wall, velocity.requires_grad_())
    )


@pytest.mark.parametrize("code", ["0006", "0015", "2412", "4412", "23012"])
def test_naca_codes_give_the_sections_of_the_uiuc_database(real, code):
    assert (
        np.abs(aero.airfoil(code).heights() - aero.airfoil(real / f"uiuc_airfoils/naca{code}.dat").heights())[
            :, 8:
        ].max()
        < 4e-3
    )


def test_every_real_section_is_read_and_meshed(real):
    for path in real.glob("uiuc_airfoils/*.dat"):
        section, (x, y) = aero.airfoil(path), np.loadtxt(path, skiprows=1).T
        assert locate(torch.tensor(np.stack([x, y], 1)), torch.tensor(section.outline))[1].abs().max() < 2.5e-3
        assert np.hypot(*np.diff(o_grid(section, 64, 30, 1e-3)[:2], axis=0)[0].T) == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(["NACA 2412", *lines(SELIG)]),
        "\ufeff" + "\r\n".join(["2412", "", "x, y", *lines(SELIG, "{}, {}"), "", ""]),
        "\n".join(lines(SELIG[::-1] * 250 + [10, -4], "\t{:.6e}\t{:.6e}")),
        "\n".join(["Lednicer", " 97. 97.", "", *lines(SELIG[96::-1]), "", *lines(SELIG[96:])]),
        "\n".join(lines(np.roll(SELIG[:-1], 50, 0), "{};{}")).replace(".", ","),
        "\n".join(["# exported", *lines(SELIG, "{} {} 0.0"), "end"]),
    ],
    ids=["selig", "commas", "reversed_in_millimetres", "lednicer", "decimal_commas_from_any_start", "three_columns"],
)
def test_dat_files_as_people_have_them(tmp_path, text):
    (tmp_path / "a.dat").write_bytes(text.encode())
    np.testing.assert_allclose(aero.airfoil(tmp_path / "a.dat").outline, NACA_2412.outline, atol=2e-4)


@settings(max_examples=15)
@given(st.floats(0, 7), st.floats(1.5, 7), st.floats(5, 20), st.floats(0, 0.01), st.floats(0.01, 100), st.booleans())
def test_an_open_edge_any_chord_and_either_direction_give_one_section(camber, place, thick, gap, chord, reverse):
    section = naca(camber, place, thick)
    points = np.concatenate([section.outline, section.outline[:1]])
    points[:, 1] += gap / 2 * points[:, 0] ** 4 * np.where(np.arange(len(points)) < 96, 1, -1)
    found = aero.airfoil(chord * points[:: -1 if reverse else 1])
    assert np.abs(found.heights() - section.heights())[:, 4:].max() < 5e-4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(lines(SELIG * np.where(SELIG[:, :1] > 0.5, [1, -1], 1))), "crosses itself"),
        ("\n".join([*lines(SELIG[:20]), "0.5 oops", *lines(SELIG[20:])]), "Line 21"),
        ("\n".join(lines(SELIG[:, ::-1])), "slender"),
        ("\n".join(lines(SELIG * [-1, 1])), "nose must be on the left"),
        ("\n".join(lines(SELIG[:97])), "one side"),
        ("1 0\n0 0\n", "10 to"),
        ("", "no line"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_shapes_are_refused(tmp_path, text, message):
    (tmp_path / "a.dat").write_text(text)
    with pytest.raises(PdeherdError, match=message):
        aero.airfoil(tmp_path / "a.dat")


def test_design_finds_a_known_optimum_and_keeps_the_thickness():
    start, *known = (torch.tensor(aero.airfoil(code).resampled(64)) for code in ("0012", "6412", "2406", "0020"))
    best = optimise(start, torch.stack(known), lambda wall: -(wall - (known[0] + start) / 2).square().sum(), 0.1, 200)
    torch.testing.assert_close(best, (known[0] + start) / 2, atol=3e-3, rtol=0)
    assert thickness(optimise(start, torch.stack(known), lambda wall: -thickness(wall), 0.09, 100)) == pytest.approx(
        0.09
    )


def test_openfoams_forces_lift_slope_and_our_integration_of_its_fields(openfoam, tmp_path):
    solution, name = aero.solve("0012", 60, 4), "airFoil2D_SST_60_4_0_0_12"
    assert solution.lift / np.radians(4) == pytest.approx(2 * np.pi, rel=0.1)
    write_case(solution, tmp_path / name, name)
    drag, lift = aero.force_coefficients(tmp_path / name)
    assert (drag, lift) == (pytest.approx(solution.drag, rel=0.1), pytest.approx(solution.lift, rel=0.02))
    surface, volume = (pyvista.read(tmp_path / name / f"{name}_{part}") for part in ("aerofoil.vtp", "internal.vtu"))
    assert surface.point_data["Normals"][surface.points[:, 1].argmax(), 1] < -0.99  # inwards, as AirfRANS has them
    assert (volume["U"][:, 0] == 0).sum() == surface.n_points == (volume["implicit_distance"] > -1e-6).sum()


def test_generation_resumes_and_leaves_out_what_does_not_converge(openfoam, tmp_path, capsys):
    cases = "data=airfoils", "data.trajectories=3", "data.held_out_trajectories=1"
    pdeherd("generate", *cases, output=tmp_path / "a")
    before, manifest = snapshot(tmp_path / "a"), json.loads((tmp_path / "a/manifest.json").read_text())
    assert (len(manifest["full_train"]), len(manifest["full_test"])) == (3, 1)
    shutil.rmtree(lost := tmp_path / "a" / manifest["full_test"][0])
    pdeherd("generate", *cases, output=tmp_path / "a")
    assert all(content == before[path] for path, content in snapshot(tmp_path / "a").items() if path.parent != lost)
    assert len(list(lost.iterdir())) == 3
    assert len(library.open_dataset(tmp_path / "a")) == 2
    assert "No training case converged" in refusal(
        "generate", *cases, "data.physics.iterations=20", output=tmp_path / "b"
    )
    assert capsys.readouterr().out.count("had not settled") == 4


def test_without_openfoam_the_command_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt-get install openfoam" in refusal("generate", "data=airfoils", output=tmp_path / "a")


def test_a_prediction_flags_the_unfamiliar_and_writes_vtk(openfoam, trained, tmp_path):
    model = library.load(trained("infinity"))
    known, (speed, angle, *_) = model.head.range.shapes[0].numpy(), model.head.range.bounds.mean(0).tolist()
    assert model.predict(known, speed, angle).outside_training == []
    flags = " ".join(model.predict("9630", 300, 40).outside_training)
    assert all(word in flags for word in ("speed", "angle", "thickness", "camber", "nearest"))
    pdeherd("forecast", model=trained("infinity"), airfoil="0012", speed=50, angle=3, output=tmp_path)
    flow, mesh = model.predict("0012", 50, 3), pyvista.read(tmp_path / "flow.vtu")
    assert json.loads((tmp_path / "forces.json").read_text())["lift"] == flow.lift
    np.testing.assert_allclose(mesh["p"][500:600], flow.fields(mesh.points[500:600, :2])[2], rtol=1e-2, atol=1)
    assert np.isnan(flow.fields([[0.5, 0]])).all()
    assert "exists already" in refusal(
        "forecast", model=trained("infinity"), airfoil="0012", speed=50, angle=3, output=tmp_path
    )
    better = model.design("0012", 50, 3, thickness=0.13, steps=5)
    assert better.airfoil.thickness >= 0.1299


@pytest.mark.slow
def test_infinity_attaches_to_a_backbone_of_solved_cases(openfoam, trained, tmp_path):
    pdeherd("generate", "data=airfoils", output=tmp_path / "data")
    pdeherd("generate", "data=airfoils", "data.seed=1", "data.trajectories=1", output=tmp_path / "other")
    files = f"data.path={tmp_path / 'data'}", f"data.validation_path={tmp_path / 'other'}"
    pdeherd("finetune", "recipe=infinity", *files, backbone=trained("aroma_herd", *files), output=tmp_path / "run")
    model, cases = library.load(tmp_path / "run"), library.open_dataset(tmp_path / "data")
    assert len({model.predict("2412", 50, 3, examples=[cases[row]]).lift for row in (0, 1)}) == 2
