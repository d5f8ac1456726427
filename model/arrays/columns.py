"""Columns of parsed values that need not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import chain, islice
from typing import Any, TypeVar, overload

import numpy as np
import orjson
from numpy.typing import NDArray

from feat2vec.model.arrays.disk import DiskArray, slices
from feat2vec.model.arrays.types import Ints, Mask

CHUNK = 2048
"""How many rows are in memory at a time."""

Item = TypeVar("Item")


def chunked(items: Iterable[Item], size: int = CHUNK) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def fingerprint(content: str | bytes) -> int:
    """A signed 64-bit hash that is the same in every process."""
    data = content.encode() if isinstance(content, str) else content
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def hashes(texts: Iterable[str | bytes]) -> Ints:
    return np.fromiter(map(fingerprint, texts), np.int64)


@dataclass(frozen=True, eq=False)
class Column(Sequence[Any]):
    """Values stored as comma-terminated JSON in one buffer. `take` selects without copying."""

    data: NDArray[np.uint8]
    offsets: Ints
    chosen: Ints | None = None

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Column":
        writer = ColumnWriter()
        for chunk in chunked(values):
            writer.extend(chunk)
        return writer.finish()

    def __len__(self) -> int:
        return len(self.offsets) - 1 if self.chosen is None else len(self.chosen)

    @overload
    def __getitem__(self, at: int) -> Any: ...
    @overload
    def __getitem__(self, at: slice) -> list[Any]: ...
    def __getitem__(self, at: int | slice) -> Any:
        if not isinstance(at, slice):
            row = range(len(self))[at]
            return self[row : row + 1][0]
        start, stop, step = at.indices(len(self))
        if self.chosen is None and step == 1:
            joined = self.data[self.offsets[start] : self.offsets[max(start, stop)]][:-1].tobytes()
        else:
            joined = b",".join(self.json(at))
        return orjson.loads(b"[%b]" % joined)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.__getitem__, slices(len(self), CHUNK)))

    def json(self, at: slice) -> list[memoryview]:
        rows = np.arange(*at.indices(len(self))) if self.chosen is None else self.chosen[at]
        data, ends = self.data.data, (self.offsets[rows + 1] - 1).tolist()
        return [data[start:end] for start, end in zip(self.offsets[rows].tolist(), ends)]

    def take(self, rows: Ints) -> "Column":
        return Column(self.data, self.offsets, rows if self.chosen is None else self.chosen[rows])

    @property
    def present(self) -> Mask:
        starts = self.offsets[:-1] if self.chosen is None else self.offsets[self.chosen]
        return np.asarray(self.data[starts] != ord("n"))  # no other JSON value starts as null does

    @cached_property
    def hashes(self) -> Ints:
        """The 64-bit hash of each value. Only for a column of strings."""
        return hashes(self)

    @cached_property
    def order(self) -> Ints:
        """The argsort of a column of strings, in Python's string order."""
        if not len(self):
            return np.zeros(0, np.int64)
        padded = DiskArray(f"S{np.diff(self.offsets).max()}")
        for chunk in chunked(self):
            padded.append(list(map(str.encode, chunk)))
        return np.argsort(padded.finish(), kind="stable")


class ColumnWriter:
    def __init__(self) -> None:
        self._data, self._offsets = DiskArray(np.uint8), DiskArray(np.int64)
        self._offsets.append([0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def extend(self, values: Iterable[Any]) -> None:
        self.extend_json(list(map(orjson.dumps, values)))

    def extend_json(self, texts: Sequence[bytes]) -> None:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self._offsets.append(len(self._data) + np.cumsum(lengths + 1))
        self._data.write(b",".join([*texts, b""]))

    def finish(self) -> Column:
        return Column(self._data.finish(), self._offsets.finish())
