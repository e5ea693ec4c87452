"""`pdeherd recipes`."""

from typing import get_args

from pdeherd.config.compose import compose, import_named_plugins
from pdeherd.config.recipes import data_names, options
from pdeherd.config.settings import applicable
from pdeherd.config.yaml_files import as_yaml, read_yaml
from pdeherd.runtime.choices import EngineName


def recipes(overrides: dict[str, str]) -> None:
    if overrides.keys() - {"plugins"}:
        from pdeherd.pipeline.recipe_choice import suited_to_data

        values = applicable(compose(suited_to_data(overrides)), keeping=())
        del values["config_version"]  # so that the recipe fills in whatever the user deletes
        print(as_yaml(values), end="")
        return
    import_named_plugins(overrides)
    for name, path in options().items():
        print(f"{name:<15} {read_yaml(path).get('description', '')}")
    print()
    groups = {
        "data": data_names(),
        "size": options("size"),
        "engine": get_args(EngineName),
        "benchmark": options("benchmark"),
    }
    for group, names in groups.items():
        print(f"{group + '=':<16}{', '.join(name for name in names if name != 'files')}")
