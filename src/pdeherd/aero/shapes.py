"""Makes airfoil sections of unit chord from a NACA code, a .dat file or an outline."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from pdeherd.runtime.errors import PdeherdError

Outline = Float[np.ndarray, "point 2"]
STATIONS = 96  # segments on each side of a standard outline
MOST_POINTS, LARGEST_FILE = 20000, 1 << 21
WIDEST_TRAILING_EDGE = 0.05  # chords


def stations(count: int) -> Float[np.ndarray, " station"]:
    """Return chordwise positions from 0 to 1 with cosine spacing."""
    return (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2


@dataclass(frozen=True, eq=False)
class Airfoil:
    """The outline starts at the trailing edge (1, 0) and runs over the top to the leading edge (0, 0), and back.

    It does not repeat its first point. Points of the two sides with the same number lie at about the same x.
    """

    outline: Outline
    name: str = "airfoil"

    @property
    def sides(self) -> tuple[Outline, Outline]:
        """The upper and the lower side, both from the leading edge."""
        half = len(self.outline) // 2
        return self.outline[half::-1], np.concatenate([self.outline[half:], self.outline[:1]])

    @property
    def thickness(self) -> float:
        upper, lower = self.heights()
        return float(np.max(upper - lower))

    def heights(self) -> Float[np.ndarray, "2 station"]:
        """Return y of the two sides at the same x."""
        return np.array([np.interp(stations(STATIONS), *side[side[:, 0].argmin() :].T) for side in self.sides])

    def resampled(self, count: int) -> Outline:
        """Return the outline with `count` segments to a side."""
        closed, half = np.concatenate([self.outline, self.outline[:1]]), len(self.outline) // 2
        return CubicSpline(np.arange(len(closed)), closed)(np.arange(2 * count) * half / count)

    def to_dat(self) -> str:
        """Return the text of a .dat file in Selig's order."""
        rows = [f"{x:.8f} {y:.8f}" for x, y in (*self.outline, self.outline[0])]
        return "\n".join([" ".join(self.name.split()), *rows, ""])


def naca(*numbers: float) -> Airfoil:
    """Make a section from the digits of a NACA code, which may be fractions.

    They are camber, its position and thickness, or else design lift, camber position, reflex flag and thickness.
    """
    x = stations(4 * STATIONS)
    *camber, thickness = numbers
    polynomial = 0.2969 * np.sqrt(x) - 0.126 * x - 0.3516 * x**2 + 0.2843 * x**3 - 0.1036 * x**4  # with a closed edge
    line = _four_digit_camber(x, *camber) if len(camber) == 2 else _five_digit_camber(x, *camber)
    angle = np.arctan(np.gradient(line, x))
    middle = np.stack([x, line], 1)
    offset = thickness / 20 * polynomial[:, None] * np.stack([-np.sin(angle), np.cos(angle)], 1)
    separator = "" if all(number % 1 == 0 for number in numbers) else " "
    name = "NACA " + separator.join([*(f"{n:g}" for n in camber), f"{thickness:02g}"])
    return from_outline(np.concatenate([(middle + offset)[::-1], (middle - offset)[1:]]), name)


def _four_digit_camber(x: np.ndarray, camber: float, place: float) -> np.ndarray:
    height, at = camber / 100, place / 10
    if at == 0:
        return height * x * (1 - x) * 4
    return height * np.where(x < at, (2 * at * x - x**2) / at**2, (1 - 2 * at + 2 * at * x - x**2) / (1 - at) ** 2)


