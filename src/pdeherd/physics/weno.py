"""A WENO5 time step for u_t + (u^2 / 2)_x = forcing on a periodic 1D grid."""

import torch
from jaxtyping import Float
from torch import Tensor


def _flux(u: Float[Tensor, "trajectory points"]) -> Float[Tensor, "trajectory points+1"]:
    """Godunov's flux between WENO5 states, at every cell face.

    Written in differences of u, which lets the left and right states share their smoothness indicators.
    """
    padded = torch.cat([u[:, -3:], u, u[:, :3]], -1)
    slope = padded.diff()
    a, b, c, d = slope[:, :-3], slope[:, 1:-2], slope[:, 2:-1], slope[:, 3:]
    bend = slope.diff().square_().mul_(13 / 3).add_(4e-6)

    def weight(curvature: Tensor, gradient: Tensor) -> Tensor:
        return torch.addcmul(curvature, gradient, gradient).square_().reciprocal_()

    behind = weight(bend[:, :-2], a.sub(b, alpha=3))
    middle = weight(bend[:, 1:-1], b + c).mul_(6)
    ahead = weight(bend[:, 2:], d.sub(c, alpha=3))

    def towards_face(upwind: Tensor, downwind: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        total = b.sub(a, alpha=0.4).mul_(upwind).mul_(5 / 6)
        total.addcmul_(middle, b.add(c, alpha=2), value=1 / 6).addcmul_(downwind, d.sub(c, alpha=4), value=-0.5)
        return total.div_(upwind.add(downwind, alpha=3).add_(middle))

    centre = padded[:, 2:-2]
    left = (centre + towards_face(behind, ahead, a, b, c, d))[:, :-1]
    right = (centre - towards_face(ahead, behind, d, c, b, a))[:, 1:]
    return torch.maximum(left, -right).clamp_(min=0).square_().mul_(0.5)


def burgers_step(
    u: Float[Tensor, "trajectory points"], forcing: Float[Tensor, "trajectory 3 points"], step: float, spacing: float
) -> Float[Tensor, "trajectory points"]:
    """Third-order strong-stability-preserving Runge-Kutta. `forcing` is given at the start, end and middle."""
    state = u
    for stage, blend in enumerate((1, 1 / 4, 2 / 3)):
        euler = state.add(forcing[:, stage], alpha=step).sub_(_flux(state).diff(), alpha=step / spacing)
        state = u.lerp(euler, blend)
    return state
