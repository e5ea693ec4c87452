"""Airfoils: shapes, RANS solutions, forces and design."""

from pdeherd.aero.airfrans import force_coefficients, pressure_coefficients
from pdeherd.aero.openfoam import solve
from pdeherd.aero.shapes import Airfoil, airfoil

__all__ = ["Airfoil", "airfoil", "force_coefficients", "pressure_coefficients", "solve"]