def _five_digit_camber(x: np.ndarray, lift: float, place: float, reflex: float) -> np.ndarray:
    """The highest point is at `place` twentieths of the chord, and the design lift is 0.15 `lift`."""
    at, angles = place / 20, np.linspace(0, np.pi, 2001)
    fine = (1 - np.cos(angles)) / 2

    def line(x: np.ndarray, joint: float) -> np.ndarray:
        ratio = (3 * (joint - at) ** 2 - joint**3) / (1 - joint) ** 3 if reflex else 0
        return np.where(x < joint, 1, ratio) * (x - joint) ** 3 - ratio * (1 - joint) ** 3 * x + joint**3 * (1 - x)

    def harmonic(joint: float, order: int) -> float:
        return 2 / np.pi * np.trapezoid(np.gradient(line(fine, joint), fine) * np.cos(order * angles), angles)

    if not 0 < at < 0.42 or reflex not in (0, 1):
        raise PdeherdError("The second digit of a five-digit NACA code is from 1 to 8, and the third is 0 or 1.")
    joint = brentq(lambda joint: joint * (1 - np.sqrt(joint / 3)) - at, 1e-6, 4 / 3)
    if reflex:  # which leaves no pitching moment
        joint = brentq(lambda joint: harmonic(joint, 1) - harmonic(joint, 2), at, 0.995)
    return 0.15 * lift / (np.pi * harmonic(joint, 1)) * line(x, joint)


def read_dat(path: Path) -> Airfoil:
    """Read a .dat file in Selig's or Lednicer's order."""
    if path.stat().st_size > LARGEST_FILE:
        raise PdeherdError(f"{path} is larger than {LARGEST_FILE:,} bytes, too large for an airfoil's outline.")
    text = path.read_text("utf-8-sig", "replace")
    rows, titles, stray = list[list[float]](), [], 0
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].replace("\N{MINUS SIGN}", "-").strip(" \t,;\x1a")
        if (pair := _pair(line)) and not stray:
            rows.append(pair)
        elif pair:
            raise PdeherdError(f"Line {stray} of {path} is not a pair of numbers x y. Mend or remove it.")
        elif line.strip():
            titles += [] if rows else [line]
            stray = stray or (number if rows else 0)
    if not rows:
        raise PdeherdError(f"{path} has no line with a pair of numbers x y. Save it as plain UTF-8 text.")
    if all(count >= 2 and count % 1 == 0 for count in rows[0]) and sum(rows[0]) == len(rows) - 1:
        upper = int(rows[0][0])
        rows = rows[upper:0:-1] + rows[upper + 1 :]
    return from_outline(np.array(rows).reshape(-1, 2), titles[0] if titles else path.stem, str(path))


def _pair(line: str) -> list[float] | None:
    words = re.split(r"[\s;]+", line.replace('"', "").strip())
    with_comma = re.compile(r"[-+]?\d*(,\d+)?([eE][-+]?\d+)?")
    has_decimal_commas = len(words) == 2 and all(map(with_comma.fullmatch, words))
    words = [word.replace(",", ".") for word in words] if has_decimal_commas else re.split(r",+", ",".join(words))
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        return None
    return numbers[:2] if len(numbers) == 2 or numbers[2:] == [0] else None


def from_outline(points: Any, name: str = "airfoil", source: str = "The outline") -> Airfoil:
    """The points go once round a section whose nose is on the left, in either direction and from any start."""
    outline = _checked(np.array(points, float), source)
    closed = np.concatenate([outline, outline[:1]])
    arc = np.concatenate([[0], np.hypot(*np.diff(closed, axis=0).T).cumsum()])
    curve = CubicSpline(arc, closed)
    dense = curve(along := np.linspace(0, arc[-1], 20001))
    # The file's own x axis stays the line that the angle of attack is measured from.
    nose = int(dense[:, 0].argmin())
    size, sides = outline[0, 0] - dense[nose, 0], []
    front, back = (
        np.ptp(dense[np.abs(dense[:, 0] - dense[nose, 0] - at * size) < 0.005 * size, 1]) for at in (0.05, 0.95)
    )
    if back > 1.5 * front:
        raise PdeherdError(f"{source} is blunter at its right end than at its left. The nose must be on the left.")
    for side in (slice(nose, None, -1), slice(nose, None)):
        root = np.sqrt(np.maximum.accumulate(dense[side, 0] - dense[nose, 0]) / size)
        sides.append(curve(np.interp(np.sqrt(stations(STATIONS)), root, along[side])))
    joined = np.concatenate([sides[0][::-1], sides[1][1:-1]])
    joined[0] = outline[0]
    return Airfoil((joined - [dense[nose, 0], outline[0, 1]]) / size, name)


