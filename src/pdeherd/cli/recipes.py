"""`pdeherd recipes`."""

import yaml

from pdeherd.config.compose import compose, options, read_yaml


def recipes(overrides: dict[str, str]) -> None:
    if overrides:
        print(yaml.safe_dump(compose(overrides).model_dump(), sort_keys=False, default_flow_style=None), end="")
        return
    for name, path in options().items():
        print(f"{name:<16}{read_yaml(path)['description']}")
    print()
    for group in ("data", "size", "engine", "benchmark"):
        print(f"{group + '=':<16}{', '.join(name for name in options(group) if name != 'files')}")
