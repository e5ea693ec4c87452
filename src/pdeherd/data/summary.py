"""The few lines by which datasets, models and forecasts show themselves in a notebook."""

from collections.abc import Iterable, Sequence

from pdeherd.data.labels import Axis, Labels

Facts = list[tuple[str, str]]


def frame_facts(fields: Sequence[str], grid: Sequence[int], labels: Labels) -> Facts:
    captions = (Axis(name, attributes=labels.attributes.get(name, {})).caption for name in fields)
    facts = [("Fields", ", ".join(captions))]
    axes = labels.space or [Axis(f"Axis {at + 1}") for at in range(len(grid))]
    for axis, count in zip(axes, grid, strict=False):
        span = f" from {axis.coordinates[0]:.6g} to {axis.coordinates[-1]:.6g}" if axis.coordinates else ""
        facts.append((axis.caption, f"{count} points{span}"))
    if labels.time and labels.time_step:
        facts.append((labels.time.caption, f"steps of {labels.time_step:.6g}"))
    return facts


def as_html(title: str, facts: Iterable[tuple[str, str]]) -> str:
    """Names come from users' files, so they are escaped, and marked as no formulas."""
    from pdeherd.runtime.templating import render

    return render("summary.html", title=title, facts=facts)
