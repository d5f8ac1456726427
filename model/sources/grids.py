"""Rows of text cells, from a delimited file or a sheet: which is the header, and which are data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from feat2vec.model.errors import Ambiguous, BadInput
from feat2vec.model.sources.cells import plain_name
from feat2vec.model.sources.options import FileOptions
from feat2vec.model.sources.quoting import query_line, sql_name, sql_text

Line = tuple[int, list[str]]
"""A row's number in its file, and its cells."""
LINES_SEARCHED = 50
TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"}
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")


class Header(NamedTuple):
    """A possible header. Of several, the greatest fits best."""

    named: int
    """How many of the config's columns it has."""
    rows_alike: int
    width: int
    line: int
    names: list[str]


def find_header(top: Sequence[Line], options: FileOptions) -> Header | None:
    """The row with the most names that the config uses, or else the first full row."""
    rows = [(line, [cell.strip() for cell in row]) for line, row in top if any(map(str.strip, row))]
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    if options.columns:
        return Header(0, widths[len(options.columns)], 0, 0, list(options.columns))
    wanted = set(map(plain_name, options.names))

    def named(row: list[str]) -> int:
        return len(wanted.intersection(map(plain_name, row)))

    if wanted and any(named(row) for _, row in rows):
        line, names = max(rows, key=lambda each: (named(each[1]), len(each[1]) > 1))
        return Header(named(names), widths[len(names)], len(names), line, names)
    if not widths:
        return None
    ((width, count),) = widths.most_common(1)
    full = [(line, row) for line, row in rows if _filled(row) > max(width / 2, 1)]
    while len(full) > 2 and _is_above_header([row for _, row in full]):
        del full[0]
    return Header(0, count, width, *full[0]) if full else None


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _is_above_header(rows: Sequence[list[str]]) -> bool:
    """Whether the first row is one of group names or export details, above the real names."""
    first, second, *rest = rows
    return (
        _filled(first) < _filled(second) and _votes(second, rest)[0] > 0 == _votes(second, rest)[1]
    )


def _votes(first: Sequence[str], rest: Sequence[Sequence[str]]) -> tuple[int, int]:
    """In how many columns the first cell looks like a name, and in how many like a value."""
    names = values = 0
    for at, cell in enumerate(first):
        below = [_DIGITS.sub("9", row[at].strip()) for row in rest if "".join(row[at : at + 1])]
        if cell and below:
            values += (shape := _DIGITS.sub("9", cell)) in below
            names += "9" not in shape and sum("9" in each for each in below) > 0.9 * len(below)
    return names, values


def is_data(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Whether what was taken for the header is a record like the rest."""
    years = [int(cell) for cell in first if re.fullmatch(r"(19|20)\d\d", cell)]
    names, values = _votes(first, rest)
    return values > names and not any(abs(a - b) == 1 for a, b in pairwise(years))


class Totals(NamedTuple):
    """A last row that seems to add up the others."""

    place: str
    column: str
    word: str

    @property
    def condition(self) -> str:
        return f"{sql_name(self.column)} is distinct from {sql_text(self.word)}"

    def check(self, query: str | None) -> None:
        """Refuses the row, unless the query names it and so has decided."""
        if query is None or sql_text(self.word) not in query:
            cure = query_line(f"select * from rows where {self.condition}")
            cure = cure if query is None else f"the condition {self.condition}"
            raise Ambiguous(
                f"{self.place}: this looks like a row of totals; delete it, or add {cure}"
            )


class Grid:
    """A header and the rows below it. The attributes are complete once `records` has ended."""

    def __init__(
        self, origin: str, header: Header, lines: Iterable[Line], separator: str, unit: str = "line"
    ) -> None:
        self.origin, self.unit, self.separator = origin, unit, separator
        self.header_line, self.written_names = header.line, header.names
        self.names = [name or f"column{at}" for at, name in enumerate(header.names, 1)]
        self.totals: Totals | None = None
        self.remarks: list[str] = []
        """What `init` tells the user about the file."""
        self._lines = lines

    def records(self) -> Iterator[Line]:
        """Rows as wide as the header, with their padding. Skips empty rows and repeated headers."""
        header, width = self.written_names, len(self.names)
        named = max(at for at, name in enumerate(header, 1) if name)
        first_name, last = header[0], None
        for line, row in self._lines:
            if len(row) != width or not (first := row[0].strip("\ufeff \t")) or first == first_name:
                cells = [cell.strip().lstrip("\ufeff") for cell in row]
                if not any(cells) or cells == header:
                    continue
                if len(row) < named or any(cells[width:]):
                    raise BadInput(
                        f"{self.origin}, {self.unit} {line}: {len(row)} cells, but the header has "
                        f"{named} (split on {self.separator!r})"
                    )
                row = (row + [""] * width)[:width]
            yield (last := (line, row))
        if last:
            self.totals = self._totals_in(last[0], [cell.strip() for cell in last[1][:named]])

    def _totals_in(self, line: int, cells: list[str]) -> Totals | None:
        filled = [(name, cell) for name, cell in zip(self.names, cells) if cell]
        if not filled or plain_name(filled[0][1]).rstrip(":") not in TOTALS:
            return None
        if all(cells) and any(re.search(r"[^\W\d]", cell) for cell in cells[1:]):
            return None
        return Totals(f"{self.origin}, {self.unit} {line}", *filled[0])
