"""From `recipe=... data=... size=...` and other overrides to checked settings, in the order of docs/settings.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pdeherd.config.chosen_parts import for_chosen_parts, keys_of_other_parts, part_keys
from pdeherd.config.hardware import config_under_way, default_size, with_batch_for_ranks
from pdeherd.config.hints import unknown_key
from pdeherd.config.overrides import (
    Values,
    assigned,
    check,
    flatten,
    is_under,
    keys_of,
    merged,
    refuse_unused,
    typed,
    without,
)
from pdeherd.config.recipes import benchmark_values, data_names, options, recipe_values
from pdeherd.config.registry import EQUATIONS, import_plugins
from pdeherd.config.settings import (
    BORROWED,
    CONFIG_VERSION,
    MixedData,
    OperatorStageSettings,
    Settings,
    applicable,
    stored_settings,
)
from pdeherd.config.yaml_files import is_yaml, read_yaml
from pdeherd.runtime.console import say
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.model_folder import backbone_folder, describe
from pdeherd.runtime.released import is_old_settings, upgraded_settings

DEFAULT_RECIPE = "herd_1d"
EPOCHS_OF_FILES = 1000
GROUPS = ("recipe", "size", "data", "benchmark")
SECTIONS = {"recipe", "size", "data", "tokenizer", "train", "evaluation"}  # that every run's config has
KINDS = ("head.kind", "tokenizer.kind")
TYPES = keys_of(Settings) | dict.fromkeys(GROUPS, str)


def compose(overrides: Mapping[str, Any], ranks: int | None = None) -> Settings:
    """Strings are read as on the command line, and other Python values are taken as they are.

    `ranks` is the number of processes that will train, if those are not the ones of this launch.
    """
    overrides = _dotted(overrides)
    # The keys of the tokenizer and the head stay text until the chosen parts tell their types.
    of_parts = {key: str for key in overrides if key.startswith(("tokenizer.", "head."))}
    given = _dotted(typed(overrides, of_parts | TYPES))
    given = {key: value for key, value in given.items() if value is not None or key not in GROUPS}
    file = _read_file(Path(given.pop("recipe"))) if is_yaml(str(given.get("recipe"))) else {}
    import_named_plugins(file | given)
    from_file, is_complete = _file_settings(file, given), "config_version" in file
    wanted = from_file | given
    # `base` is what a recipe or a run's config sets, and `own` is what the user asks for beside that.
    base = _from_run(file, from_file, given) if is_complete else _from_recipe(wanted)
    base = for_chosen_parts(assigned(base, {key: wanted[key] for key in KINDS if key in wanted}))
    own = without(given if is_complete else wanted, GROUPS)
    types = TYPES | part_keys(base)
    own = _dotted(own | typed({key: overrides[key] for key in own.keys() & of_parts.keys()}, types), types)
    _refuse_unknown(own, base)
    settings = check(Settings, _with_full_mixture(assigned(base, own)))
    _refuse_unknown_physics(settings, base)
    refuse_unused(settings, own, base)
    settings = _with_epochs(settings, own, is_from_recipe=not (is_complete or wanted.get("benchmark")))
    settings = check(Settings, applicable(settings))
    settings = settings if "operator.enabled" in wanted else _as_begun(settings)
    return settings if "train.batch" in wanted else with_batch_for_ranks(settings, ranks)


def _with_epochs(settings: Settings, own: Values, is_from_recipe: bool) -> Settings:
    """A recipe's steps suit the built-in data, so the user's grids get a ceiling on epochs. Requested steps hold."""
    changes: Values = {}
    may_be_few = is_from_recipe and settings.data.path and not (settings.mixture.datasets or settings.on_points)
    for name, train in (("train", settings.train), ("tokenizer.train", settings.tokenizer.train)):
        if f"{name}.epochs" not in own and (f"{name}.steps" in own or may_be_few):
            changes[f"{name}.epochs"] = None if f"{name}.steps" in own else train.epochs or EPOCHS_OF_FILES
    return check(Settings, assigned(settings.model_dump(), changes)) if changes else settings


def import_named_plugins(overrides: Mapping[str, Any]) -> None:
    named = typed({"plugins": overrides.get("plugins", [])}, TYPES)
    import_plugins(check(Settings, {"recipe": "", "size": "", **named}).plugins)


def _dotted(nested: Mapping[str, Any], types: Mapping[str, Any] = TYPES, prefix: str = "") -> Values:
    """Sections become dotted keys. A setting whose value is a mapping, such as `data.physics`, stays as it is."""
    flat: Values = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping) and not is_under(key, types.keys() - {"data"})
        flat |= _dotted(value, types, f"{key}.") if is_section else {key: value}
    return flat


def _read_file(path: Path) -> Values:
    file = read_yaml(path)
    if empty := [key for key, value in file.items() if value in (None, "") and key in ("recipe", "size", "data")]:
        raise PdeherdError(f"'{empty[0]}' has no value in {path}. Give it one, or remove the line.")
    keys = [key for name, value in file.items() for key in flatten({name: value})]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise PdeherdError(f"'{repeated[0]}' is set twice in {path}. Keep one.")
    if is_old_settings(file):
        return _from_old_file(file)
    if "config_version" in file and not file.keys() >= SECTIONS:
        raise PdeherdError(f"{path} has a config_version, but not all of a run's settings. Remove that line.")
    return file


def _from_old_file(file: Values) -> Values:
    """Releases up to 0.3 also wrote the keys that have no effect. Only a run's config names an output."""
    unused = [key for key in stored_settings({"recipe": "", "size": ""} | file).unused() if not is_under(key, BORROWED)]
    is_complete = file.get("output") and file.keys() >= SECTIONS
    return without(upgraded_settings(file), unused) | ({"config_version": CONFIG_VERSION} if is_complete else {})


