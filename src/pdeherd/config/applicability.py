"""Which keys have no effect beside which others, and why. Those of a tokenizer or a head follow from its class."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pdeherd.config.parts import PartSettings

if TYPE_CHECKING:
    from pdeherd.config.settings import Settings

_COUNTS = "environments", "trajectories", "held_out_environments", "held_out_trajectories"
GENERATION = ("physics", "shifted", "finer", *_COUNTS)  # the keys under `data` that only a solver reads


def unused_keys(settings: "Settings") -> Iterator[tuple[str, str]]:
    def because(reason: str, *keys: str) -> list[tuple[str, str]]:
        return [(key, reason) for key in keys]

    recipe, tokenizer, objective = f"recipe={settings.recipe}", settings.tokenizer, settings.model.objective
    of_examples = "finetune.examples", "finetune.example_frames"
    if settings.head.kind:
        of_backbone = "model", "shards", "train.packs", "train.activation_checkpointing", "evaluation.generated"
        yield from because(f"it is for training a backbone, and {recipe} trains a head", *of_backbone)
    else:
        yield from because(f"it is for heads, and {recipe} trains a backbone", "train.points", *of_examples)
    if not settings.backbone:
        yield from because("it needs a backbone=", "finetune.lora_rank", *of_examples)
    if settings.shards.source and not settings.head.kind:
        made = [f"tokenizer.{key}" for key in type(tokenizer).model_fields if key not in PartSettings.model_fields]
        made += ["operator", "shards.views", "shards.megabytes", *(f"data.{key}" for key in GENERATION)]
        yield from because("the shards in shards.source are made already", *made)
    if not settings.takes_operator:
        yield "operator", "only a backbone with tokenizer.kind=continuous and model.objective=next_frame has one"
    elif not settings.operator.enabled:
        shape = [f"operator.{key}" for key in type(settings.operator).model_fields if key != "enabled"]
        yield from because("operator.enabled is false", *shape)
    of_others = "kind", "plugin", "train.packs", "train.activation_checkpointing", "train.points", "train.epochs"
    yield from because("the operator has no such setting", *(f"operator.{key}" for key in of_others))
    if not tokenizer.is_trained:
        yield "tokenizer.train", f"{recipe} has no tokenizer to train"
    if settings.on_points:
        yield from because(f"{recipe} works on points, and uses no symmetries", "data.symmetries", "shards.views")
    else:
        of_points = "train.points", "tokenizer.train.points", "data.finer"
        yield from because(f"it is for models of points, and {recipe} works on grids", *of_points)
    if tokenizer.takes_any_grid:
        yield "shards.views", "modal tokens get a new view at each step"
    if not settings.data.symmetries:
        yield "shards.views", "data.symmetries is empty"
    if objective != "mixture" and not settings.backbone:
        yield "model.components", "it is for model.objective=mixture"
    if objective == "next_frame":
        yield "evaluation.generated", "only models that draw token by token generate whole trajectories"
    for name, train in (("train", settings.train), ("tokenizer.train", tokenizer.train)):
        if train.seconds:
            yield f"{name}.epochs", f"{name}.seconds sets the length"
        if train.optimizer == "adamw":
            yield f"{name}.adam_ratio", f"it is for {name}.optimizer=muon or soap"
    if not settings.hub.repo:
        yield "hub.every", "there is no hub.repo to upload to"
    if len(settings.datasets) == len(settings.mixture.datasets):
        yield "data", "each dataset of a mixture has its own settings, in mixture.datasets"
    yield from ((f"data.{key}", reason) for key, reason in settings.data.unused().items())
