"""Encoders turn a parsed value into weighted embedding rows, in training and in serving."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from feat2vec.model.arrays.bags import Bag, Bags
from feat2vec.model.arrays.types import AnyArray, Floats
from feat2vec.model.errors import BadInput

EMPTY: Bag = ((), ())
MAX_BINS = 32

Split = Callable[[Any], Sequence[str]]


class Encoder:
    """Turns a parsed value into a bag: rows of the field's embedding table, and their weights.

    To add one, subclass this, set `size`, implement `encode`, and return it from a field type's
    `Field.encoder`. Build it only from the JSON state that `Field.fit` or `Field.vocabulary`
    returned, because that state is all that the model folder stores.
    """

    size: int
    """The number of rows in the embedding table."""
    entities: Sequence[str] = ()
    """The names of the values that a query with `target = "table.field"` can return."""
    options: Mapping[str, int] = {}
    """Keyword arguments for the extractor's constructor."""

    def encode(self, value: Any) -> Bag:
        raise NotImplementedError

    def encode_all(self, values: Sequence[Any]) -> list[Bag]:
        return [EMPTY if value is None else self.encode(value) for value in values]

    def bags(self, values: Iterable[Any]) -> Bags:
        return Bags.of(EMPTY if value is None else self.encode(value) for value in values)

    def entity_bags(self) -> list[Bag]:
        return [((row,), (1.0,)) for row in range(len(self.entities))]


class Vocabulary(Encoder):
    """One row for each known token, weighted by IDF if the state holds `weights`."""

    def __init__(self, state: dict[str, Any], split: Split, has_bigrams: bool = False) -> None:
        """`split` tokenises a value."""
        self.entities = state["tokens"]
        self.size = len(self.entities)
        self.idf: list[float] | None = state.get("weights")
        self.split, self._has_bigrams = split, has_bigrams
        self.options = state.get("options", {})

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(self.entities, range(self.size)))

    def encode(self, value: Any) -> Bag:
        """The known tokens, unweighted, as torch extractors read them."""
        rows = [row for row in map(self.rows.get, self.split(value)) if row is not None]
        return rows, [1.0] * len(rows)

    def bags(self, values: Iterable[Any]) -> Bags:
        return self._weighted(super().bags(values))

    def renumber(self, tokens: Sequence[str], parts: Iterable[Bags]) -> Iterator[Bags]:
        """Like `bags`, for values that are already tokenised into indices of `tokens`."""
        rows = np.fromiter(map(self.rows.get, tokens, repeat(-1)), np.int32, len(tokens))
        for part in parts:
            known = Bags(rows[part.rows], part.weights, part.offsets)
            yield self._weighted(known.keep(known.rows >= 0))

    @cached_property
    def _idf_array(self) -> AnyArray:
        return np.array(self.idf)

    def _weighted(self, bags: Bags) -> Bags:
        if not self.idf:
            return bags
        weights, bag_indices = self._idf_array[bags.rows], bags.bag_indices
        weights /= np.sqrt(np.bincount(bag_indices, weights**2))[bag_indices]
        return Bags(bags.rows, weights.astype(np.float32), bags.offsets)

    def is_reported(self, token: str) -> bool:
        """Whether a client is told that this token is unknown. Most bigrams are."""
        return not (self._has_bigrams and " " in token)


class Bins(Encoder):
    """Interpolates between the two nearest quantiles, so that close values get close vectors."""

    def __init__(
        self,
        state: dict[str, Any],
        position: Callable[[Any], float],
        name: Callable[[float], str],
    ) -> None:
        self.knots: list[float] = state["knots"]
        self._named: list[float] = state["entities"]
        self._position = position
        self.size = len(self.knots)
        self.entities = [name(number) for number in self._named]

    @staticmethod
    def fit(numbers: Sequence[float]) -> dict[str, Any]:
        bins = min(4 + math.isqrt(len(numbers)) // 2, MAX_BINS)
        return {"knots": quantile_points(numbers, bins), "entities": quantile_points(numbers, 256)}

    def encode(self, value: Any) -> Bag:
        return self._blend(self._position(value))

    def entity_bags(self) -> list[Bag]:
        return list(map(self._blend, self._named))

    def smoothing(self, width: float) -> Floats:
        """A square matrix whose unit rows spread each bin over those within about `width` of it,
        as a share of all bins."""
        steps = np.linspace(0, 1, self.size, dtype=np.float32)
        kernel = np.exp(-(((steps[:, None] - steps) / width) ** 2))
        return np.asarray(kernel / np.linalg.norm(kernel, axis=1, keepdims=True))

    def _blend(self, number: float) -> Bag:
        knots = self.knots
        if not knots:
            return EMPTY
        below = bisect_right(knots, number) - 1
        if below < 0 or below == len(knots) - 1 or knots[below] == number:
            return (max(below, 0),), (1.0,)
        fraction = (number - knots[below]) / (knots[below + 1] - knots[below])
        return (below, below + 1), (1 - fraction, fraction)


class Components(Encoder):
    """Dense input: row i is weighted by the value's i-th number, shifted and scaled."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._shift, self._scale = np.array(state["shift"]), np.array(state["scale"])
        self.size = len(self._shift)
        self._points: list[float] = state.get("entities", [])
        self.entities = [number_text(point) for point in self._points]

    @staticmethod
    def centred(vectors: Sequence[Any]) -> dict[str, Any]:
        if not len(vectors):
            return {"shift": [], "scale": 1.0}
        matrix = np.asarray(vectors, np.float64)
        spread = math.sqrt(matrix.var(axis=0).sum())
        # With zero variance, centring would turn every value into zeros.
        shift = matrix.mean(axis=0) * (spread > 0)
        return {"shift": shift.tolist(), "scale": 1 / (spread or 1)}

    def encode(self, value: Any) -> Bag:
        if not self.size:
            return EMPTY
        numbers = np.atleast_1d(value)
        if len(numbers) != self.size:
            raise BadInput(f"expected {self.size} numbers, got {len(numbers)}")
        return range(self.size), np.clip((numbers - self._shift) * self._scale, -1e4, 1e4).tolist()

    def entity_bags(self) -> list[Bag]:
        return self.encode_all(self._points)


def quantile_points(numbers: Sequence[float], max_points: int) -> list[float]:
    """All distinct values if they are few, else values that occur, at even quantiles."""
    distinct = np.unique(np.asarray(numbers, np.float64))
    if len(distinct) > max_points:
        chosen = np.quantile(numbers, np.linspace(0, 1, max_points), method="nearest")
        distinct = np.unique(np.asarray(chosen, np.float64))
    return [float(number) for number in distinct]


def number_text(number: float) -> str:
    return str(int(number)) if number == int(number) and abs(number) < 1e16 else repr(number)