def _checked(points: Outline, source: str) -> Outline:
    """Refuse what is no airfoil, and return the points anticlockwise from a closed trailing edge."""
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
        raise PdeherdError(f"{source} must be finite numbers of shape [point, 2].")
    size = np.ptp(points[:, 0]) if len(points) else 0
    points = points[np.hypot(*(points - np.roll(points, 1, 0)).T) > 1e-9 * size]
    if not 10 <= len(points) <= MOST_POINTS:
        raise PdeherdError(f"{source} has {len(points)} distinct points x y. An airfoil needs 10 to {MOST_POINTS:,}.")
    points = (points - points.min(0)) / size if size else points
    if (crossing := _crossing(points)) is not None:
        raise PdeherdError(
            f"{source} crosses itself near x = {crossing:.2f} of the chord. Check the order of its points."
        )
    (x, y), (next_x, next_y) = points.T, np.roll(points, -1, 0).T
    if abs(area := (x * next_y - next_x * y).sum() / 2) < 1e-4 or np.ptp(y) > 0.8:
        raise PdeherdError(f"{source} is not a slender section along x that encloses an area. Check its columns.")
    if np.abs(next_x - x).max() > 0.9:
        raise PdeherdError(f"{source} holds only one side of a section, or its sides are not joined end to end.")
    points = points if area > 0 else points[::-1]
    points = np.roll(points, -int(points[:, 0].argmax()), 0)
    return _closed(points, source)


def _closed(points: Outline, source: str) -> Outline:
    """An open or blunt trailing edge is closed by thinning the section towards it."""
    steps = np.roll(points, -1, 0) - points
    is_base = (np.abs(steps[:, 1]) > 2 * np.abs(steps[:, 0])) & (points[:, 0] > 0.99) & (steps[:, 1] > 0)
    upper = int(is_base.argmin())
    lower = len(points) - int(is_base[::-1].argmin())
    sides = points[np.arange(upper, lower + 1) % len(points)]
    if (gap := np.hypot(*(sides[0] - sides[-1]))) > WIDEST_TRAILING_EDGE:
        raise PdeherdError(f"The right end of {source} is {gap:.0%} of the chord thick. The nose must be on the left.")
    nose = sides[:, 0].argmin()
    is_upper = np.arange(len(sides))[:, None] < nose
    to_middle = np.where(is_upper, -1, 1) * (sides[0] - sides[-1]) / 2
    along_chord = sides[:, :1] / np.where(is_upper, sides[0, 0], sides[-1, 0])
    return (sides + to_middle * along_chord**4)[:-1]


def _crossing(points: Outline) -> float | None:
    """Return x where the outline crosses itself, if it does. Only segments that overlap in x are compared."""
    starts, ends = points[:, 0] + 1j * points[:, 1], np.roll(points[:, 0] + 1j * points[:, 1], -1)
    order = np.minimum(starts.real, ends.real).argsort()
    starts, ends = starts[order], ends[order]
    low, high = np.minimum(starts.real, ends.real), np.maximum(starts.real, ends.real)

    def straddles(a: Any, b: Any, c: Any, d: Any) -> Any:
        return (np.conj(b - a) * (c - a)).imag * (np.conj(b - a) * (d - a)).imag < -1e-24

    for index, (a, b) in enumerate(zip(starts, ends, strict=True)):
        others = slice(index + 1, low.searchsorted(high[index], "right"))
        if (straddles(a, b, starts[others], ends[others]) & straddles(starts[others], ends[others], a, b)).any():
            return float(a.real)
    return None


def airfoil(shape: Any) -> Airfoil:
    """Make a section from "NACA 2412" or "23012", the path of a .dat file, or points [point, 2]."""
    if isinstance(shape, Airfoil):
        return shape
    if not isinstance(shape, str | Path | int):
        return from_outline(shape)
    if not isinstance(shape, int) and Path(shape).expanduser().is_file():
        return read_dat(Path(shape).expanduser())
    if not (code := re.fullmatch(r"(?:naca)?[\s_-]*(\d{4,5})", str(shape).strip().lower())) or code[1].endswith("00"):
        raise PdeherdError(f"'{shape}' is neither a file nor a NACA code of four or five digits, such as 2412.")
    return naca(*map(int, code[1][:-2]), int(code[1][-2:]))
