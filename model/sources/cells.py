"""Unparsed columns that remember where each row came from."""

import time
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, repeat
from typing import Any
from unicodedata import normalize

from feat2vec.model.errors import BadInput, show

NumberedRow = tuple[int, Sequence[Any]]


class Cells:
    def __init__(self, wanted: list[str]) -> None:
        self.columns: dict[str, list[Any]] = {name: [] for name in wanted}
        self.separator: str | None = None
        self.exported = time.time()
        """When the rows that are added next were written out."""
        self.export_times: list[float] = []
        self.keys_seen: dict[str, str] = {}
        """Of all JSON objects: a key may be absent from many of them, or from a whole file."""
        self._numbers = array("q")
        self._starts: list[int] = []
        self._origins: list[str] = []

    def add(self, origin: str, rows: Iterable[NumberedRow]) -> None:
        """Appends rows of the wanted columns. `origin` and a row's number spell its place."""
        self._starts.append(len(self._numbers))
        self._origins.append(origin)
        self.export_times.append(self.exported)
        remaining = iter(rows)
        while chunk := list(islice(remaining, 512)):
            numbers, values = zip(*chunk)
            self._numbers.extend(numbers)
            for column, part in zip(self.columns.values(), zip(*values)):
                column.extend(part)

    def export_time_of_each_row(self) -> Iterator[float]:
        for moment, (start, end) in zip(
            self.export_times, pairwise([*self._starts, len(self._numbers)])
        ):
            yield from repeat(moment, end - start)

    def check_keys(self, origin: str) -> None:
        if self.keys_seen:
            find_columns(self.columns, list(self.keys_seen.values()), origin)

    def place(self, row: int) -> str:
        return f"{self._origins[bisect_right(self._starts, row) - 1]} {self._numbers[row]}"


def plain_name(name: str) -> str:
    return " ".join(normalize("NFC", name).casefold().replace("_", " ").split())


def find_columns(wanted: Iterable[str], header: Sequence[str], origin: str) -> list[int]:
    """Each wanted column's position. Case and padding matter only where they tell two apart."""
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
