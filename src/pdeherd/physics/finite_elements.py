"""Darcy flow, linear elasticity and flow past a cylinder on triangle meshes, solved with scikit-fem."""

import math
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pdeherd.data.dataset import Points, Trajectory
from pdeherd.physics.equation import Environment, MeshEquation, Range
from pdeherd.physics.spectral import gaussian_field
from pdeherd.runtime.errors import extra


def _around_a_hole(hole: Points, size: tuple[float, float], spacing: float, rng: np.random.Generator) -> Any:
    """Mesh a rectangle with a star-shaped hole. Rings of points follow the hole; a jittered lattice fills the rest."""
    from matplotlib.path import Path
    from scipy.spatial import Delaunay, KDTree

    centre, step = hole.mean(0), np.hypot(*np.diff(hole, axis=0).T).mean()
    outwards = (hole - centre) / np.hypot(*(hole - centre).T)[:, None]
    rings, reach = [hole], 0.0
    while step < 0.8 * spacing and len(rings) < 6:
        reach, step = reach + 0.9 * step, 1.25 * step
        rings.append(hole + reach * outwards)
    lines = [np.linspace(0, length, round(length / spacing) + 1) for length in size]
    lattice = np.stack(np.meshgrid(*lines), -1).reshape(-1, 2)
    is_edge = ((lattice == 0) | (lattice == size)).any(1)
    lattice = lattice + rng.uniform(-0.2, 0.2, lattice.shape) * spacing * ~is_edge[:, None]
    is_clear = ~Path(rings[-1]).contains_points(lattice) & (KDTree(rings[-1]).query(lattice)[0] > 0.6 * spacing)
    near = np.concatenate(rings[1:] or [hole[:0]])
    near = near[((near > 0.5 * spacing) & (near < np.array(size) - 0.5 * spacing)).all(1)]
    points = np.concatenate([hole, near, lattice[is_clear | is_edge]])
    triangles = Delaunay(points).simplices
    triangles = triangles[~Path(hole).contains_points(points[triangles].mean(1))]
    return extra("skfem", "mesh").MeshTri(np.ascontiguousarray(points.T), np.ascontiguousarray(triangles.T))


class Darcy(MeshEquation):
    """-div(a grad u) = source in the unit square, with u = 0 on its edge, and `a` high or low in patches."""

    fields: ClassVar[tuple[str, ...]] = ("permeability", "pressure")
    inputs: ClassVar[int] = 1

    points: PositiveInt
    permeabilities: tuple[PositiveFloat, PositiveFloat]
    source: Range

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"source": rng.uniform(*self.source)}

    def solve_case(self, rng: np.random.Generator, environment: Environment) -> Trajectory:
        fem, line = extra("skfem", "mesh"), np.linspace(0, 1, self.points)
        patches = gaussian_field(rng, 2 * self.points, 6, 2)[: self.points, : self.points] > 0
        basis = fem.Basis(mesh := fem.MeshTri.init_tensor(line, line), fem.ElementTriP1())
        is_high = patches[tuple((mesh.p * (self.points - 1)).round().astype(int))]
        permeability = np.array(self.permeabilities)[is_high.astype(int)]
        stiffness = fem.BilinearForm(lambda u, v, w: w["a"] * (u.grad * v.grad).sum(0)).assemble(basis, a=permeability)
        load = environment["source"] * fem.LinearForm(lambda v, w: 1.0 * v).assemble(basis)
        pressure = fem.solve(*fem.condense(stiffness, load, D=mesh.boundary_nodes()))
        return Trajectory(np.stack([permeability, pressure])[None], points=mesh.p.T)


class Plate(MeshEquation):
    """A unit square with a random hole, in plane stress: clamped along its bottom edge, and pulled at its top."""

    fields: ClassVar[tuple[str, ...]] = ("distance", "stress")
    inputs: ClassVar[int] = 1

    spacing: PositiveFloat
    radius: Range
    waviness: NonNegativeFloat
    traction: Range
    shear: Range

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"traction": rng.uniform(*self.traction), "shear": rng.uniform(*self.shear)}

    def draw_hole(self, rng: np.random.Generator) -> Points:
        """The radius wanders between its bounds."""
        modes, (low, high) = np.arange(7), self.radius
        weights = self.waviness * rng.standard_normal((2, len(modes))) / (1 + (modes / 3) ** 2)
        count = math.ceil(1.6 * math.pi * (low + high) / self.spacing)
        angles = 2 * math.pi * np.arange(count) / count
        wander = np.cos(angles[:, None] * modes) @ weights[0] + np.sin(angles[:, None] * modes) @ weights[1]
        radii = low + (high - low) / (1 + np.exp(wander))
        return 0.5 + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)

    def solve_case(self, rng: np.random.Generator, environment: Environment) -> Trajectory:
        """The distance is to the hole, and the stress is von Mises'."""
        from scipy.spatial import KDTree

        fem, elasticity = extra("skfem", "mesh"), extra("skfem.models.elasticity", "mesh")
        mesh = _around_a_hole(hole := self.draw_hole(rng), (1, 1), self.spacing, rng)
        basis, lame = fem.Basis(mesh, fem.ElementVector(fem.ElementTriP2())), (0.3 / (1 - 0.3**2), 0.5 / 1.3)
        top = basis.boundary(lambda x: x[1] == 1)
        load = fem.LinearForm(lambda v, w: environment["shear"] * v[0] + environment["traction"] * v[1]).assemble(top)
        clamped = basis.get_dofs(lambda x: x[1] == 0)
        stiffness = elasticity.linear_elasticity(*lame).assemble(basis)
        displacement = fem.solve(*fem.condense(stiffness, load, D=clamped))
        gradient, nodal = basis.interpolate(displacement).grad, basis.with_element(fem.ElementTriP1())
        stress = elasticity.linear_stress(*lame)((gradient + gradient.swapaxes(0, 1)) / 2)
        xx, yy, xy = (nodal.project(stress[index]) for index in ((0, 0), (1, 1), (0, 1)))
        outline = np.linspace(hole, np.roll(hole, -1, 0), 8, endpoint=False).reshape(-1, 2)
        fields = KDTree(outline).query(mesh.p.T)[0], np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)
        return Trajectory(np.stack(fields)[None], points=mesh.p.T)


