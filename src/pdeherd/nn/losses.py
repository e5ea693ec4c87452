"""Distances between fields, for training and for scoring."""

from jaxtyping import Float
from torch import Tensor


def relative_l2(guess: Tensor, truth: Tensor, lead: int = 1, floor: float = 1e-300) -> Float[Tensor, "*lead"]:
    """|guess - truth| / |truth| over all but the first `lead` axes, in float64 so that any units will do."""
    error, size = (part.flatten(lead).double().norm(dim=-1) for part in (guess - truth, truth))
    return (error / size.clamp(min=floor)).float()


def root_mean_square(miss: Float[Tensor, "*lead_and_rest"], lead: int) -> Float[Tensor, "*lead"]:
    """Over all axes from `lead` on, with a gradient even at zero."""
    return (miss.flatten(lead).square().mean(-1) + 1e-12).sqrt()
