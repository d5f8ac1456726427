"""Compiled loops that score rows exactly, and pick the best.

Every score that a client sees is summed here, so equal vectors tie in any segment.
"""

import numpy as np

from feat2vec.model.arrays.compiled import (
    Count,
    Flags,
    Indices,
    Matrix,
    Vector,
    inlined,
    precompiled,
    prefetch_row,
)
from feat2vec.model.arrays.types import Floats, Ints

PREFETCHED_ROWS = 6


@precompiled()
def inner_products(vectors: Matrix, rows: Indices, query: Vector) -> Floats:
    scores = np.empty(len(rows), np.float32)
    for at in range(-PREFETCHED_ROWS, len(rows)):
        if 0 <= at + PREFETCHED_ROWS < len(rows):
            prefetch_row(vectors, rows[at + PREFETCHED_ROWS])
        if at >= 0:
            vector, total = vectors[rows[at]], np.float32(0)
            for column in range(len(vector)):
                total += vector[column] * query[column]
            scores[at] = total
    return scores


@inlined
def _contains(ordered: Ints, value: int) -> bool:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low < len(ordered) and ordered[low] == value


@inlined
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@inlined
def _replace_root(rows: Ints, scores: Floats, size: int, row: int, score: float) -> None:
    """In a heap of `size` entries that has its worst at the root."""
    at = 0
    while 2 * at + 1 < size:
        child, right = 2 * at + 1, 2 * at + 2
        if right < size and _is_worse(scores[right], rows[right], scores[child], rows[child]):
            child = right
        if not _is_worse(scores[child], rows[child], score, row):
            break
        rows[at], scores[at], at = rows[child], scores[child], child
    rows[at], scores[at] = row, score


@precompiled()
def best(
    rows: Indices, scores: Vector, k: Count, rankable: Flags, id_hashes: Indices, excluded: Indices
) -> tuple[Ints, Floats]:
    """The best k of those `rows` that are `rankable` and whose hash is not among the sorted
    `excluded`. Best first, and ties by row."""
    size, found = min(k, len(rows)), 0
    top_rows, top_scores = np.empty(size, np.int64), np.empty(size, np.float32)
    for at in range(size):
        top_rows[at], top_scores[at] = len(rankable), -np.inf
    for at in range(len(rows) if size else 0):
        row, score = rows[at], scores[at]
        if _is_worse(score, row, top_scores[0], top_rows[0]) or not rankable[row]:
            continue
        if not (len(excluded) and _contains(excluded, id_hashes[row])):
            _replace_root(top_rows, top_scores, size, row, score)
            found += 1
    for last in range(size - 1, 0, -1):
        row, score = top_rows[last], top_scores[last]
        top_rows[last], top_scores[last] = top_rows[0], top_scores[0]
        _replace_root(top_rows, top_scores, last, row, score)
    return top_rows[:found], top_scores[:found]


@precompiled()
def rescored(
    vectors: Matrix,
    rows: Indices,
    approximate: Vector,
    query: Vector,
    k: Count,
    rankable: Flags,
    id_hashes: Indices,
    excluded: Indices,
) -> tuple[Ints, Floats, bool]:
    """The `best` of an approximate search's candidates, and whether they are enough.

    They are if the k-th scores more than the last candidates do on average, by the quantisation
    error seen. Otherwise a row that is no candidate might belong among them.
    """
    scores = inner_products(vectors, rows, query)
    last, tail, lowest, highest = 1 + len(scores) // 8, 0.0, np.inf, -np.inf
    for at in range(len(scores)):
        error = float(scores[at] - approximate[at])
        lowest, highest = min(lowest, error), max(highest, error)
        if at >= len(scores) - last:
            tail += scores[at]
    top_rows, top_scores = best(rows, scores, k, rankable, id_hashes, excluded)
    bound = tail / last + (highest - lowest) / 2 + 1e-6
    return top_rows, top_scores, len(top_rows) == k and top_scores[-1] > bound
