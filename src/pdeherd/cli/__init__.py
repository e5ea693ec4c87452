"""The `pdeherd` command. Each subcommand imports what it needs, so help comes at once."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from pdeherd.runtime.errors import Interrupted, PdeherdError

EXIT_INTERRUPTED = 75  # EX_TEMPFAIL, on which the Slurm job script requeues
# For each subcommand: the module that holds it, what it does, and an example.
COMMANDS = {
    "recipes": ("recipes", "list the recipes, or print the settings of one", "recipe=zebra_2d size=paper"),
    "generate": ("stages", "solve a built-in equation", "data=burgers output=data/burgers"),
    "inspect": ("inspect", "say how data are understood, and draw a sample", "data.path=mine.h5 output=sample.png"),
    "tokenize": ("stages", "train the tokenizer", "recipe=zebra_1d data=heat"),
    "shard": ("stages", "write the token shards", "recipe=zebra_1d data=heat"),
    "pretrain": ("stages", "run every missing stage, then evaluate", "recipe=herd_1d data=heat output=runs/heat"),
    "finetune": ("stages", "adapt a pretrained model, or train a head", "backbone=herd-1d data.path=mine.h5"),
    "evaluate": ("stages", "measure a model and write a report", "model=runs/demo evaluation.examples=3"),
    "forecast": ("forecast", "forecast from files", "model=runs/demo history=u0.npy examples=shown.npy steps=9"),
    "assimilate": (
        "assimilate",
        "fill in sparse, noisy frames",
        "model=runs/demo observations=sensors.nc",
    ),
    "export": ("export", "write a program that plain torch runs", "model=runs/demo examples=shown.nc output=demo.pt2"),
    "compare": ("compare", "put the scores of runs side by side", "runs/a runs/b output=comparison.png"),
    "infer": ("infer", "estimate a run's parameters from its frames", "model=runs/demo trajectory=run.nc"),
    "push": ("push", "upload a model or token shards to the hub", "model=runs/demo hub.repo=org/name"),
    "submit": ("submit", "run the stages as Slurm jobs", "recipe=herd_2d slurm.profile=gpu slurm.nodes=2 --dry-run"),
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="pdeherd", description="Pretrain PDE models that forecast from an example.")
    top.add_argument("--version", action="version", version=version("pdeherd"))
    subcommands = top.add_subparsers(dest="command", required=True, metavar="command")
    for name, (_, purpose, example) in COMMANDS.items():
        command = subcommands.add_parser(name, help=purpose, description=purpose, epilog=f"pdeherd {name} {example}")
        command.add_argument("overrides", nargs="*", metavar="RUN" if name == "compare" else "key=value")
        if name in ("pretrain", "finetune", "submit"):
            command.add_argument("-m", "--multirun", action="store_true", help="sweep values, as in seed=0,1,2")
        if name == "submit":
            command.add_argument("--dry-run", action="store_true", help="print the sbatch commands, and submit nothing")
    return top


def main(arguments: Sequence[str] | None = None) -> None:
    parsed, stragglers = parser().parse_known_args(arguments)  # overrides may follow a flag
    try:
        if parsed.command == "compare":
            import_module("pdeherd.cli.compare").compare([*parsed.overrides, *stragglers])
            return
        from pdeherd.config.overrides import parse

        overrides = parse([*parsed.overrides, *stragglers])
        if getattr(parsed, "dry_run", False):
            overrides["slurm.dry_run"] = "true"
        if parsed.command == "finetune" or (parsed.command == "submit" and overrides.get("backbone", "null") != "null"):
            overrides = {"recipe": "adapt"} | overrides
        (_sweep if getattr(parsed, "multirun", False) else _run)(parsed.command, overrides)
    except Interrupted as stop:
        print(f"{stop} Run the same command to go on.", file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except PdeherdError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Mend that, then run the same command to go on.")


def _run(command: str, overrides: dict[str, str]) -> None:
    if command in ("forecast", "infer", "push") and "plugins" in overrides:  # they compose no recipe
        from pdeherd.config.compose import import_named_plugins

        import_named_plugins({"plugins": overrides.pop("plugins")})
    getattr(import_module(f"pdeherd.cli.{COMMANDS[command][0]}"), command)(overrides)


def _sweep(command: str, overrides: dict[str, str]) -> None:
    """A run that fails, for example because it diverges, does not stop the others."""
    from pdeherd.config.compose import compose
    from pdeherd.config.sweeps import sweep
    from pdeherd.pipeline.recipe_choice import suited_to_data
    from pdeherd.runtime.console import say

    runs, failed = sweep(overrides, lambda own: compose(suited_to_data(own))), []
    for number, (name, own) in enumerate(runs.items(), 1):
        say(f"Run {number} of {len(runs)}: {name}")
        try:
            _run(command, own)
        except PdeherdError as error:
            say(f"Error: {error}")
            failed.append(name)
    if failed:
        raise PdeherdError(f"{len(failed)} of {len(runs)} runs failed, as printed above: {'; '.join(failed)}")


def script(command: str) -> None:
    """The body of the stage scripts, which take the same overrides as the subcommands."""
    main([command, *sys.argv[1:]])
