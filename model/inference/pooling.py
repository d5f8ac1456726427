"""Pooling: a record's vector is the normalised, weighted sum of its normalised field vectors."""

from typing import Any, TypeVar

import numpy as np

from feat2vec.model.arrays.types import Floats

Array = TypeVar("Array", bound=Any)


def rescale(vectors: Array, slack: Any = 0, weights: Any = None) -> tuple[Array, Array]:
    """Returns `weights * vectors / sqrt(length**2 + slack)`, and one over that square root.

    Serving (NumPy) and training (torch) both pool with this. A zero vector, which is a missing
    value, stays zero. With `slack` above zero, short vectors end up shorter than long ones.
    """
    inverse = _inverse_lengths(vectors, slack)
    return vectors * (inverse if weights is None else inverse * weights), inverse


def unit(vectors: Array) -> Array:
    """L2-normalised along the last axis. A zero vector stays zero."""
    return rescale(vectors)[0]


def pool(
    field_vectors: Floats, weights: Floats, slack: Floats, with_shares: bool = False
) -> tuple[Floats, Floats | None]:
    """Pools over the first axis, which has one entry for each field.

    `with_shares` also returns each field's contribution. The contributions sum to the result.
    """
    weighted, _ = rescale(field_vectors, slack, weights)
    vectors, inverse = rescale(np.add.reduce(weighted))
    return vectors, weighted * inverse if with_shares else None


def _inverse_lengths(vectors: Any, slack: Any) -> Any:
    if isinstance(vectors, np.ndarray):  # vecdot avoids a temporary array on the request path
        return (np.vecdot(vectors, vectors)[..., None] + (slack + 1e-20)) ** -0.5
    return (vectors.norm(dim=-1, keepdim=True).square() + (slack + 1e-20)).rsqrt()
