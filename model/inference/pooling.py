"""Normalises vectors, on NumPy arrays and torch tensors alike."""

from typing import Any, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)

EPSILON = 1e-20


def rescale(vectors: Array, slack: Any = 0, weights: Any = None) -> tuple[Array, Array]:
    """Returns `weights * vectors / sqrt(length**2 + slack)`, and one over that square root.

    A zero vector, which is a missing value, stays zero. With `slack` above zero, short vectors end
    up shorter than long ones.
    """
    inverse = _inverse_lengths(vectors, slack)
    return vectors * (inverse if weights is None else inverse * weights), inverse


def unit(vectors: Array) -> Array:
    """L2-normalised along the last axis. A zero vector stays zero."""
    return rescale(vectors)[0]


def _inverse_lengths(vectors: Any, slack: Any) -> Any:
    if isinstance(vectors, np.ndarray):  # vecdot avoids a temporary array on the request path
        return (np.vecdot(vectors, vectors)[..., None] + (slack + EPSILON)) ** -0.5
    return (vectors.norm(dim=-1, keepdim=True).square() + (slack + EPSILON)).rsqrt()
