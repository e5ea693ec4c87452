"""The text files in `templates`. In HTML, whatever is filled in stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape


def figure(value: float | None) -> str:
    return "not defined" if value is None else f"{value:.4g}"


def render(name: str, /, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("pdeherd"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["figure"] = figure
    return environment.get_template(name).render(**values)
