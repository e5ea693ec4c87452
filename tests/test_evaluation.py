"""The evaluator on a model whose forecasts are known, against figures that are worked out here."""

import json
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from helpers import drifting_waves, error, evaluation, pdeherd

from pdeherd.config.settings import DataSettings, EvaluationSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.labels import Axis, Labels
from pdeherd.evaluation import plots
from pdeherd.evaluation.dmd import DMD, Snapshots
from pdeherd.evaluation.evaluator import Evaluator
from pdeherd.evaluation.metrics import calibration, calibration_sums
from pdeherd.evaluation.report import Report, summary
from pdeherd.evaluation.sources import HeldOutEnds
from pdeherd.evaluation.spectra import Spectrum
from pdeherd.models.bounds import Runaway
from pdeherd.models.error_bars import Calibration
from pdeherd.models.forecast import Forecast
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.world import World


@dataclass
class Growing:
    """Multiplies the last frame by `growth` at each step."""

    growth: float = 1.05
    most_examples: int = 2
    needs_examples: bool = False
    failures: dict = field(default_factory=dict)  # by seed: a Runaway, or a value for the last step
    asked: list = field(default_factory=list)
    calibration, can_generate, needs_parameters, can_infer = Calibration(), False, False, False

    def rollout(self, frame, steps):
        return np.multiply.outer(self.growth ** np.arange(1, steps + 1), frame)

    def conform(self, dataset):
        return dataset

    def differences(self, dataset):
        return []

    def parts(self):
        return {}

    def samples_for_mean(self, samples):
        return 1

    def forecast_all(self, problems, steps, samples, self_test=True):
        self.asked += problems * (samples == 1)
        return [self.one(problem, steps, samples) for problem in problems]

    def one(self, problem, steps, samples):
        if isinstance(failure := self.failures.get(problem.seed), Runaway):
            return failure
        mean = self.rollout(problem.history.values[-1], steps)
        mean[-1] = mean[-1] if failure is None else failure
        return Forecast(np.stack([mean] * samples), problem.history.values, problem.history.fields)


class Given(dict):
    truth, notes, shifted = "data", ("A note of the splits.",), ()
    held_out_ends = property(lambda self: self.get("ends"))
    has_training = property(lambda self: "train" in self)


def dataset_of(runs, environment=None, **more):
    environment = np.arange(len(runs)) // 2 if environment is None else np.array(environment)
    fields, frames = tuple("uvw"[: runs[0].shape[1]]), np.array([len(run) for run in runs])
    return Dataset("runs", fields, runs[0].shape[2:], True, environment, frames, runs.__getitem__, **more)


def report_of(test, model=None, data=None, others=None, **settings):
    settings = EvaluationSettings(**{"sweep": False, "samples": 2, "ensemble_trajectories": 4} | settings)
    splits = Given(test=test if isinstance(test, Dataset) else dataset_of(test), **others or {})
    world = World(rank=1)  # which draws no pictures
    world.share = lambda label, items, work: [*map(work, items)]
    return Evaluator(model or Growing(), settings, data or DataSettings(path="runs"), splits, world).report()


def figures_of(*arguments, **settings):
    return json.loads(json.dumps(report_of(*arguments, **settings).figures, allow_nan=False))


def expected(runs, model=None):
    return pytest.approx(np.mean([error((model or Growing()).rollout(u[0], len(u) - 1), u[1:]) for u in runs]))


