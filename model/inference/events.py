"""Interactions as arrays, in the form that both training and serving read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.types import AnyArray, Floats, Mask
from feat2vec.model.schema import Table


class Events(NamedTuple):
    """Parallel arrays. Users and items are any integers: row numbers, or hashes of ids."""

    users: AnyArray
    items: AnyArray
    tables: AnyArray
    """Positions in `Recommender.tables`."""
    times: AnyArray
    weights: Floats
    """As written: below zero is a dislike."""

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts)))

    def take(self, positions: AnyArray | slice) -> "Events":
        return Events(*(column[positions] for column in self))

    def consolidated(self) -> tuple["Events", AnyArray]:
        """Sorted by user and time, and each event's position before.

        Rows that differ only in weight add up. Weight zero is dropped, and so is every like of an
        item that the user has also disliked.
        """
        order = np.flatnonzero(self.weights)
        keys = (self.times, self.tables, self.items, self.users)
        order = order[np.lexsort([key[order] for key in keys])]
        if (is_dislike := self.weights[order] < 0).any():
            pairs = np.cumsum(starts_of_runs(self.users[order], self.items[order])) - 1
            order = order[is_dislike | (np.bincount(pairs, is_dislike) == 0)[pairs]]
        first = np.flatnonzero(starts_of_runs(*(key[order] for key in keys)))
        weights, order = np.add.reduceat(self.weights[order], first), order[first]
        by_time = np.lexsort((self.times[order], self.users[order]))
        return self.take(order[by_time])._replace(weights=weights[by_time]), order[by_time]


def starts_of_runs(*columns: AnyArray) -> Mask:
    """Where any of these equally long arrays differs from the element before."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def event_times(table: Table, values: Sequence[object]) -> AnyArray:
    """A table's parsed `time` values as numbers: seconds, or a counter. A missing one is the
    newest. In a table without a `time`, all rows are one basket that precedes any other."""
    if table.time is None:
        return np.full(len(values), -np.inf)
    field = table.stored[table.time]
    chunks = (field.positions(chunk) for chunk in chunked(values, 1 << 16))
    times = np.concatenate([np.zeros(0), *chunks])
    return np.where(np.isnan(times), np.inf, times)


def event_weights(values: Sequence[object]) -> Floats:
    return np.fromiter((1 if weight is None else weight for weight in values), np.float32)
