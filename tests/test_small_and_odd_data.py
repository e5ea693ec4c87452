"""The length of a run on few frames, a parameter in a channel, and airfoils near failed cases."""

import json

import numpy as np
import pytest
import torch
from helpers import drifting_waves, metrics, pdeherd, refusal, smoke

from pdeherd.aero.forces import inlet_velocity
from pdeherd.aero.shapes import naca
from pdeherd.aero.training_range import WALL_POINTS, TrainingRange, failed_cases
from pdeherd.config.compose import compose
from pdeherd.pipeline.run_length import within_epochs
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.world import World


def test_only_a_default_length_on_files_has_a_ceiling():
    settings = smoke("data.path=u.npy")
    assert settings.train.epochs == settings.tokenizer.train.epochs == 1000
    for overrides in (["data.path=u.npy", "train.steps=9"], ["data.path=u.npy", "train.seconds=9"], ["data=heat"]):
        assert smoke(*overrides).train.epochs is None


def test_overlapping_pieces_of_one_run_count_once(tmp_path, capsys):
    np.save(tmp_path / "u.npy", np.random.default_rng(0).random((1, 200, 1, 8)))
    settings = compose({"recipe": "herd_1d", "size": "base", "data.path": str(tmp_path / "u.npy")})
    splits = Splits.of(settings, World())
    assert splits["train"].frames.sum() > 400
    steps = within_epochs(settings.train, "train", [splits], 10).steps
    assert 1000 * 100 < steps * settings.train.batch * 10 < 1000 * 200
    assert f"from 16,000 steps to {steps:,}" in capsys.readouterr().out


@pytest.mark.slow
def test_a_shortened_run_is_complete_under_its_command_and_its_config(tmp_path, capsys):
    np.save(tmp_path / "u.npy", drifting_waves())
    command = (
        f"data.path={tmp_path / 'u.npy'}",
        "data.per_environment=4",
        "train.epochs=3",
        f"output={tmp_path / 'run'}",
    )
    pdeherd("pretrain", *command)
    assert metrics(tmp_path / "run")[-1]["step"] == 6  # 3 passes of 24 x 7 steps, in batches of 4 x 3 x 8 frames
    pdeherd("pretrain", *command)
    pdeherd("pretrain", recipe=tmp_path / "run/config.yaml")
    assert capsys.readouterr().out.count("This run is complete") == 2


def test_a_foundation_model_refuses_a_parameter_in_a_constant_channel(tmp_path):
    waves = drifting_waves()
    gravity = np.linspace(0.5, 2, 10).repeat(4)[:, None, None, None] * np.ones_like(waves)
    np.save(tmp_path / "u.npy", np.concatenate([waves, gravity], 2))
    message = refusal(
        "finetune", "backbone=herd-1d", "data.axes=n t c x", f"data.path={tmp_path / 'u.npy'}", output=tmp_path / "run"
    )
    assert "u_1 is constant within each trajectory" in message


def case(speed, angle, *shape):
    return torch.tensor(naca(*shape).resampled(WALL_POINTS // 2)).float(), inlet_velocity(speed, angle).float()


def test_airfoils_near_failed_cases_are_flagged_and_older_records_load(tmp_path):
    drawn = np.random.default_rng(0).uniform([31, -5, 0, 2, 5], [94, 15, 4, 6, 20], (150, 5)).round(2)
    stalls = drawn[:, 1] > drawn[:, 4] + 3  # thin sections, at high angles
    names = ["airFoil2D_SST_" + "_".join(map(str, row)) for row in drawn[stalls]]
    (tmp_path / "manifest.json").write_text(json.dumps({"not_converged": dict.fromkeys(names, "")}))
    walls, inlets = map(torch.stack, zip(*(case(*row) for row in drawn[~stalls]), strict=True))
    known, without_failures, older = TrainingRange(), TrainingRange(), TrainingRange()
    known.cover(walls, inlets, failed_cases(tmp_path))
    without_failures.cover(walls, inlets, torch.zeros(0, 4))
    assert "did not converge" in " ".join(known.outside(*case(40, 13, 0, 0, 6)))
    assert "No training case is near" in " ".join(without_failures.outside(*case(40, 14.5, 0, 0, 5.5)))
    assert known.outside(*case(50, 4, 2, 4, 12)) == known.outside(*case(60, 13, 2, 4, 18)) == []
    older.load_state_dict({name: known.state_dict()[name] for name in ("bounds", "shapes", "reach")})
    assert older.outside(*case(50, 4, 2, 4, 12)) == []
