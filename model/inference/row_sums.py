"""Compiled loops from a record's embedding rows to its fields' vectors, and on to its own.

Each record is summed on its own and in one order, so its vector does not depend on its batch.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from feat2vec.model.arrays.compiled import (
    CodePoints,
    IndexMatrix,
    Indices,
    Matrix,
    Vector,
    WritableTensor,
    inlined,
    precompiled,
    prefetch_row,
)
from feat2vec.model.arrays.types import Floats
from feat2vec.model.fields.encoders import Encoder, Vocabulary
from feat2vec.model.inference.hashing import add_row, add_spelling, code_points
from feat2vec.model.inference.lookup import UNKNOWN, Found
from feat2vec.model.inference.pooling import EPSILON

# Where a field's weights come from.
_GIVEN, _ONES, _IDF = range(3)
_NO_WEIGHTS, _NO_SPELLINGS = np.zeros(0, np.float32), code_points([])


class RowSums:
    """Sums what a `Lookup` with the same `encoders` found. `names` are all of the table's fields,
    and `starts` says where each one's rows begin in `embeddings`."""

    def __init__(
        self,
        embeddings: Floats,
        names: Sequence[str],
        encoders: Mapping[str, Encoder],
        starts: Mapping[str, int],
        unknown_scales: Mapping[str, float],
    ) -> None:
        self._embeddings = np.ascontiguousarray(embeddings)
        self._shape = len(names), embeddings.shape[1]
        self._row_weights = np.ones(len(embeddings), np.float32)
        self._layout = np.zeros((len(encoders), 3), np.int32)
        self._unknown = np.zeros((len(encoders), 2), np.float32)
        for at, (name, encoder) in enumerate(encoders.items()):
            start, kind, highest = starts.get(name, 0), _GIVEN, 1.0
            if isinstance(encoder, Vocabulary):
                kind = _ONES if encoder.idf is None else _IDF
                if encoder.idf:
                    self._row_weights[start : start + encoder.size] = encoder.idf
                    highest = max(encoder.idf)
            self._layout[at] = names.index(name), start, kind
            self._unknown[at] = highest, unknown_scales.get(name, 0)

    def __call__(self, found: Found, records: int) -> Floats:
        """Shaped (records, fields, dim)."""
        sums = np.zeros((records, *self._shape), np.float32)
        _add_rows(
            sums,
            self._embeddings,
            self._row_weights,
            self._layout,
            self._unknown,
            np.array(found.rows, np.int64),
            np.array(found.ends, np.int64),
            np.array(found.weights, np.float32) if found.weights else _NO_WEIGHTS,
            code_points(found.spellings) if found.spellings else _NO_SPELLINGS,
        )
        return sums

    @staticmethod
    def pool(fields: Floats, weights: Floats, slack: Floats) -> Floats:
        """Each record's unit vector: the weighted sum of its fields, after `pooling.rescale`.
        Overwrites `fields` with their shares, which sum to that vector."""
        return _pool(fields, weights, slack)


@precompiled()
def _add_rows(
    sums: WritableTensor,
    embeddings: Matrix,
    row_weights: Vector,
    layout: IndexMatrix,
    unknown: Matrix,
    rows: Indices,
    ends: Indices,
    weights: Vector,
    spellings: CodePoints,
) -> None:
    """For each looked-up field, `layout` holds its position, its first row and its kind of weights.
    `unknown` holds the weight of an unknown token, and the length of that token's vector."""
    fields, entry, given, letter = len(layout), 0, 0, 0
    for record in range(len(sums)):
        ahead = entry
        for field in range(fields):
            while ahead < ends[record * fields + field]:
                prefetch_row(embeddings, layout[field, 1] + rows[ahead])
                ahead += 1
        for field in range(fields):
            position, first_row, kind = layout[field, 0], layout[field, 1], layout[field, 2]
            total, squares = sums[record, position], 0.0
            while entry < ends[record * fields + field]:
                if rows[entry] == UNKNOWN:
                    weight = unknown[field, 0]
                    scaled = float(weight * unknown[field, 1])
                    letter = add_spelling(total, embeddings, spellings, letter, scaled)
                else:
                    row = first_row + rows[entry]
                    weight = weights[given] if kind == _GIVEN else row_weights[row]
                    given += kind == _GIVEN
                    add_row(total, embeddings, row, weight)
                squares += weight * weight
                entry += 1
            if kind == _IDF and squares:
                factor = np.float32(1 / np.sqrt(squares))
                for column in range(len(total)):
                    total[column] *= factor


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
