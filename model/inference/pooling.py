"""From fields' vectors to a record's. It runs on NumPy arrays and torch tensors."""

from typing import Any, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)


def unit(vectors: Array, slack: float = 0) -> Array:
    """Scaled to length one along the last axis. A zero vector, a missing value, stays zero.
    With slack, short vectors stay shorter than one."""
    scaled: Array = vectors * inverse_lengths(vectors, slack)
    return scaled


def parts(field_vectors: Array, weights: Array, slack: float) -> Array:
    """What each field adds to the record, shaped (fields, records, dim) like the input.
    The record's vector is the unit vector of their sum."""
    weighted: Array = field_vectors * (
        inverse_lengths(field_vectors, slack) * weights[:, None, None]
    )
    return weighted


def inverse_lengths(vectors: Any, slack: float) -> Any:
    if isinstance(vectors, np.ndarray):  # one call and no copy, where a request counts microseconds
        return (np.vecdot(vectors, vectors)[..., None] + (slack + 1e-20)) ** -0.5
    return (vectors.norm(dim=-1, keepdim=True).square() + (slack + 1e-20)).rsqrt()
