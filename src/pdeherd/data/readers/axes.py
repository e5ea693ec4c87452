"""Which axis of an array is which."""

import math
import re

from pdeherd.runtime.errors import PdeherdError

Shapes = dict[str, tuple[int, ...]]
MOST_USUAL_CHANNELS = 8
ORDER = "entcxyz"
LEGEND = "e environment, n trajectory, t time, c channel, and x, y, z space"
_WORDS = {
    "e": ("env", "environment"),
    "n": ("b", "batch", "sample", "trajectory", "example", "member", "run", "realization"),
    "t": ("time", "frame"),
    "c": ("channel", "field", "component", "variable"),
    "x": ("h", "lon", "longitude"),
    "y": ("w", "lat", "latitude"),
    "z": ("depth", "level"),
}
_LETTERS = {word: letter for letter, words in _WORDS.items() for word in words}


def _are_valid(axes: str, steady: bool = False) -> bool:
    return (
        set(axes) <= set(ORDER)
        and len(set(axes)) == len(axes)
        and (steady or "t" in axes)
        and bool(set(axes) & set("xyz"))
    )


def parse_axes(text: str, shape: tuple[int, ...], where: str, steady: bool = False) -> str:
    """One letter for each axis, from text such as "n t x", "ntx" or "sample, time, x"."""
    axes = "".join(_LETTERS.get(word, word) for word in re.findall(r"\w+", text.lower()))
    if not _are_valid(axes, steady):
        raise PdeherdError(f"Cannot use axes='{text}'. Name time and space, each axis once: {LEGEND}.")
    if len(axes) != len(shape):
        raise PdeherdError(f"axes='{text}' names {len(axes)} axes, but {where} has shape {shape}.")
    return axes


def letter_of_word(word: str) -> str:
    return word.lower() if word.lower() in set(ORDER) else _LETTERS.get(word.lower(), "")


def coordinate_letter(name: str) -> str:
    """The axis whose coordinates an array of this name would hold, if any."""
    word = name.rpartition("/")[2].lower()
    letter = "t" if word in ("tt", "times") else _LETTERS.get(word, word) if len(word) > 1 else word
    return letter if letter in set("txyz") else ""


def _by_coordinates(shape: tuple[int, ...], arrays: Shapes) -> str:
    """For each axis the letter of the one coordinate array that fits only it, or else "n"."""
    letters: dict[int, set[str]] = {}
    for name, own in arrays.items():
        if (letter := coordinate_letter(name)) and max(own, default=0) == math.prod(own) > 1:
            letters.setdefault(max(own), set()).add(letter)
    found = [letters.get(length, set()) if shape.count(length) == 1 else set() for length in shape]
    return "".join(min(each) if len(each) == 1 else "n" for each in found)


def axes_by_coordinates(shape: tuple[int, ...], arrays: Shapes) -> str | None:
    """If the coordinates beside an array tell all its axes apart."""
    named = _by_coordinates(shape, arrays)
    return named if _are_valid(named) and "n" not in named else None


def infer_axes(shape: tuple[int, ...], where: str, arrays: Shapes) -> str:
    """The axes of an unlabelled array, where only one reading is usual.

    `arrays` are the shapes of the file's arrays. One that lacks a single axis holds the first frames, which
    makes that axis time: second in neuraloperator's files, and last in FNO's.
    """
    if 4 <= len(shape) <= 6 and shape[2] == 1 and min(shape[3:]) > 1:
        return "ntcxyz"[: len(shape)]
    others, named = list(arrays.values()), _by_coordinates(shape, arrays)
    lacking = [axis for axis in range(len(shape)) if shape[:axis] + shape[axis + 1 :] in others]
    if len(shape) == 3 and lacking == [1]:
        return "ntx"
    if len(shape) == 4 and lacking == [3] and shape[1] == shape[2] and (1, shape[3]) in others:
        return "nxyt"
    readings = {1: ("t x", "x t"), 2: ("t x", "x t"), 3: ("n t x", "t x y"), 4: ("n t c x", "n t x y")}
    usual, other = readings.get(len(shape), ("n t c x y", "n c x y t"))
    if len(shape) == 4 and shape[2] > MOST_USUAL_CHANNELS:
        usual, other = other, usual
    if _are_valid(named) and usual != (suggested := " ".join(named)):
        usual, other = suggested, usual
    raise PdeherdError(
        f"The axes of {where}, of shape {shape}, could be '{usual}' or '{other}', among others. "
        f"Name them with axes (data.axes='{usual}' on the command line): {LEGEND}."
    )
