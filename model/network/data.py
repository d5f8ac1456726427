"""A dataset in the form that objectives read: bags for fields, row numbers for refs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray, Floats, Ints, Mask
from feat2vec.model.inference.events import event_times, event_weights
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.schema import Table

Masks = Mapping[str, Mask]
"""For each table, a boolean mask that selects rows."""


@dataclass(frozen=True)
class Encoded:
    table: Table
    rows: Rows
    bags: dict[str, Bags]
    refs: dict[str, Ints]
    """For each ref, the row that it names in its table, or -1."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Ints) -> dict[str, Bags]:
        return {name: bags.take(positions) for name, bags in self.bags.items()}

    @cached_property
    def weights(self) -> Floats:
        if self.table.weight is None:
            return np.ones(len(self), np.float32)
        return event_weights(self.rows.columns[self.table.weight])

    @property
    def times(self) -> AnyArray:
        return event_times(self.table, self.rows.columns.get(str(self.table.time), self.rows.keys))

    @property
    def resolved(self) -> Ints:
        """The rows whose refs all name a record."""
        is_known = np.ones(len(self), bool)
        for rows in self.refs.values():
            is_known &= rows >= 0
        return np.flatnonzero(is_known)

    @property
    def positive_rows(self) -> Ints:
        """The resolved rows whose weight is above zero."""
        return (rows := self.resolved)[self.weights[rows] > 0]


def row_numbers(keys: Iterable[str], named: Sequence[Any]) -> Ints:
    rows = {key: row for row, key in enumerate(keys)}
    return np.fromiter(map(rows.get, named, repeat(-1)), np.int64, len(named))


def refs_of(table: Table, rows: Rows, keys: Mapping[str, Iterable[str]]) -> dict[str, Ints]:
    return {ref: row_numbers(keys[target], rows.columns[ref]) for ref, target in table.refs.items()}


def keys_in(dataset: Dataset) -> dict[str, Iterable[str]]:
    return {name: rows.keys for name, rows in dataset.items()}


def encode_table(encoding: Encoding, rows: Rows, keys: Mapping[str, Iterable[str]]) -> Encoded:
    """Encodes rows. `keys` holds the ids of each table that they refer to."""
    table = encoding.table
    bags = {
        name: encoding.bags(name, rows.keys if name == table.id else rows.columns[name])
        for name in encoding.fields
    }
    return Encoded(table, rows, bags, refs_of(table, rows, keys))
