"""`pdeherd evaluate`."""

from itertools import count
from pathlib import Path

from pdeherd.config.compose import compose
from pdeherd.config.migration import stored_settings
from pdeherd.config.overrides import apply, keys_of
from pdeherd.config.settings import PATHS, Settings, shareable
from pdeherd.data.readers.finding import files_by_split
from pdeherd.evaluation.measuring import measure
from pdeherd.models.storage import load
from pdeherd.pipeline.run_folder import settings_of
from pdeherd.pipeline.splits import Splits
from pdeherd.runtime.acceleration import keep_freed_memory
from pdeherd.runtime.errors import PdeherdError, unknown
from pdeherd.runtime.files import require_absent
from pdeherd.runtime.launch import launched
from pdeherd.runtime.model_folder import describe, model_folder

OWN_KEYS = ("model", "revision", "output", "data")


def evaluate(overrides: dict[str, str]) -> None:
    """On the model's own test split, on another built-in dataset, or on every trajectory of `data.path`."""
    source, revision, output = (overrides.pop(key, None) for key in ("model", "revision", "output"))
    if source is None and output is not None and (Path(output) / "model").is_dir():
        source, output = output, None
    if source is None:
        raise PdeherdError("Name the model with model=FOLDER or model=org/name.")
    folder = model_folder(source, revision)
    run = folder.parent if folder.name == "model" and (folder.parent / "config.yaml").exists() else None
    settings = _settings(folder, run, overrides)
    keep_freed_memory()
    with launched() as world:
        target = world.on_first_rank(lambda: _target(output, run))
        model = load(folder, device=world.device, precision=settings.train.precision, compile=False)
        sources = [Splits(data, world, settings.on_points) for data in settings.datasets]
        report = measure(model, settings, sources, [Splits(data, world) for data in settings.mixture.held_out], world)
        title = f"{settings.recipe} on {report.figures['data']}"
        world.on_first_rank(lambda: report.write(target, title, shareable(settings)))


def _settings(folder: Path, run: Path | None, overrides: dict[str, str]) -> Settings:
    valid = [key for key in keys_of(Settings) if key.startswith(("data.", "evaluation."))]
    for key in overrides:
        if key != "data" and not key.startswith(("data.", "evaluation.")):
            raise unknown("key", key, [*OWN_KEYS, *valid])
    trained = stored_settings(describe(folder)["recipe"])
    base = trained.model_dump()
    if run:  # a model does not say where its files were
        of_run = settings_of(run)
        base["data"] |= of_run.data.model_dump(include=PATHS)
        base["mixture"] = of_run.mixture.model_dump()
    if {"data", "data.path", "data.test_path"} & set(overrides):
        base["mixture"] = {}
    if "data" in overrides:
        base["data"] = compose({"size": trained.size, "data": overrides.pop("data")}).data.model_dump()
    if path := overrides.get("data.path", overrides.get("data.test_path")):
        # Named for evaluation, data without splits of their own are all test data.
        has_splits = len(files_by_split(Path(path))) > 1
        paths = {"path": path} | dict.fromkeys(("validation_path", "test_path"), None if has_splits else path)
        base["data"] = (base["data"] if trained.data.equation is None else {}) | paths
    return apply(Settings, base, overrides)


def _target(output: str | None, run: Path | None) -> Path:
    if output is None:
        parent = (run or Path("runs")) / "evaluations"
        return next(parent / str(number) for number in count(1) if not (parent / str(number)).exists())
    for name in ("evaluation.json", "report.html"):
        require_absent(Path(output).expanduser() / name)
    return Path(output).expanduser()
