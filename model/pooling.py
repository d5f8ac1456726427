"""From fields' vectors to a record's. The same lines run on NumPy arrays and torch tensors."""

from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)


def unit(vectors: Array) -> Array:
    """Scaled to length one along the last axis. A zero vector, a missing value, stays zero."""
    scaled: Array = vectors * (((vectors * vectors).sum(-1) + 1e-20) ** -0.5)[..., None]
    return scaled


def parts(field_vectors: Array, weights: Array) -> Array:
    """What each field adds to the record, shaped (fields, records, dim) like the input."""
    weighted: Array = unit(field_vectors) * weights[:, None, None]
    return weighted


def pool(field_vectors: Array, weights: Array) -> Array:
    pooled: Array = unit(parts(field_vectors, weights).sum(0))
    return pooled
