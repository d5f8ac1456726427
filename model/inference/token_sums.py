"""Looks up tokens and sums their embedding rows, in compiled loops.

One hash table holds all of a model's fields. Unlike a dict's, its cache misses can overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.compiled import (
    CodePoints,
    Count,
    IndexMatrix,
    Indices,
    Matrix,
    Vector,
    WritableTensor,
    inlined,
    precompiled,
    prefetch,
    prefetch_row,
)
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.fields import Field
from feat2vec.model.fields.encoders import Vocabulary
from feat2vec.model.fields.spelling import NO_SPELLING
from feat2vec.model.inference.hashing import add_row, add_spelling, code_points, end_of, hash_of
from feat2vec.model.records import Record, Unknown

MAX_UNKNOWN_TOKENS = 64
"""Unknown tokens past this many in one value are skipped, which bounds a request's work."""
MIN_PART = 4
"""The fewest letters of a known word that count as part of an unknown compound."""
MAX_COMPOUND = 64

_MISSING, _SPACE = -1, ord(" ")
# The columns of the arrays that describe the fields.
_POSITION, _HAS_ROWS, _HAS_IDF = range(3)
_UNKNOWN_WEIGHT, _UNKNOWN_LENGTH = range(2)


class TokenField(NamedTuple):
    name: str
    position: int
    """Among all of the table's fields."""
    field: Field
    vocabulary: Vocabulary
    first_row: int | None
    """In the embeddings. None if a torch extractor reads the known tokens."""
    unknown_length: float
    """Of an unknown token's vector. Zero drops such tokens."""


