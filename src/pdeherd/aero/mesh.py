"""Builds an O-grid round an airfoil with the conformal map that takes the section to a near circle."""

import numpy as np
from jaxtyping import Complex, Float

from pdeherd.aero.shapes import Airfoil
from pdeherd.runtime.errors import PdeherdError

Nodes = Float[np.ndarray, "ring around 2"]
FAR_FIELD = 100.0  # chords
SAMPLED_RADII = 600


def o_grid(airfoil: Airfoil, around: int, rings: int, first_height: float) -> Nodes:
    """Ring 0 is the wall, anticlockwise from the trailing edge. Rays leave it at nearly right angles."""
    fine = airfoil.resampled(8 * around) @ [1, 1j]
    tail, half = fine[0], len(fine) // 2
    near_nose = fine[half + np.array([-1, 1]) * len(fine) // 60]
    pole = (fine[half] + near_nose.mean()) / 2 + min(0.25 * abs(np.diff(near_nose)[0]) ** 2 / 0.011, 0.02)
    power = 2 - abs(np.angle((fine[len(fine) // 50] - tail) / (fine[-len(fine) // 50] - tail))) / np.pi

    # Karman and Trefftz' map opens the trailing edge's corner.
    ratio = (fine[1:] - tail) / (fine[1:] - pole)
    turn = np.unwrap(np.angle(ratio))
    root = np.abs(ratio) ** (1 / power) * np.exp(1j * (turn - 2 * np.pi * np.round(turn[half] / (2 * np.pi))) / power)
    circle = np.concatenate([[1], (1 + root) / (1 - root)])
    centre = (circle.real.max() + circle.real.min()) / 2 + 1j * (circle.imag.max() + circle.imag.min()) / 2

    def back(outside: Complex[np.ndarray, "*lead"]) -> Complex[np.ndarray, "*lead"]:
        powered = ((outside - 1) / (outside + 1)) ** power
        return (tail - pole * powered) / (1 - powered)

    # Even steps round the circle would be far shorter at the trailing edge than the first cell is high.
    even, angle = np.arange(around) / around, np.unwrap(np.angle(circle - centre))
    wanted = angle[0] + 2 * np.pi * even + 0.45 * np.sin(2 * np.pi * even)
    wall = np.interp(wanted, angle, circle) - centre
    spread = np.concatenate([[0], np.geomspace(1e-5, np.log(4.2 * FAR_FIELD), SAMPLED_RADII)])[:, None]
    rays = back(centre + wall * np.exp(spread))
    lengths = np.concatenate([np.zeros((1, around)), np.abs(np.diff(rays, axis=0)).cumsum(0)])
    heights = _heights(rings, first_height)
    spreads = [
        np.interp(heights * (length[-1] / FAR_FIELD) ** (heights / FAR_FIELD), length, spread[:, 0])
        for length in lengths.T
    ]
    nodes = back(centre + wall * np.exp(np.array(spreads).T))
    first, second = nodes[1:] - np.roll(nodes[:-1], -1, 1), np.roll(nodes[1:], -1, 1) - nodes[:-1]
    if (np.diff(angle) <= 0).any() or not ((np.conj(first) * second).imag > 0).all():
        raise PdeherdError(f"{airfoil.name} is too unlike an airfoil to be meshed.")
    return np.stack([nodes.real, nodes.imag], -1)


def _heights(rings: int, first: float) -> Float[np.ndarray, " ring"]:
    """Cells grow slowly through the boundary layer, and faster beyond it."""
    from scipy.optimize import brentq

    def heights(last_growth: float) -> np.ndarray:
        growth = 1.12 + (last_growth - 1.12) * np.linspace(0, 1, rings) ** 2
        return np.concatenate([[0], (first * growth.cumprod() / growth[0]).cumsum()])

    return heights(brentq(lambda growth: heights(growth)[-1] - FAR_FIELD, 0.5, 20))
