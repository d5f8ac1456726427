"""Unparsed columns that remember where each row came from."""

import marshal
import time
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any
from unicodedata import normalize

import numpy as np

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.disk import DiskArray
from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.errors import BadInput, show

NumberedRow = tuple[int, Sequence[Any]]


class RawColumn:
    """Unparsed cells, kept on disk until the column's format has been inferred. Stored with marshal
    because JSON cannot hold NaN, which the parser has to see and reject."""

    def __init__(self) -> None:
        self._buffer, self._offsets = DiskArray(np.uint8), [0]

    def extend(self, cells: tuple[Any, ...]) -> None:
        self._buffer.write(marshal.dumps(cells, 2))
        self._offsets.append(len(self._buffer))

    @cached_property
    def _data(self) -> AnyArray:
        return self._buffer.finish()

    def chunks(self) -> Iterator[Sequence[Any]]:
        return (marshal.loads(self._data[start:end].data) for start, end in pairwise(self._offsets))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.chunks())


class Texts:
    """The string cells of some columns, deduplicated within each chunk. Can be iterated again."""

    def __init__(self, columns: Sequence[RawColumn]) -> None:
        self._columns = columns

    def __iter__(self) -> Iterator[str]:
        chunks = (chunk for column in self._columns for chunk in column.chunks())
        return chain.from_iterable({cell for cell in each if type(cell) is str} for each in chunks)


class Cells:
    def __init__(self, wanted: list[str]) -> None:
        self.columns = {name: RawColumn() for name in wanted}
        self.separator: str | None = None
        self.exported = time.time()
        """The export time that `add` records for the next rows."""
        self._starts: list[int] = []
        self.export_times: list[float] = []
        self.keys_seen: dict[str, str] = {}
        """The keys found in any JSON object, since a key may be absent from a whole file."""
        self._numbers = array("q")
        self._origins: list[str] = []

    def add(self, origin: str, rows: Iterable[NumberedRow]) -> None:
        """Appends rows of the wanted columns. `origin` and the row number locate errors."""
        self._starts.append(len(self._numbers))
        self._origins.append(origin)
        self.export_times.append(self.exported)
        for chunk in chunked(rows, 512):
            numbers, values = zip(*chunk)
            self._numbers.extend(numbers)
            for column, part in zip(self.columns.values(), zip(*values)):
                column.extend(part)

    def export_time_of_each_row(self) -> AnyArray:
        return np.repeat(self.export_times, np.diff([*self._starts, len(self._numbers)]))

    def check_keys(self, origin: str) -> None:
        if self.keys_seen:
            find_columns(self.columns, list(self.keys_seen.values()), origin)

    def place(self, row: int) -> str:
        return f"{self._origins[bisect_right(self._starts, row) - 1]} {self._numbers[row]}"


def plain_name(name: str) -> str:
    return " ".join(normalize("NFC", name).casefold().replace("_", " ").split())


def find_columns(wanted: Iterable[str], header: Sequence[str], origin: str) -> list[int]:
    """Each wanted column's position. An exact name wins; otherwise case and spacing are ignored."""
    positions, plain = [], [plain_name(name) for name in header]
    for name in wanted:
        exact = [at for at, column in enumerate(header) if column == name]
        found = exact or [at for at, column in enumerate(plain) if column == plain_name(name)]
        if not found:
            there = ", ".join(map(show, header[:30]))
            raise BadInput(f"{origin}: no column {show(name)}; it has {there}", name)
        if len(found) > 1:
            raise BadInput(f"{origin}: more than one column is named {show(name)}", name)
        positions.append(found[0])
    return positions
