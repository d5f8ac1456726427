"""Compiled loops that turn spellings (`fields/spelling.py`) into vectors.

Saved models depend on these hashes, so they cannot change.
"""

from collections.abc import Sequence

import numpy as np

from feat2vec.model.arrays.compiled import CodePoints, Count, Matrix, inlined, precompiled
from feat2vec.model.arrays.types import Floats
from feat2vec.model.fields.spelling import HASH_ROWS, with_ngrams

WHOLE_ROWS = 4
"""A whole token has so many rows that two tokens practically never share them all."""
NGRAM_SHARE = 0.75
"""The share of a word's squared length that its character 3- and 4-grams get."""
MAX_SPELLED_CHARACTERS = 34
"""N-grams are taken from this many characters of a spelling, marks included."""
_NGRAMS_MARK = ord(with_ngrams("")[0])


def code_points(texts: Sequence[str]) -> CodePoints:
    """The texts one after another, each ended by a zero. The byte order mark is skipped."""
    return np.frombuffer(("\0".join(texts) + "\0").encode("utf-32"), np.uint32, offset=4)


def spelled_vectors(spellings: Sequence[str], table: Floats) -> Floats:
    return _spelled_vectors(code_points(spellings), len(spellings), table)


@inlined
def add_row(total: Floats, matrix: Floats, row: int, weight: float) -> None:
    factor = np.float32(weight)
    for column in range(len(total)):
        total[column] += factor * matrix[row, column]


@inlined
def end_of(text: CodePoints, start: int) -> int:
    end = start
    while text[end]:
        end += 1
    return end


@inlined
def hash_of(text: CodePoints, start: int, end: int) -> int:
    """FNV-1a, then a mixing step after which all of its 63 bits are usable."""
    state = np.uint64(0xCBF29CE484222325)
    for at in range(start, end):
        state = (state ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
    for _ in range(2):
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64((state ^ (state >> np.uint64(32))) >> np.uint64(1)))


@inlined
def add_spelling(total: Floats, table: Floats, text: CodePoints, start: int, weight: float) -> int:
    """Adds the vector of the spelling at `start`, and returns where the next one starts. The hash
    table is the last rows of `table`."""
    end, first_row = end_of(text, start), len(table) - HASH_ROWS
    if end == start:
        return end + 1
    if text[start] == _NGRAMS_MARK:
        length = min(end - start, MAX_SPELLED_CHARACTERS)
        each = weight * np.sqrt(NGRAM_SHARE / (2 * length - 5))
        for size in range(3, 5):
            for at in range(start, start + length - size + 1):
                add_row(total, table, first_row + hash_of(text, at, at + size) % HASH_ROWS, each)
        weight *= np.sqrt(1 - NGRAM_SHARE)
    digits = hash_of(text, start + 1, end - 1) // HASH_ROWS  # the last digit is an n-gram's row
    for _ in range(WHOLE_ROWS):
        add_row(total, table, first_row + digits % HASH_ROWS, weight / np.sqrt(WHOLE_ROWS))
        digits //= HASH_ROWS
    return end + 1


@precompiled()
def _spelled_vectors(text: CodePoints, count: Count, table: Matrix) -> Floats:
    vectors, start = np.zeros((count, table.shape[1]), np.float32), 0
    for token in range(count):
        start = add_spelling(vectors[token], table, text, start, 1.0)
    return vectors
