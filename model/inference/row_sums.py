"""Compiled loops from a record's embedding rows to its fields' vectors, and on to its own.

Each record is summed on its own and in one order, so its vector does not depend on its batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.compiled import (
    IndexMatrix,
    Indices,
    Matrix,
    Vector,
    WritableTensor,
    inlined,
    precompiled,
)
from feat2vec.model.arrays.types import Floats
from feat2vec.model.fields.encoders import Encoder
from feat2vec.model.inference.hashing import add_row
from feat2vec.model.inference.pooling import EPSILON
from feat2vec.model.inference.token_sums import TokenField, TokenSums
from feat2vec.model.records import Record, Unknown


class BagField(NamedTuple):
    name: str
    position: int
    """Among all of the table's fields."""
    encoder: Encoder
    first_row: int


class RowSums:
    """Embeds those of a table's `count` fields that are weighted sums of rows."""

    def __init__(
        self, embeddings: Floats, count: int, tokens: Sequence[TokenField], bags: Sequence[BagField]
    ) -> None:
        self._embeddings = np.ascontiguousarray(embeddings)
        self._shape = count, embeddings.shape[1]
        self._tokens = TokenSums(self._embeddings, tokens) if tokens else None
        self._encoders = [(each.name, each.encoder.encode) for each in bags]
        self._layout = np.array([(each.position, each.first_row) for each in bags])

    def __call__(self, records: Sequence[Record], known_only: bool) -> tuple[Floats, list[Unknown]]:
        """The vectors, shaped (records, fields, dim), and what was unknown."""
        sums = np.zeros((len(records), *self._shape), np.float32)
        if self._encoders and records:
            self._add_bags(sums, records)
        if self._tokens and records:
            return sums, self._tokens.add(sums, records, known_only)
        return sums, [{} for _ in records]

    def _add_bags(self, sums: Floats, records: Sequence[Record]) -> None:
        rows: list[int] = []
        weights: list[float] = []
        ends = []
        for record in records:
            for name, encode in self._encoders:
                if (value := record.get(name)) is not None:
                    own_rows, own_weights = encode(value)
                    rows += own_rows
                    weights += own_weights
                ends.append(len(rows))
        bags = np.array(rows, np.int64), np.array(weights, np.float32), np.array(ends)
        _add_bags(sums, self._embeddings, self._layout, *bags)

    @staticmethod
    def pool(fields: Floats, weights: Floats, slack: Floats) -> Floats:
        """Each record's unit vector: the weighted sum of its fields, after `pooling.rescale`.
        Overwrites `fields` with their shares, which sum to that vector."""
        return _pool(fields, weights, slack)


@precompiled()
def _add_bags(
    sums: WritableTensor,
    embeddings: Matrix,
    layout: IndexMatrix,
    rows: Indices,
    weights: Vector,
    ends: Indices,
) -> None:
    """`layout` holds each field's position and first row. `ends` counts the rows up to each
    record's each field."""
    entry = 0
    for value in range(len(ends)):
        record, field = value // len(layout), value % len(layout)
        total = sums[record, layout[field, 0]]
        while entry < ends[value]:
            add_row(total, embeddings, layout[field, 1] + rows[entry], weights[entry])
            entry += 1


@inlined
def _rescale(vector: Floats, weight: np.float32, slack: np.float32) -> np.float32:
    squares = slack + np.float32(EPSILON)
    for column in range(len(vector)):
        squares += vector[column] * vector[column]
    factor: np.float32 = weight / np.sqrt(squares)
    for column in range(len(vector)):
        vector[column] *= factor
    return factor


@precompiled()
def _pool(fields: WritableTensor, weights: Vector, slack: Vector) -> Floats:
    records, count, dim = fields.shape
    vectors = np.zeros((records, dim), np.float32)
    for record in range(records):
        for field in range(count):
            _rescale(fields[record, field], weights[field], slack[field])
            add_row(vectors[record], fields[record], field, 1.0)
        factor = _rescale(vectors[record], np.float32(1), np.float32(0))
        for field in range(count):
            for column in range(dim):
                fields[record, field, column] *= factor
    return vectors