def _file_settings(file: Values, given: Values) -> Values:
    """The file's settings by dotted key, without those of its data if the command names other data."""
    flat = flatten(_dotted(file))
    has_other_data = "data" in given or ("data.path" in given and flat.get("data.equation", flat.get("data")))
    return {key: value for key, value in flat.items() if not (has_other_data and is_under(key, ["data"]))}


def _data_group(wanted: Values) -> str | None:
    data = wanted.get("data")
    if wanted.get("data.path") is None:
        name = data or wanted.get("data.equation")
        return str(name) if name else None
    if data not in (None, "files"):
        raise PdeherdError(f"data={data} and data.path= both name the data. Give one of them.")
    return "files"


def _from_run(file: Values, from_file: Values, given: Values) -> Values:
    """A run's config needs neither today's recipe nor its backbone. Only other data bring settings of their own."""
    for group in ("size", "benchmark"):
        if given.get(group, file.get(group)) != file.get(group):
            raise PdeherdError(
                f"{group}={given[group]} does not apply: the file holds every setting of a run. Change single keys, "
                f"or start from recipe={file['recipe']}."
            )
    refuse_unused(stored_settings(file), flatten(without(file, BORROWED)), {})
    base = {key: file[key] for key in ("recipe", "size")}
    if not any(is_under(key, ["data"]) for key in from_file):
        recipe = file["recipe"] if file["recipe"] in options() else DEFAULT_RECIPE
        base["data"] = recipe_values(recipe, file["size"], _data_group(given))["data"]
    return assigned(base, without(from_file, GROUPS))


def _from_recipe(wanted: Values) -> Values:
    recipe, data, benchmark = str(wanted.get("recipe", DEFAULT_RECIPE)), _data_group(wanted), wanted.get("benchmark")
    size = str(wanted.get("size") or ("paper" if benchmark else default_size()))
    values = recipe_values(recipe, size, data) | {"recipe": recipe, "size": size}
    if benchmark:
        values = merged(values, benchmark_values(str(benchmark), recipe, has_files=data == "files"))
    values = _with_backbone(values, wanted) if wanted.get("backbone") else values
    if "train.steps" in wanted:  # a requested length holds
        values = without(values, ["operator.backbone_share"])
    is_named = flatten(values).get("operator.enabled") or wanted.get("operator.enabled")
    return _with_operator(values) if is_named else values


def _with_operator(values: Values) -> Values:
    """The operator under a backbone is that of recipe=operator, which has no sizes above base."""
    alone = recipe_values("operator", values["size"] if values["size"] in ("smoke", "cpu") else "base")
    return merged({"operator": without(alone["head"], ["kind"]) | {"train": alone["train"]}}, values)


def _as_begun(settings: Settings) -> Settings:
    """Runs of release 0.4 and before have no operator, and the command that began one must go on with it."""
    stored = flatten(config_under_way(settings.folder)) if settings.has_operator else {}
    if not stored or stored.get("operator.enabled"):
        return settings
    say(f"operator.enabled=false, as the run in {settings.folder} began.")
    return settings.model_copy(update={"operator": OperatorStageSettings()})


