"""A dataset in the form that objectives read: bags for fields, row numbers for refs."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from scipy import sparse

from feat2vec.model.backbones import Backbone
from feat2vec.model.bags import Bags, Floats, Ints
from feat2vec.model.records import Rows
from feat2vec.model.schema import Schema, Table
from feat2vec.model.table_model import Encoding

Dataset = Mapping[str, Rows]
Backbones = Mapping[str, dict[str, Backbone]]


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

    @property
    def has_history(self) -> bool:
        """Whether any interaction names one of these records."""
        return self.table.id in self.bags and len(self.bags[str(self.table.id)].rows) > 0

    @property
    def weights(self) -> Floats:
        if self.table.weight is None:
            return np.ones(len(self), np.float32)
        return np.nan_to_num(np.array(self.rows.columns[self.table.weight], np.float32), nan=1)

    @property
    def resolved(self) -> Ints:
        """The rows whose refs all name a record."""
        is_known = np.ones(len(self), bool)
        for rows in self.refs.values():
            is_known &= rows >= 0
        return np.flatnonzero(is_known)

    def choices(self, actors: int, items: int) -> Bags:
        """For each actor, the items that it chose. Weights are relative to the typical one and
        grow slowly, so that neither their unit nor one obsessive user matters."""
        rows = self.resolved[self.weights[self.resolved] > 0]
        who, what = (self.refs[ref][rows] for ref in self.table.roles)
        summed = sparse.csr_array((self.weights[rows], (who, what)), (actors, items))
        weights = np.log2(1 + summed.data / np.median(summed.data)) if len(rows) else summed.data
        return Bags(summed.indices.astype(np.int32), weights, summed.indptr.astype(np.int64))


def row_numbers(keys: list[str], named: list[Any]) -> Ints:
    rows = dict(zip(keys, range(len(keys))))
    return np.fromiter(map(rows.get, named, repeat(-1)), np.int64, len(named))


def fit_encodings(schema: Schema, dataset: Dataset, backbones: Backbones) -> dict[str, Encoding]:
    warm: dict[str, set[str]] = {name: set() for name in schema.linked}
    for name, table in schema.tables.items():
        rows = dataset[name]
        usable = Encoded(table, rows, {}, _refs(table, rows, dataset))
        taught = usable.resolved[usable.weights[usable.resolved] > 0]
        for ref, target in table.refs.items():
            keys = dataset[target].keys
            warm[target].update(keys[row] for row in np.unique(usable.refs[ref][taught]).tolist())
    encodings = {}
    for name, table in schema.tables.items():
        states = {}
        for key, field in table.embedded.items():
            values = [value for value in dataset[name].columns[key] if value is not None]
            backbone = backbones[name].get(key)
            states[key] = field.fit(backbone.features(values, True) if backbone else values)
        if name in warm:
            states[str(table.id)] = {"tokens": sorted(warm[name])}
        encodings[name] = Encoding(table, states, backbones[name])
    return encodings


def encode(encodings: Mapping[str, Encoding], dataset: Dataset) -> dict[str, Encoded]:
    return {name: encode_table(encodings[name], rows, dataset) for name, rows in dataset.items()}


def encode_table(encoding: Encoding, rows: Rows, referenced: Dataset) -> Encoded:
    table = encoding.table
    bags = {
        name: encoding.bags(name, rows.keys if name == table.id else rows.columns[name])
        for name in encoding.fields
    }
    return Encoded(table, rows, bags, _refs(table, rows, referenced))


def _refs(table: Table, rows: Rows, dataset: Dataset) -> dict[str, Ints]:
    return {
        ref: row_numbers(dataset[target].keys, rows.columns[ref])
        for ref, target in table.refs.items()
    }
