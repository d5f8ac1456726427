"""Vectors quantised to one byte a dimension, and compiled searches of them: a scan, and HNSW.

A score here is an inner product, less a constant that depends on the query alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.arrays.compiled import (
    ByteMatrix,
    Count,
    Indices,
    SmallIndices,
    Vector,
    inlined,
    precompiled,
    prefetch,
    prefetch_row,
)
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Floats, Ints

MAX_CODE = 127
PREFETCHED_ROWS = 12
# The columns of a search's pool of candidates. The last is a level.
_ROW, _PRODUCT, _EXPANDED_AT = range(3)


class Codes(NamedTuple):
    codes: NDArray[np.int8]
    steps: Floats
    """For each dimension, the distance between two codes."""

    @classmethod
    def of(cls, vectors: Floats) -> "Codes":
        low, high = vectors.min(axis=0), vectors.max(axis=0)
        centre, steps = (low + high) / 2, np.maximum(high - low, 1e-12) / (2 * MAX_CODE)
        codes = np.empty(vectors.shape, np.int8)
        for part in slices(len(vectors), 1 << 13):
            codes[part] = np.rint((vectors[part] - centre) / steps).clip(-MAX_CODE, MAX_CODE)
        return cls(codes, steps)

    def scan(self, rows: Ints, query: Floats) -> tuple[Floats, float]:
        """The rows' scores, and the most by which any can be wrong."""
        return _scan(self.codes, self.steps, rows, query)


class Graph(NamedTuple):
    """An HNSW graph in the layout in which FAISS builds it."""

    neighbours: NDArray[np.int32]
    """Each row's lists, from the lowest level up. A list that is not full ends with -1."""
    offsets: Ints
    """Where each row's lists start."""
    level_starts: Ints
    """Where each level's list starts among a row's, and last where the highest level's ends."""
    entry: Ints
    """The one row at which searches start."""

    def search(self, codes: Codes, query: Floats, ef_search: int) -> tuple[Ints, Floats]:
        """About the best `ef_search` rows and their scores, best first."""
        return _search(*self, *codes, query, ef_search)


@inlined
def _whole_weights(query: Floats, steps: Floats) -> tuple[NDArray[np.int16], float]:
    """The query as integers whose product with any codes fits 32 bits, and the value of 1."""
    largest = 1e-30
    for column in range(len(query)):
        largest = max(largest, abs(query[column] * steps[column]))
    unit = largest / min(2**15 - 1, (2**31 - 1) // (MAX_CODE * len(query)))
    weights = np.empty(len(query), np.int16)
    for column in range(len(query)):
        weights[column] = np.rint(query[column] * steps[column] / unit)
    return weights, unit


@inlined
def _product(codes: NDArray[np.int8], row: int, weights: NDArray[np.int16]) -> np.int32:
    total = np.int32(0)  # kept to 32 bits at each step, as only that vectorises well
    for column in range(len(weights)):
        total = np.int32(total + np.int32(codes[row, column]) * np.int32(weights[column]))
    return total


@precompiled(nogil=True)
def _scan(codes: ByteMatrix, steps: Vector, rows: Indices, query: Vector) -> tuple[Floats, float]:
    weights, unit = _whole_weights(query, steps)
    scores, error = np.empty(len(rows), np.float32), 0.0
    is_sparse = 3 * len(rows) < len(codes)  # otherwise the CPU foresees the reads
    for at in range(len(rows)):
        if is_sparse:
            prefetch_row(codes, rows[min(at + PREFETCHED_ROWS, len(rows) - 1)])
        scores[at] = unit * _product(codes, rows[at], weights)
    for column in range(len(query)):
        error += (abs(query[column] * steps[column]) + unit * MAX_CODE) / 2
    return scores, error


@inlined
def _visit(visited: NDArray[np.uint8], row: int) -> bool:
    """Sets the row's bit, and says whether it was clear."""
    byte, bit = visited[row >> 3], 1 << (row & 7)
    visited[row >> 3] = byte | bit
    return not byte & bit


@inlined
def _insert(pool: NDArray[np.int32], size: int, row: int, product: np.int32) -> int:
    """Into the first `size` entries, which are in falling order. Returns the place."""
    place = size
    while place > 0 and pool[place - 1, _PRODUCT] < product:
        for column in range(3):
            pool[place, column] = pool[place - 1, column]
        place -= 1
    pool[place, _ROW], pool[place, _PRODUCT], pool[place, _EXPANDED_AT] = row, product, -1
    return place


@precompiled()
def _search(
    neighbours: SmallIndices,
    offsets: Indices,
    level_starts: Indices,
    entry: Indices,
    codes: ByteMatrix,
    steps: Vector,
    query: Vector,
    ef_search: Count,
) -> tuple[Ints, Floats]:
    """Keeps the best rows so far in order, and expands the best that is not yet expanded. On the
    upper levels only the very best is."""
    weights, unit = _whole_weights(query, steps)
    visited = np.zeros(len(codes) // 8 + 1, np.uint8)
    pool = np.empty((ef_search + 1, 3), np.int32)
    unvisited = np.empty(level_starts[1], np.int64)
    _visit(visited, entry[0])
    _insert(pool, 0, entry[0], _product(codes, entry[0], weights))
    size = 1
    for level in range(len(level_starts) - 2, -1, -1):
        at, width = 0, 1 if level else ef_search
        while at < min(size, width):
            if pool[at, _EXPANDED_AT] == level:
                at += 1
                continue
            pool[at, _EXPANDED_AT] = level
            start, count = offsets[pool[at, _ROW]], 0
            for slot in range(start + level_starts[level], start + level_starts[level + 1]):
                row = neighbours[slot]
                if row < 0:
                    break
                if _visit(visited, row):
                    prefetch_row(codes, row)
                    prefetch(offsets, row)
                    unvisited[count] = row
                    count += 1
            for each in range(count):
                found = unvisited[each]
                place = _insert(pool, size, found, _product(codes, found, weights))
                if place < ef_search:
                    at = min(at, place)
                    size = min(size + 1, ef_search)
                    prefetch(neighbours, offsets[found])
                    prefetch(neighbours, offsets[found] + 16)
    rows, scores = np.empty(size, np.int64), np.empty(size, np.float32)
    for place in range(size):
        rows[place], scores[place] = pool[place, _ROW], unit * pool[place, _PRODUCT]
    return rows, scores