def _with_backbone(values: Values, wanted: Values) -> Values:
    """A backbone fixes the architecture of a run that adapts it, and lends its data to a head that names none."""
    backbone = str(wanted["backbone"])
    description = describe(backbone_folder(backbone))
    made_with = stored_settings(description["recipe"])
    if made_with.head.kind:
        raise PdeherdError(f"backbone={backbone} is a head. Name a pretrained backbone.")
    if not (flatten(values) | wanted).get("head.kind"):
        inherited = made_with.model_dump(include={"model", "tokenizer"})
        _refuse_contradictions(flatten(inherited), flatten(values), wanted)
        return merged(values, inherited, {"operator": {"enabled": description["kind"] == "joint"}})
    if _data_group(wanted):
        return values
    if not made_with.data.equation:
        raise PdeherdError(f"Name the data for the head, with data= or data.path=: {backbone} does not say.")
    return values | {"data": made_with.data.model_dump()}


def _refuse_contradictions(inherited: Values, of_recipe: Values, wanted: Values) -> None:
    """A recipe's sizes give way to the backbone's. The kind of model that a recipe or the user asks for does not."""
    kinds = ("model.objective", "model.laws", "tokenizer.kind")
    asked = {key: of_recipe[key] for key in kinds if key in of_recipe and "recipe" in wanted}
    for key, value in (asked | wanted).items():
        if key in inherited and (key in kinds or key.startswith("model.")) and value != inherited[key]:
            cause = f"backbone={wanted['backbone']} has {key}={inherited[key]}, which cannot be changed"
            asker = "you ask" if key in wanted else f"recipe={wanted['recipe']} asks"
            remedy = "Leave it out" if key in wanted else "Use recipe=adapt"
            raise PdeherdError(f"{cause}, and {asker} for {value}. {remedy}, or train without the backbone.")


def _refuse_unknown(own: Values, base: Values) -> None:
    """With the reason, if the key is one that another tokenizer or head takes."""
    keys = keys_of(Settings) | part_keys(base)
    for key in own:
        if is_under(key, keys) or any(is_under(each, [key]) for each in keys):
            continue
        settings, section = check(Settings, base), key.partition(".")[0]
        if not is_under(key, keys_of_other_parts(base)):
            raise unknown_key(key, [each for each in [*keys, *GROUPS] if not is_under(each, settings.unused())])
        if kind := getattr(settings, section).kind:
            taken = [each for each in keys if is_under(each, [section]) and each.count(".") == 1]
            others = ", ".join(each for each in taken if not each.endswith((".kind", ".plugin")))
            reason = f"{section}.kind={kind} has no such setting" + (others and f" (it has {others})")
        elif settings.head.kind:
            reason = f"head.kind={settings.head.kind} has no tokenizer"
        else:
            reason = f"recipe={settings.recipe} trains no head"
        raise PdeherdError(f"{key} does not apply: {reason}. Leave it out.")


def _refuse_unknown_physics(settings: Settings, base: Values) -> None:
    """Now, and not when the evaluation first solves a shifted split. A plugin's class checks its own keys."""
    data = settings.data
    if not data.equation or data.equation in EQUATIONS.added:
        return
    known = base.get("data", {}).get("physics") or data.physics
    shifted = {f"shifted.{name}": changes for name, changes in data.shifted.items()}
    for section, values in ({"physics": data.physics, "finer": data.finer} | shifted).items():
        for key in values.keys() - known.keys():
            raise unknown_key(f"data.{section}.{key}", [f"data.{section}.{each}" for each in known])


def _with_full_mixture(values: Values) -> Values:
    if not isinstance(values.get("mixture"), dict):
        return values
    lists = {name: each if isinstance(each, list) else [each] for name, each in values["mixture"].items()}
    mixture = {name: [_full_entry(entry, values["size"]) for entry in each if entry] for name, each in lists.items()}
    return values | {"mixture": mixture}


def _full_entry(entry: Any, size: str) -> Values:
    """A mixture's entry in full, from a built-in name, a path, or settings with one of them as `data` or `path`."""
    if not isinstance(entry, dict):
        is_path = any(mark in str(entry) for mark in "./~") and str(entry) not in data_names()
        entry = {"path" if is_path else "data": str(entry)}
    built_in = recipe_values(DEFAULT_RECIPE, size, str(entry["data"]))["data"] if "data" in entry else {}
    full = assigned(built_in, own := flatten(without(entry, ["data"])))
    refuse_unused(check(MixedData, full, "mixture.datasets."), own, built_in, "In a mixture, ")
    return full
