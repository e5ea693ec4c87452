"""`pdeherd compare`."""

from collections.abc import Sequence
from pathlib import Path

from pdeherd.evaluation.comparison import Comparison, read_evaluation
from pdeherd.runtime.errors import PdeherdError
from pdeherd.runtime.files import require_absent

OUTPUT = "output="


def compare(arguments: Sequence[str]) -> None:
    """All but `output=` are runs, since the folders of a sweep have = in their names."""
    runs = [argument for argument in arguments if not argument.startswith(OUTPUT)]
    outputs = [Path(each.removeprefix(OUTPUT)).expanduser() for each in arguments if each.startswith(OUTPUT)]
    if not runs:
        raise PdeherdError("Name the runs, as in `pdeherd compare runs/a runs/b output=comparison.png`.")
    for output in outputs:
        if output.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise PdeherdError(f"output={output} is the picture, so it must end in .png, .pdf or .svg.")
        require_absent(output)
    comparison = Comparison({run: read_evaluation(run) for run in runs})
    table = comparison.table()
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="   ")
    for line in comparison.warnings():
        print(line)
    for output in outputs:
        from pdeherd.runtime.canvas import saved

        saved(comparison.picture(), output)
        print(f"The errors are drawn in {output}")
    if not outputs:
        print("For a picture, add output=comparison.png")
