"""Encoded values: for each record, some rows of an embedding table and a weight for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.arrays.disk import DiskArray, slices
from feat2vec.model.arrays.types import Floats, Ints, Mask

Bag = tuple[Sequence[int], Sequence[float]]


@dataclass(frozen=True)
class Bags:
    """Many bags in CSR layout: bag i is `rows` and `weights` at `offsets[i]:offsets[i + 1]`."""

    rows: NDArray[np.int32]
    weights: Floats
    offsets: Ints

    @classmethod
    def of(cls, bags: Iterable[Bag]) -> "Bags":
        rows: list[int] = []
        weights: list[float] = []
        offsets = [0]
        for bag_rows, bag_weights in bags:
            rows += bag_rows
            weights += bag_weights
            offsets.append(len(rows))
        return cls(np.array(rows, np.int32), np.array(weights, np.float32), np.array(offsets))

    @classmethod
    def joined(cls, parts: Iterable["Bags"]) -> "Bags":
        """The concatenation of `parts`, memory-mapped if it is large."""
        rows, weights, offsets = DiskArray(np.int32), DiskArray(np.float32), DiskArray(np.int64)
        offsets.append([0])
        for part in parts:
            offsets.append(part.offsets[1:] + len(rows))
            rows.append(part.rows)
            weights.append(part.weights)
        return cls(rows.finish(), weights.finish(), offsets.finish())

    @classmethod
    def singles(cls, rows: Ints) -> "Bags":
        return cls(rows.astype(np.int32), np.ones(len(rows), np.float32), np.arange(len(rows) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def bag_indices(self) -> Ints:
        """For each entry of `rows`, the index of its bag."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def typical_norm(self) -> float:
        """The root mean square length of the weights of a bag that is not empty, or else 1."""
        count = int(np.count_nonzero(self.lengths))
        return float(np.linalg.norm(self.weights)) / max(count, 1) ** 0.5 or 1.0

    @cached_property
    def transposed(self) -> tuple[Ints, "Bags"]:
        """The distinct rows, and for each a bag of the records that contain it."""
        # Sorting row and position as one number is several times faster than `argsort`.
        packed = np.sort(self.rows.astype(np.int64) << 32 | np.arange(len(self.rows)))
        rows, order = packed >> 32, packed & 0xFFFFFFFF
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        records_by_row = self.bag_indices[order].astype(np.int32)
        return rows[starts], Bags(records_by_row, self.weights[order], np.append(starts, len(rows)))

    @cached_property
    def signatures(self) -> NDArray[np.float64]:
        """A hash of each bag, to find equal bags with `np.unique`. Zero for an empty bag."""
        marks = np.sin((self.rows + 1) * 12.9898) * self.weights
        return np.asarray(np.bincount(self.bag_indices, marks, len(self)), np.float64).round(9)

    def take(self, records: Ints) -> "Bags":
        starts = self.offsets[records]
        lengths = self.offsets[records + 1] - starts
        entries = ranges(starts, lengths)
        return Bags(self.rows[entries], self.weights[entries], offsets_of(lengths))

    def parts(self, records: Ints, size: int = 8192) -> Iterator["Bags"]:
        return (self.take(records[part]) for part in slices(len(records), size))

    def counts(self, size: int, records: Ints | None = None) -> Ints:
        """How often each embedding row occurs, in all records or only in `records`."""
        parts = [self] if records is None else self.parts(records, 1 << 16)
        return sum((bincount(part.rows, size) for part in parts), np.zeros(size, np.int64))

    def keep(self, entries: Mask) -> "Bags":
        return Bags(self.rows[entries], self.weights[entries], offsets_of(entries)[self.offsets])

    def dropout(self, rate: float, random: np.random.Generator) -> "Bags":
        """Drops each entry with probability `rate`, but never empties a bag."""
        kept = random.random(len(self.rows), np.float32) >= rate
        left = np.diff(offsets_of(kept)[self.offsets])
        emptied = np.flatnonzero((left == 0) & (self.lengths > 0))
        kept[self.offsets[emptied] + random.integers(self.lengths[emptied])] = True
        return self.keep(kept)

    def __add__(self, other: "Bags") -> "Bags":
        return Bags(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]]),
        )


def bincount(numbers: NDArray[np.int32], size: int) -> Ints:
    """`np.bincount` in chunks, so that a memory-mapped array is never copied whole."""
    parts = (np.bincount(numbers[part], minlength=size) for part in slices(len(numbers), 1 << 22))
    return sum(parts, np.zeros(size, np.int64))


def offsets_of(lengths: Ints | Mask) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, one after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
