"""Which axis of an array is which."""

import re

from pdeherd.errors import PdeherdError

ORDER = "entcxyz"
LEGEND = "e environment, n trajectory, t time, c channel, and x, y, z space"
_WORDS = {
    "e": ("env", "environment"),
    "n": ("b", "batch", "sample", "trajectory", "example"),
    "t": ("time", "frame"),
    "c": ("channel", "field"),
    "x": ("h",),
    "y": ("w",),
}
_LETTERS = {word: letter for letter, words in _WORDS.items() for word in words}


def parse_axes(text: str, shape: tuple[int, ...], where: str) -> str:
    """One letter for each axis, from text such as "n t x", "ntx" or "sample, time, x"."""
    words = re.findall(r"\w+", text.lower())
    axes = "".join(_LETTERS.get(word, word) for word in words)
    if set(axes) - set(ORDER) or len(set(axes)) < len(axes) or "t" not in axes or not set(axes) & set("xyz"):
        raise PdeherdError(f"Cannot use axes='{text}'. Name time and space, each axis once: {LEGEND}.")
    if len(axes) != len(shape):
        raise PdeherdError(f"axes='{text}' names {len(axes)} axes, but {where} has shape {shape}.")
    return axes


def infer_axes(shape: tuple[int, ...], where: str, first_frames: list[tuple[int, ...]]) -> str:
    """The axes of an unlabelled array, where only one reading is usual.

    `first_frames` are the shapes of the file's other arrays: one that lacks only the second axis is the start of
    each trajectory, which makes that axis time.
    """
    if len(shape) == 3 and (shape[0], shape[2]) in first_frames and (shape[0], shape[1]) not in first_frames:
        return "ntx"
    if len(shape) >= 4 and shape[2] == 1 and min(shape[3:]) > 1 and len(shape) <= 6:
        return "ntcxyz"[: len(shape)]
    readings = {2: ("t x", "x t"), 3: ("n t x", "t x y"), 4: ("n t c x", "n t x y")}
    usual, other = readings.get(len(shape), ("n t c x y", "n c x y t"))
    raise PdeherdError(
        f"The axes of {where}, of shape {shape}, could be '{usual}' or '{other}', among others. "
        f"Name them with axes (data.axes='{usual}' on the command line): {LEGEND}."
    )
