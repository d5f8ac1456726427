"""From fields' vectors to a record's. The same lines run on NumPy arrays and torch tensors."""

from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)


def unit(vectors: Array, slack: float = 0) -> Array:
    """Scaled to length one along the last axis. A zero vector, a missing value, stays zero.
    With slack, short vectors stay shorter than one."""
    scaled: Array = vectors * (((vectors * vectors).sum(-1) + (slack + 1e-20)) ** -0.5)[..., None]
    return scaled


def parts(field_vectors: Array, weights: Array, slack: float) -> Array:
    """What each field adds to the record, shaped (fields, records, dim) like the input.
    The record's vector is the unit vector of their sum."""
    weighted: Array = unit(field_vectors, slack) * weights[:, None, None]
    return weighted