def waves(count, frames, **more):
    return drifting_waves(count // 2, 2, frames, **more).astype(float)


def test_whole_rollouts_are_scored_unless_fewer_steps_are_asked_for():
    runs = waves(6, 41)
    whole, short = figures_of(runs), figures_of(runs, steps=9)
    assert (whole["steps"], whole["relative_l2"]) == (40, expected(runs))
    assert (short["steps"], short["relative_l2"]) == (9, expected(runs[:, :10]))
    assert short["notes"] == ["A note of the splits.", "evaluation.steps=9 leaves 186 later frames unscored."]
    assert whole["by_step"]["persistence"][29] == pytest.approx(np.mean([error(u[0], u[30]) for u in runs]))


def test_trajectories_of_unequal_length_are_each_scored_to_their_own_end():
    runs = [run[:length] for run, length in zip(waves(6, 30), (30, 12, 2, 19, 30, 1), strict=True)]
    figures = figures_of(runs)
    assert (figures["steps"], figures["trajectories"], figures["relative_l2"]) == (29, 5, expected(runs[:5]))
    assert "Left out, with no frame after the history: trajectory 5 of runs." in figures["notes"]


def test_all_of_a_long_run_is_scored_with_only_earlier_frames_as_examples():
    run, model = waves(2, 2000)[0] + np.arange(2000)[:, None, None], Growing(1.0)
    figures = figures_of([run], model)
    assert (figures["steps"], figures["trajectories"], figures["rollouts"]) == (200, 1, 10)
    assert figures["relative_l2"] == expected([run[first : first + 201] for first in range(0, 2000, 200)], model)
    assert [len(problem.examples) for problem in model.asked] == [0] + [1] * 9
    for first, problem in zip(range(200, 2000, 200), model.asked[1:], strict=True):
        np.testing.assert_array_equal(problem.examples[0].values, run[first - 200 : first + 1])


def test_the_held_out_end_of_a_run_is_scored_in_pieces_and_whole_with_its_past_as_the_example():
    run, model = waves(2, 120)[0] + np.arange(120)[:, None, None], Growing()
    figures = figures_of(
        [run[96:108], run[108:]], model, others={"ends": HeldOutEnds(dataset_of([run]), np.array([96]), 12)}
    )
    assert (figures["steps"], figures["relative_l2"]) == (12, expected([run[95:108], run[107:]]))
    assert (figures["whole_rollout"]["steps"], figures["whole_rollout"]["relative_l2"]) == (24, expected([run[95:]]))
    for problem, example in zip(model.asked, (run[83:96], run[95:108], run[71:96]), strict=True):
        np.testing.assert_array_equal(problem.examples[0].values, example)


def test_a_benchmark_keeps_its_window_and_reports_whole_rollouts_beside_it():
    runs = waves(8, 25)
    figures = figures_of(runs, data=DataSettings(equation="heat"))
    assert (figures["steps"], figures["relative_l2"]) == (9, expected(runs[:, :10]))
    assert (figures["whole_rollout"]["steps"], figures["whole_rollout"]["relative_l2"]) == (24, expected(runs[::2]))


def test_a_horizon_divides_the_table_and_does_not_shorten_the_score():
    runs = waves(4, 30)
    figures = figures_of(runs, data=DataSettings(path="runs", horizon=12))
    table = figures["tables"]["control"]
    assert figures["relative_l2"] == expected(runs)
    assert table["relative_l2"] == pytest.approx(np.mean([error(u[0], u[1:12]) for u in runs]))
    assert table["mse_beyond_horizon"] == pytest.approx(np.square(runs[:, 12:] - runs[:, :1]).mean())


@pytest.mark.parametrize("failure", [np.inf, np.nan, 1e200, Runaway(3)])
def test_a_failed_forecast_is_counted_and_never_improves_a_figure(failure, tmp_path):
    runs = waves(4, 6)
    report = report_of(runs, Growing(failures={1: failure}))
    figures = report.figures
    assert (figures["failed"], figures["relative_l2"], figures["by_field"]) == (1, None, {"u": None})
    assert figures["without_failures"]["relative_l2"] == expected(runs[[0, 2, 3]])
    assert figures["baselines"]["persistence"] == expected(runs, Growing(1.0))
    report.write(tmp_path, "title", {})
    for text in (summary(evaluation(tmp_path), tmp_path), (tmp_path / "report.html").read_text()):
        assert "1 of 4 forecasts failed" in text
    mixture = Report.of_mixture({"sound": report_of(runs), "failing": report}, {}).figures
    assert (mixture["failed"], mixture["relative_l2"]) == (1, None)


def test_error_bars_skip_masked_points_and_count_failed_ones_as_misses():
    samples, truth = np.random.default_rng(0).normal(size=(2, 50, 10)), np.zeros((2, 10))
    truth[0, :5], samples[0, :, :5], samples[1, :, :3] = np.nan, np.nan, np.nan
    assert calibration([calibration_sums(samples, truth)])["coverage_3_sigma"] == 12 / 15


def test_runs_without_a_companion_are_scored_or_the_reason_is_given():
    runs = waves(40, 5)
    test = dataset_of(runs, [0, *range(39)])
    figures, needy = figures_of(test), figures_of(test, Growing(needs_examples=True))
    assert (figures["trajectories"], figures["relative_l2"]) == (40, expected(runs))
    assert "38 of 40 rollouts are forecast with no example" in figures["notes"][1]
    repeated = sum(error(u[0], u[1:]) for u in runs[2:]) / 40  # the pair is linear, and DMD is exact for it
    assert figures["baselines"]["dmd"] == pytest.approx(repeated, abs=1e-5)
    assert (needy["trajectories"], needy["relative_l2"]) == (2, expected(runs[:2]))
    assert "needs an example and they have none: 38" in needy["notes"][1]
    assert "that many of 40 are scored" in str(figures_of(test, trajectories=6)["notes"])
    with pytest.raises(PdeherdError, match=r"Lower evaluation\.examples"):
        figures_of(test, examples=2)


def test_a_truth_that_has_vanished_is_counted():
    runs = waves(4, 5)
    runs[2, 1:] *= 1e-9
    figures = figures_of(runs)
    assert (figures["vanished"], figures["trajectories"], figures["relative_l2"]) == (1, 4, expected(runs[[0, 1, 3]]))


@pytest.mark.parametrize(("offset", "scale"), [(1, 0.08), (101325, 1), (300, 1e-5), (0, 1e-50)])
def test_each_field_is_scored_over_its_own_variation_in_any_units(offset, scale, tmp_path):
    u = waves(4, 12)
    u[..., 20:] = np.nan
    report = report_of(offset + scale * u, Growing(1.0))
    known = u[..., :20]
    own = np.sqrt(np.square(known[:, 1:] - known[:, :1]).mean() / known[:, 1:].var((1, 2, 3)).mean())
    assert report.figures["by_field"]["u"] == pytest.approx(own, rel=1e-6)
    assert report.figures["relative_l2"] == expected(offset + scale * known, Growing(1.0))
    assert report.figures["baselines_by_field"]["dmd"]["u"] < 1e-4
    heading, line = summary(report.figures, tmp_path).splitlines()[1:3]
    assert heading.split()[2:] == ["forecast", "last", "frame", "repeated", "mean", "field", "DMD"]
    assert line.split()[:3] == ["u", f"{own:.4g}", f"{own:.4g}"]


def test_the_mean_field_comes_from_training_data_or_else_from_what_the_model_is_given():
    runs, train = waves(4, 6), waves(6, 6, seed=1) + np.arange(32)
    alone = figures_of(runs)
    means = [np.concatenate([runs[row, :1], runs[row ^ 1]]).mean(0) for row in range(4)]
    assert alone["baselines"]["mean"] == pytest.approx(np.mean([*map(error, means, runs[:, 1:])]))
    trained = figures_of(runs, others={"train": dataset_of(train), "validation": dataset_of(train)})
    assert trained["baselines"]["mean"] == pytest.approx(np.mean([error(train.mean((0, 1)), u[1:]) for u in runs]))
    assert "examples" in alone["baseline_sources"]["mean"]
    assert "training" in trained["baseline_sources"]["mean"]


def linear_system(rates, amplitudes, frames):
    """Travelling waves of wavenumber 1, 2, ..., each multiplied by exp(rate) at every step."""
    x, t = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.arange(frames)[:, None, None]
    return sum(
        a * np.exp(rate * t + 1j * (k + 1) * x) for k, (a, rate) in enumerate(zip(amplitudes, rates, strict=True))
    ).real


def test_dmd_is_exact_for_a_linear_system_from_another_start():
    rates = [0.3j, -0.02 + 0.7j, -0.1 - 1.1j]
    runs = [linear_system(rates, amplitudes, 30) for amplitudes in ([1, 0.5, 0.2], [0.3j, -1, 1 + 1j])]
    snapshots = Snapshots(runs[:1])
    found = np.linalg.eigvals(DMD(snapshots, snapshots.rank_for(runs[1][0])).operator)
    np.testing.assert_allclose(np.sort_complex(found), np.sort_complex(np.exp([*rates, *np.conj(rates)])), atol=1e-9)
    assert figures_of(runs)["baselines"]["dmd"] < 1e-9


def test_dmd_does_not_let_a_mode_grow():
    run = linear_system([0.05 + 0.4j], [1], 12)
    dmd = DMD(Snapshots([run]), 2)
    np.testing.assert_allclose(np.sort_complex(np.linalg.eigvals(dmd.operator)), np.exp([-0.4j, 0.4j]))
    assert np.abs(dmd.forecast(run[-1], 500)).max() < 2 * np.abs(run).max()


def test_dmd_learns_from_noisy_training_frames_where_there_is_no_example():
    run = linear_system([0.3j, 0.7j], [1, 0.5], 260)
    noisy = run + 0.05 * np.random.default_rng(0).normal(size=run.shape)
    others = {"train": dataset_of([noisy[:200]]), "validation": dataset_of([noisy[200:230]])}
    figures = figures_of([noisy[230:]], others=others)
    assert figures["baselines"]["dmd"] < 1.3 * error(run[231:], noisy[231:])
    assert figures_of([noisy[230:]])["baselines"]["dmd"] is None


def test_baselines_on_sea_ice_nine_months_ahead(real):
    import xarray

    ice = xarray.load_dataset(real / "geocat/fice.nc", decode_times=False).fice.values[:, None]
    others = {"train": dataset_of([ice[:84]]), "validation": dataset_of([ice[84:102]])}
    found = figures_of([ice[101:]], others=others, steps=9)["baselines"]
    pieces = [ice[101:111], ice[110:]]
    assert found["persistence"] == pytest.approx(np.mean([error(u[0], u[1:]) for u in pieces]), rel=1e-4)
    assert found["mean"] == pytest.approx(np.mean([error(ice[:84].mean(0), u[1:]) for u in pieces]), rel=1e-4)
    assert found["dmd"] < 0.18


def test_a_spectrum_puts_a_wave_at_its_physical_wavenumber():
    y, x = np.arange(16) / 4, np.arange(32) / 8
    space = tuple(Axis(name, name, tuple(line), {"units": "m"}) for name, line in (("y", y), ("x", x)))
    wave = (7 + 2 * np.sin(2 * np.pi * (0.75 * y[:, None] + 1.0 * x)))[None, None]
    spectrum = Spectrum(dataset_of([wave], labels=Labels(space)))
    np.testing.assert_allclose(spectrum(wave, wave)[0, 0], 2 * np.isclose(spectrum.wavenumbers, 1.25), atol=1e-12)
    assert spectrum.caption == "wavenumber (cycles / m)"


def test_curves_follow_the_whole_rollout_in_physical_time():
    runs = 2 + waves(2, 41)
    labels = Labels(time=Axis("time", attributes={"units": "hours since 2000-01-01"}), time_step=6.0)
    test = replace(dataset_of(runs), labels=labels)
    evaluator = Evaluator(Growing(), EvaluationSettings(), DataSettings(path="runs"), Given(test=test), World())
    scores = evaluator.scores("", evaluator.cases, evaluator.baselines(evaluator.cases), Spectrum(test))
    pictures = plots.rollout_figures(scores.figures(), scores, Spectrum(test))
    panel = pictures["means"].axes[0]
    forecast, truth = panel.lines[:2]
    np.testing.assert_allclose(forecast.get_xydata().T, [6 * np.arange(1, 41), 2 * 1.05 ** np.arange(1, 41)], rtol=1e-6)
    np.testing.assert_allclose(truth.get_ydata(), 2, rtol=1e-6)
    assert panel.get_xlabel() == "lead time (hours)"
    for panel in (pictures["errors"].axes[0], pictures["spectra"].axes[0]):
        low, high = panel.get_ylim()
        ticks = [float(label.get_text()) for label in panel.get_yticklabels()]
        assert panel.get_yscale() == "log"
        assert 3 <= sum(low <= tick <= high for tick in ticks) <= 8


@pytest.mark.xdist_group("trained")
def test_the_command_scores_every_frame_of_a_fresh_file(trained, tmp_path):
    runs = drifting_waves(3, 2, 41, 256)
    np.save(tmp_path / "fresh.npy", runs)
    pdeherd("evaluate", f"data.path={tmp_path / 'fresh.npy'}", model=trained("herd_1d"), output=tmp_path)
    figures = evaluation(tmp_path)
    assert (figures["trajectories"], figures["steps"]) == (6, 40)
    assert figures["baselines"]["persistence"] == pytest.approx(np.mean([error(u[0], u[1:]) for u in runs]), rel=1e-5)
    assert "training" not in str(figures["baseline_sources"])


def test_the_splits_of_one_long_run_tell_where_its_test_frames_begin(tmp_path):
    run = np.random.default_rng(0).normal(size=(1, 100, 1, 8))
    np.save(tmp_path / "run.npy", run)
    splits = Splits(DataSettings(path=str(tmp_path / "run.npy"), axes="n t c x"), World())
    ends, test = splits.held_out_ends, np.concatenate([piece.values for piece in splits["test"]])
    np.testing.assert_array_equal(ends.runs[0].values, run[0])
    np.testing.assert_array_equal(run[0, ends.firsts[0] :], test)
    np.save(tmp_path / "runs.npy", drifting_waves())
    assert Splits(DataSettings(path=str(tmp_path / "runs.npy")), World()).held_out_ends is None
