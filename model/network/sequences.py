"""Every user's interactions in order of time, and the queries that are asked about them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from feat2vec.model.arrays.bags import Bags, offsets_of, ranges
from feat2vec.model.arrays.types import AnyArray, Ints, Mask
from feat2vec.model.inference.events import Events, starts_of_runs
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.scan import NEW_BASKET, NEW_USER, SAME_BASKET
from feat2vec.model.schema import InteractionGroup


@dataclass(frozen=True)
class Sequences:
    events: Events
    """Consolidated. Users and items are row numbers in their tables."""
    rows: AnyArray
    """Each event's row in its interactions table."""
    users: int
    items: int

    @classmethod
    def of(cls, group: InteractionGroup, data: dict[str, Encoded]) -> "Sequences":
        parts, rows = [], []
        for position, name in enumerate(group.tables):
            own = data[name]
            known = own.resolved
            users, items = (own.refs[ref][known].astype(np.int32) for ref in own.table.roles)
            tables = np.full(len(known), position, np.int16)
            parts.append(Events(users, items, tables, own.times[known], own.weights[known]))
            rows.append(known.astype(np.int32))
        events, order = Events.joined(parts).consolidated()
        return cls(
            events, np.concatenate(rows)[order], len(data[group.users]), len(data[group.items])
        )

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: AnyArray) -> "Sequences":
        return Sequences(self.events.take(positions), self.rows[positions], self.users, self.items)

    @cached_property
    def offsets(self) -> Ints:
        """Where each user's events start."""
        return offsets_of(np.bincount(self.events.users, minlength=self.users))

    @cached_property
    def starts(self) -> AnyArray:
        """How each event follows the one before, in the codes of `scan.py`."""
        starts = np.full(len(self), SAME_BASKET, np.int8)
        starts[starts_of_runs(self.events.times)] = NEW_BASKET
        starts[starts_of_runs(self.events.users)] = NEW_USER
        return starts

    def baskets(self) -> tuple[Ints, Ints]:
        """Where each basket starts and stops."""
        bounds = np.append(np.flatnonzero(self.starts != SAME_BASKET), len(self))
        return bounds[:-1], bounds[1:]

    @cached_property
    def likes(self) -> Events:
        is_like = self.events.weights > 0
        return self.events if is_like.all() else self.events.take(is_like)

    @cached_property
    def counts(self) -> Ints:
        """How often each item was liked."""
        return np.bincount(self.likes.items, minlength=self.items)

    def matrix(self) -> sparse.csr_array:
        """Users by items, with a one wherever the user liked the item."""
        ones = np.ones(len(self.likes.users), np.float32)
        liked = sparse.csr_array(
            (ones, (self.likes.users, self.likes.items)), (self.users, self.items)
        )
        liked.data[:] = 1
        return liked

    def latest(self, users: Ints, limit: int) -> tuple[Ints, Ints]:
        """The positions of these users' latest events, user after user, and how many each has."""
        ends = self.offsets[users + 1]
        lengths = np.minimum(ends - self.offsets[users], limit)
        return ranges(ends - lengths, lengths), lengths


class Queries(NamedTuple):
    """Points in `history` at which to predict. Each sees its user's events up to its end."""

    history: Sequences
    users: Ints
    ends: Ints
    """Sorted positions in `history`: one past the last event that each query sees."""
    has_history: Mask
    is_open: Mask
    """Whether the query's targets belong to the same basket as the last events that it sees."""
    contexts: dict[str, dict[str, Bags]]
    """By interactions table and field, with an empty bag for a query of another table."""


def context_bags(
    group: InteractionGroup, data: dict[str, Encoded], events: Sequences
) -> dict[str, dict[str, Bags]]:
    """The context fields of these events, in the form of `Queries.contexts`."""
    found = {}
    for position, name in enumerate(group.tables):
        if data[name].bags:
            is_own = events.events.tables == position
            found[name] = {
                field: Bags(bags.rows, bags.weights, bags.offsets[offsets_of(is_own)])
                for field, bags in data[name].take(events.rows[is_own]).items()
            }
    return found
