"""Unparsed columns that remember where each row came from."""

import marshal
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.disk import DiskArray
from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.errors import BadInput, show
from feat2vec.model.fields.base import Scalar
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.progress import tracked
from feat2vec.model.sources.quoting import query_line, sql_name

NumberedRow = tuple[int, Sequence[Any]]


class RawColumn:
    """Unparsed cells, kept on disk until the column's format has been inferred. Stored with marshal
    because JSON cannot hold infinity, which the parser has to see."""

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


class Scalars:
    """The texts and numbers of some columns, deduplicated in each chunk. Can be iterated again."""

    def __init__(self, columns: Sequence[RawColumn]) -> None:
        self._columns = columns

    def __iter__(self) -> Iterator[Scalar]:
        chunks = (chunk for column in self._columns for chunk in column.chunks())
        return chain.from_iterable(
            {c for c in each if type(c) in (str, int, float)} for each in chunks
        )


class Cells:
    def __init__(self, wanted: list[str]) -> None:
        self.columns = {name: RawColumn() for name in wanted}
        self.separator: str | None = None
        self.partition: dict[str, str | None] = {}
        """The `partition_of` the file that is being read."""
        self._starts: list[int] = []
        self.keys_seen: dict[str, str] = {}
        """The keys found in any JSON object, since a key may be absent from a whole file."""
        self._numbers = array("q")
        self._origins: list[str] = []

    @property
    def row_count(self) -> int:
        return len(self._numbers)

    def locate(self, header: Sequence[str], origin: str) -> tuple[list[int], dict[str, Any]]:
        """The positions of the wanted columns that a file holds, and the partition's values of
        the others."""
        own = set(map(plain_name, header))
        extra = [name for name in self.partition if plain_name(name) not in own]
        found = find_columns(self.columns, [*header, *extra], origin)
        constants = {
            name: self.partition[extra[at - len(header)]]
            for name, at in zip(self.columns, found)
            if at >= len(header)
        }
        return [at for at in found if at < len(header)], constants

    def add(
        self, origin: str, rows: Iterable[NumberedRow], constants: Mapping[str, Any] = {}
    ) -> None:
        """Appends rows of the wanted columns, less the `constants`, which all rows share. `origin`
        and the row number locate errors."""
        self._starts.append(len(self._numbers))
        self._origins.append(origin)
        for chunk in tracked(origin.rpartition(",")[0], chunked(rows, 512)):
            numbers, values = zip(*chunk)
            self._numbers.extend(numbers)
            parts = zip(*values)
            for name, column in self.columns.items():
                column.extend((constants[name],) * len(chunk) if name in constants else next(parts))

    def check_keys(self, origin: str) -> None:
        if self.keys_seen:
            find_columns(self.columns, list(self.keys_seen.values()), origin)

    def place(self, row: int) -> str:
        return f"{self._origins[bisect_right(self._starts, row) - 1]} {self._numbers[row]}"


def partition_of(path: Path) -> dict[str, str | None]:
    """The columns that a file's folders stand for, as in Hive's `cat=shoes/part-0.parquet`."""
    folders = (folder.partition("=") for folder in path.parent.parts)
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, sign, value in folders
        if name and sign
    }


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
            if (outer := name.partition(".")[0]) in header:
                inner = ".".join(map(sql_name, name.split(".")))
                query = query_line(f"select *, {inner} as {sql_name(name)} from rows")
                there += f". To read inside {show(outer)}, add {query}"
            raise BadInput(f"{origin}: no column {show(name)}; it has {there}", name)
        if len(found) > 1:
            raise BadInput(f"{origin}: more than one column is named {show(name)}", name)
        positions.append(found[0])
    return positions
