"""Compiles boosts to what they add to the score of each row of a segment."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints
from feat2vec.model.errors import BadInput, Feat2VecError, show
from feat2vec.query import Boost
from feat2vec.service.index.filters import Filter, Filters, check_comparable
from feat2vec.service.index.segment import Segment

POPULARITY = "$popularity"


class Term(NamedTuple):
    """One boost: `factor` times a number for each row."""

    cache_key: bytes
    values: Callable[[Segment], AnyArray]
    factor: float = 1


class Bonus:
    """The sum of some terms for each row of one segment."""

    def __init__(self, cache_key: bytes, values: Floats) -> None:
        self._cache_key, self.values = cache_key, values

    @classmethod
    def of(cls, segment: Segment, terms: Sequence[Term]) -> "Bonus":
        cache_key = b"bonus\0%a" % [(term.cache_key, term.factor) for term in terms]

        def add_up() -> Bonus:
            values = np.zeros(len(segment), np.float32)
            for term in terms:
                values += np.float32(term.factor) * term.values(segment)
            return cls(cache_key, values)

        return segment.cache.get(cache_key, add_up, lambda _: 12 * len(segment))

    @cached_property
    def order(self) -> Ints:
        """Highest first, and ties by row."""
        return np.argsort(-self.values, kind="stable")

    @cached_property
    def levels(self) -> list[float]:
        """Rising values that all rows reach, then half of them, a quarter, and so on to one."""
        ranks = len(self.values) >> np.arange(len(self.values).bit_length())
        return sorted(set(np.sort(self.values)[-ranks].tolist()))

    def above(self, level: float) -> Filter:
        return Filter(b"%b>%a" % (self._cache_key, level), lambda _: self.values > level)


def compile_boosts(
    boosts: Sequence[Boost], filters: Filters, base: Segment, counts_keys: Sequence[str]
) -> list[Term]:
    """Values are ranked among those of `base`. `counts_keys` name its arrays of popularity."""
    terms = []
    for position, boost in enumerate(boosts):
        try:
            if boost.field is None:
                term = _matches(filters.compile(boost.filter or {}))
            elif boost.field == POPULARITY and POPULARITY not in filters.table.stored:
                term = popularity_ranks(base, counts_keys)
            else:
                term = _field_ranks(filters, base, boost.field)
        except Feat2VecError as error:
            raise error.at(f"boost {position}", error.field or "boost") from None
        terms.append(term._replace(factor=boost.add))
    return terms


def popularity_ranks(base: Segment, counts_keys: Sequence[str]) -> Term:
    if not counts_keys:
        raise BadInput(f"{POPULARITY} needs interactions that lead to this table")

    def column(segment: Segment) -> tuple[AnyArray, Ints]:
        counts = np.sum([segment.arrays[key] for key in counts_keys], axis=0)
        return counts, np.arange(len(segment))

    ranks = _ranks(b"%a" % list(counts_keys), base, column)
    # An item that nobody chose gains nothing, however many share that last place.
    return Term(ranks.cache_key, lambda segment: ranks.values(segment) * (column(segment)[0] > 0))


def _matches(where: Filter) -> Term:
    return Term(where.cache_key, lambda s: s.select(where.cache_key, where.predicate).mask)


def _field_ranks(filters: Filters, base: Segment, name: str) -> Term:
    if not (field := check_comparable(filters.table, name)).ordered:
        raise BadInput(
            f"{show(name)} is a {field.type}, not a number or a date: use a filter", name
        )
    return _ranks(b"%a" % name, base, lambda segment: segment.column(name))


def _ranks(name: bytes, base: Segment, column: Callable[[Segment], tuple[AnyArray, Ints]]) -> Term:
    """From 0 for the lowest value to 1 for the highest. Equal values share their mean rank."""

    def ranks(segment: Segment) -> Floats:
        ordered = base.cache.array(b"sorted\0" + name, lambda: np.sort(column(base)[0]))
        (values, rows), found = column(segment), np.zeros(len(segment), np.float32)
        places = (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - 1) / 2
        found[rows] = (places / max(len(ordered) - 1, 1)).clip(0, 1)
        return found

    cache_key = b"ranks\0" + name
    return Term(cache_key, lambda segment: segment.cache.array(cache_key, lambda: ranks(segment)))
