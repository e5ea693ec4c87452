"""Tells from the name of a file or a folder which split it belongs to."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from pdeherd.runtime.errors import PdeherdError

MAIN_SPLITS = ("train", "validation", "test")
_WORDS = {
    "train": "train(ing)?|trn",
    "validation": "val(id|idate|idation)?|dev",
    "test": "test(ing|s)?|tst|eval(uation)?|h[oe]ld_?out",
    "ood": "ood|out_of_distribution",
    "shifted": "shifted",
    "extrapolation": "extrap(olate|olation)?",
}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def splits_named(names: Sequence[str]) -> list[set[str]]:
    """Return the splits that each name mentions. A word that all the names share is ignored."""
    words = [_words(name) for name in names]
    every = {word for own in words for word in own}
    common = reduce(and_, map(Counter, words)) if len(names) > 1 else Counter[str]()
    # `burgerstest` is a test set beside `burgerstrain`, and `latest` is none.
    stems = [word[:-5] for word in every if word.endswith("train") and f"{word[:-5]}test" in every]
    before = "|".join(["", "data", *stems])
    found = []
    for own in words:
        text = "_".join((Counter(own) - common).elements())
        named = {
            split
            for split, word in _WORDS.items()
            if re.search(f"(^|_)({before})({word})(data)?(set)?(_|$)", text.replace("std_dev", ""))
        }
        found.append(named - {"test"} if named - set(MAIN_SPLITS) else named)  # as in test_ood
    return found


def by_name(named: dict[Path, set[str]]) -> dict[str, list[Path]]:
    """Group files or folders by split. Those that mention none are for training, unless others mention training."""
    has_training = {"train"} in named.values()
    splits: dict[str, list[Path]] = {}
    for path, names in named.items():
        if len(names) > 1 or (has_training and not names):
            said = f"says both {' and '.join(sorted(names))}" if names else "says no split, though others beside it do"
            raise PdeherdError(
                f"The name of {path} {said}. Rename it, or name the files of each split with data.path, "
                "data.validation_path and data.test_path, which take patterns such as 'runs/train_*.nc'."
            )
        splits.setdefault(min(names, default="train"), []).append(path)
    if "train" not in splits:
        raise PdeherdError(
            f"The names in {next(iter(named)).parent} say {' and '.join(splits)}, and none says train. "
            "Name the files that you mean, with a path or a pattern."
        )
    return splits