class TokenSums:
    def __init__(self, embeddings: Floats, fields: Sequence[TokenField]) -> None:
        self._fields, self._embeddings = fields, embeddings
        self._splitters = [(each.name, each.vocabulary.split) for each in fields]
        row_weights = np.ones(len(embeddings), np.float32)
        layout = np.zeros((len(fields), 3), np.int64)
        unknown = np.zeros((len(fields), 2), np.float32)
        tokens: list[str] = []
        for at, (_, position, _, vocabulary, first_row, unknown_length) in enumerate(fields):
            # No value can hold a NUL, so a token of a corpus that does is never looked for.
            tokens += ["" if "\0" in token else token for token in vocabulary.entities]
            if vocabulary.idf:
                row_weights[first_row:][: vocabulary.size] = vocabulary.idf
            layout[at] = position, first_row is not None, vocabulary.idf is not None
            unknown[at] = max(vocabulary.idf or [1.0]), unknown_length
        spans = np.array([(f.first_row or 0, f.vocabulary.size) for f in fields], np.int64)
        table = _hash_table(code_points(tokens), spans, 1 << (3 * len(tokens) // 2).bit_length())
        self._model = embeddings, row_weights, table, layout, unknown

    def add(self, sums: Floats, records: Sequence[Record], known_only: bool) -> list[Unknown]:
        """Adds to `sums`, which is shaped (records, fields, dim). Returns what was unknown."""
        tokens: list[str] = []
        ends = []
        for record in records:
            for name, split in self._splitters:
                if (value := record.get(name)) is not None:
                    tokens += split(value)
                ends.append(len(tokens))
        text, limit = code_points(tokens), 0 if known_only else MAX_UNKNOWN_TOKENS
        missed, weights = _add_known(sums, *self._model, text, np.array(ends), limit)
        unknown: list[Unknown] = [{} for _ in records]
        if len(missed):
            spellings = []
            for (at, record_at, field_at, _), weight in zip(missed.tolist(), weights.tolist()):
                token, own = tokens[at], self._fields[field_at]
                spellings.append(own.field.spelling(token) if weight else NO_SPELLING)
                if own.vocabulary.is_reported(token):
                    unknown[record_at].setdefault(own.name, []).append(token)
            _add_unknown(sums, self._embeddings, missed, weights, code_points(spellings))
        return unknown


@inlined
def _key(text: CodePoints, start: int, end: int, field: int) -> int:
    """Never zero, which marks a free slot."""
    return (hash_of(text, start, end) ^ field * 0x1E3779B97F4A7C15) | 1 << 62


@inlined
def _slot(table: Ints, key: int) -> int:
    """The one with this key, or else the free one where it belongs."""
    slot = key & (len(table) - 1)
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inlined
def _row(table: Ints, key: int) -> int:
    slot = _slot(table, key)
    return table[slot, 1] if table[slot, 0] else _MISSING


@precompiled(nogil=True)
def _hash_table(text: CodePoints, spans: IndexMatrix, slots: Count) -> Ints:
    """Keys and rows. `spans` holds each field's first row and number of tokens."""
    table, start = np.zeros((slots, 2), np.int64), 0
    for field in range(len(spans)):
        for row in range(spans[field, 0], spans[field, 0] + spans[field, 1]):
            end = end_of(text, start)
            key = _key(text, start, end, field)
            slot = _slot(table, key)
            table[slot, 0], table[slot, 1], start = key, row, end + 1
    return table


@inlined
def _known_part(table: Ints, text: CodePoints, start: int, end: int, field: int, side: int) -> int:
    """The row of the longest known word that ends (side 0) or begins (1) a word: `damenfahrrad`."""
    for at in range(start, end):
        if text[at] == _SPACE or at - start >= MAX_COMPOUND:
            return _MISSING
    for length in range(end - start - 1, MIN_PART - 1, -1):
        first = start if side else end - length
        row = _row(table, _key(text, first, first + length, field))
        if row != _MISSING:
            return row
    return _MISSING


@inlined
def _look_up(table: Ints, text: CodePoints, ends: Ints, fields: int) -> tuple[Ints, Ints]:
    """Each token's row, and where each starts in `text`."""
    count = ends[-1] if len(ends) else 0
    rows, starts, value = np.empty(count, np.int64), np.zeros(count + 1, np.int64), 0
    for token in range(count):
        while ends[value] <= token:
            value += 1
        starts[token + 1] = end_of(text, starts[token]) + 1
        rows[token] = _key(text, starts[token], starts[token + 1] - 1, value % fields)
        prefetch(table, 2 * (rows[token] & (len(table) - 1)))
    for token in range(count):
        rows[token] = _row(table, rows[token])
    return rows, starts


@precompiled()
def _add_known(
    sums: WritableTensor,
    embeddings: Matrix,
    row_weights: Vector,
    table: IndexMatrix,
    layout: IndexMatrix,
    unknown: Matrix,
    text: CodePoints,
    ends: Indices,
    max_unknown: Count,
) -> tuple[Ints, Floats]:
    """`ends` counts the tokens up to each record's each field. For each unknown token, returns its
    number, record, field and position, and the weight that its spelling is to get."""
    fields = len(layout)
    rows, starts = _look_up(table, text, ends, fields)
    missed, weights = np.empty((len(rows), 4), np.int64), np.zeros(len(rows), np.float32)
    token, count, ahead = 0, 0, 0
    for value in range(len(ends)):
        record, field = value // fields, value % fields
        total, squares, first = sums[record, layout[field, _POSITION]], 0.0, count
        while token < ends[value]:
            while ahead < min(token + 16, len(rows)):
                prefetch_row(embeddings, rows[ahead])
                ahead += 1
            if rows[token] == _MISSING:
                missed[count, 0], missed[count, 1], missed[count, 2] = token, record, field
                missed[count, 3] = layout[field, _POSITION]
                if count - first < max_unknown and unknown[field, _UNKNOWN_LENGTH]:
                    weight = unknown[field, _UNKNOWN_WEIGHT]
                    weights[count] = weight * unknown[field, _UNKNOWN_LENGTH]
                    squares += weight * weight
                    for side in range(2 * layout[field, _HAS_IDF]):
                        end = starts[token + 1] - 1
                        row = _known_part(table, text, starts[token], end, field, side)
                        if row != _MISSING:
                            add_row(total, embeddings, row, row_weights[row])
                            squares += row_weights[row] ** 2
                count += 1
            elif layout[field, _HAS_ROWS]:
                add_row(total, embeddings, rows[token], row_weights[rows[token]])
                squares += row_weights[rows[token]] ** 2
            token += 1
        if layout[field, _HAS_IDF] and squares:  # unit weights, as in `Vocabulary.bags`
            factor = np.float32(1 / np.sqrt(squares))
            for column in range(len(total)):
                total[column] *= factor
            for each in range(first, count):
                weights[each] *= factor
    return missed[:count], weights[:count]


@precompiled()
def _add_unknown(
    sums: WritableTensor, embeddings: Matrix, missed: IndexMatrix, weights: Vector, text: CodePoints
) -> None:
    start = 0
    for at in range(len(missed)):
        total = sums[missed[at, 1], missed[at, 3]]
        start = add_spelling(total, embeddings, text, start, float(weights[at]))