class Cylinder(MeshEquation):
    """Incompressible flow past a cylinder in a channel, with a parabolic inflow. Each case has its own cylinder.

    Taylor-Hood elements and incremental pressure correction; convection is explicit, and time is of second order.
    """

    fields: ClassVar[tuple[str, ...]] = ("vx", "vy", "pressure")

    frames: PositiveInt
    frame_time: PositiveFloat
    spin_up: NonNegativeFloat
    substeps: PositiveInt
    spacing: PositiveFloat
    size: tuple[PositiveFloat, PositiveFloat]
    centre_x: Range
    centre_y: Range
    radius: Range
    peak_speed: Range
    viscosity: Range

    def draw_environment(self, rng: np.random.Generator, index: int) -> Environment:
        return {"viscosity": rng.uniform(*self.viscosity)}

    def solve_case(self, rng: np.random.Generator, environment: Environment) -> Trajectory:
        from scipy.sparse import csr_matrix, diags
        from scipy.sparse.linalg import splu

        ranges = self.centre_x, self.centre_y, self.radius, self.peak_speed
        x, y, radius, peak = (rng.uniform(*bounds) for bounds in ranges)
        angles = np.linspace(0, 2 * np.pi, 2 * math.ceil(2.5 * np.pi * radius / self.spacing), endpoint=False)
        hole = [x, y] + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
        fem, (length, height) = extra("skfem", "mesh"), self.size
        mesh = _around_a_hole(hole, self.size, self.spacing, rng)
        fine = fem.Basis(mesh, fem.ElementTriP2(), intorder=4)
        coarse, step = fine.with_element(fem.ElementTriP1()), self.frame_time / self.substeps

        def at_quadrature(basis: Any, axis: int | None = None) -> Any:
            shapes = np.array([(each[0] if axis is None else each[0].grad[axis]) for each in basis.basis])
            rows = np.broadcast_to(np.arange(shapes[0].size).reshape(shapes[0].shape), shapes.shape)
            columns = np.broadcast_to(basis.element_dofs[..., None], shapes.shape)
            return csr_matrix((shapes.ravel(), (rows.ravel(), columns.ravel())))

        weights, value = diags(fine.dx.ravel()), at_quadrature(fine)
        slopes = [at_quadrature(fine, axis) for axis in (0, 1)]
        test = (value.T @ weights).tocsr()
        mass, stiffness = test @ value, sum(slope.T @ weights @ slope for slope in slopes)
        divergence = [(at_quadrature(coarse).T @ weights @ slope).tocsr() for slope in slopes]
        laplacian: Any = sum((slope := at_quadrature(coarse, axis)).T @ weights @ slope for axis in (0, 1))
        fixed = fine.get_dofs(mesh.facets_satisfying(lambda at: at[0] < length - 1e-9, boundaries_only=True)).all()
        free, inner = np.setdiff1d(np.arange(fine.N), fixed), np.flatnonzero(mesh.p[0] < length - 1e-9)
        system = (1.5 / step * mass + environment["viscosity"] * stiffness).tocsr()
        momentum = splu(system[free][:, free].tocsc(), "MMD_AT_PLUS_A")
        poisson = splu(laplacian[inner][:, inner].tocsc(), "MMD_AT_PLUS_A")
        inflow: Float[np.ndarray, "dof 2"] = np.zeros((fine.N, 2))
        inflow[:, 0] = 4 * peak * fine.doflocs[1] * (height - fine.doflocs[1]) / height**2 * (fine.doflocs[0] == 0)
        lifting, first = system @ inflow, round(self.spin_up / step)
        now, before, frames = 0 * inflow, 0 * inflow, []
        pressure, change, older = np.zeros((3, coarse.N))
        for count in range(1, first + (self.frames - 1) * self.substeps + 2):
            predicted, ramp = 2 * now - before, min(1.0, count * step / 0.2)
            carried = value @ predicted
            convection = test @ sum(carried[:, [axis]] * (slopes[axis] @ predicted) for axis in (0, 1))
            push = np.stack([each.T @ (pressure + (4 * change - older) / 3) for each in divergence], 1)
            right_side = mass @ (2 * now - before / 2) / step - convection + push - ramp * lifting
            before, now = now, ramp * inflow
            now[free] = momentum.solve(right_side[free])
            older, change = change, np.zeros(coarse.N)
            change[inner] = poisson.solve(-1.5 / step * (divergence[0] @ now[:, 0] + divergence[1] @ now[:, 1])[inner])
            pressure = pressure + change
            if count > first and (count - first - 1) % self.substeps == 0:
                frames.append(np.vstack([now[: coarse.N].T, pressure]))
        return Trajectory(np.array(frames), points=mesh.p.T)
