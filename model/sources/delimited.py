"""CSV and its relatives: finds the separator, and splits lines into cells.

DuckDB's reader gives no line numbers, refuses mixed line ends and bzip2, needs a downloaded
extension for most encodings, and joins the rows between two stray quotes.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

from feat2vec.model.errors import BadInput
from feat2vec.model.limits import LIMITS
from feat2vec.model.sources.grids import LINES_SEARCHED, Grid, Header, Line, find_header
from feat2vec.model.sources.options import ENCODING_CURE, FileOptions

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = (",", ";", "\t", "|", "::")
SELDOM_QUOTED = ("\t", "::")
"""Many programs write these without quoting anything, so a quote in them may be text."""
CHARACTERS_SEARCHED = 1 << 20


def read_delimited(file: TextIO, origin: str, options: FileOptions) -> Grid:
    top = _top(file, origin)
    found = [(header, mark) for mark in SEPARATORS if (header := _header(top, mark, options))]
    if not found:
        raise BadInput(
            f"{origin}: found no header with two or more columns, split by a comma, a semicolon, "
            "a tab, | or ::"
        )
    header, separator = max(found, key=lambda each: each[0][:3])
    splitter = _Splitter(origin, separator, len(header.names))
    rows = splitter.rows(chain(top, file), header.line)
    if header.line:
        next(rows)
    grid = Grid(origin, header, rows, separator)
    grid.remarks = splitter.remarks
    return grid


def _top(file: TextIO, origin: str) -> list[str]:
    """The first lines, and more if cells with line breaks make those too few rows."""
    csv.field_size_limit(LIMITS.body_bytes)
    top = list(islice(file, LINES_SEARCHED))
    if any(line.count('"') % 2 for line in top):
        top += _first_lines(file, CHARACTERS_SEARCHED)
    if not "".join(top).strip():
        raise BadInput(f"{origin}: the file is empty")
    if "\0" in top[0]:
        raise BadInput(f"{origin}, line 1: this is not UTF-8 text; {ENCODING_CURE}")
    return top


def _first_lines(file: TextIO, characters: int) -> Iterator[str]:
    while characters > 0 and (line := next(file, "")):
        characters -= len(line)
        yield line


def _header(top: list[str], separator: str, options: FileOptions) -> Header | None:
    reader = _reader(top, separator, strict=False)
    rows, line = [], 1
    for row in islice(reader, LINES_SEARCHED):
        rows.append((line, row))
        line = reader.line_num + 1
    return find_header(rows, options)


def _reader(lines: Iterable[str], separator: str, strict: bool) -> "Reader":
    if len(separator) > 1:  # `csv` splits on one character
        lines = (line.replace(separator, "\x1f") for line in lines)
    delimiter = separator if len(separator) == 1 else "\x1f"
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


class _Splitter:
    """Reads quotes as CSV does, but as text where they can only be that, as in `12" pan`."""

    def __init__(self, origin: str, separator: str, width: int) -> None:
        self._origin, self._separator, self._width = origin, separator, width
        self.remarks: list[str] = []

    def rows(self, lines: Iterator[str], header_line: int) -> Iterator[Line]:
        """The rows from the header on."""
        line = max(header_line, 1)
        lines = islice(lines, line - 1, None)
        taken: list[str] = []
        put_back: deque[str] = deque()

        def feed() -> Iterator[str]:
            while text := put_back.popleft() if put_back else next(lines, ""):
                taken.append(text)
                yield text

        reader = _reader(feed(), self._separator, strict=True)
        while True:
            try:
                for row in reader:
                    if len(taken) > 1 and self._joins_rows(taken, line):
                        break
                    yield line, row
                    line += len(taken)
                    taken.clear()
                else:
                    return
            except csv.Error as error:
                if not self._has_stray_quotes(taken):
                    raise BadInput(
                        f"{self._origin}, line {line}: check its quotes ({error})"
                    ) from error
            yield line, self._split_plainly(taken[0])
            line += 1
            put_back.extendleft(reversed(taken[1:]))
            taken.clear()
            reader = _reader(feed(), self._separator, strict=True)

    def _is_row(self, text: str) -> bool:
        return len(self._split_plainly(text)) == self._width

    def _joins_rows(self, taken: list[str], line: int) -> bool:
        """Whether a cell with line breaks is really whole rows between two stray quotes."""
        if self._width < 2 or not all(self._is_row(text) for text in taken if text.strip()):
            return False
        if self._separator not in SELDOM_QUOTED and not self.remarks and self._width > 2:
            self.remarks.append(
                f"{self._origin}, lines {line} to {line + len(taken) - 1} are read as one row, "
                "as quotes enclose them. If they are several, double the quotes"
            )
        return self._separator in SELDOM_QUOTED

    def _has_stray_quotes(self, taken: list[str]) -> bool:
        is_closed = len(taken) == 1 and taken[0].count('"') % 2 == 0
        return (is_closed or self._separator in SELDOM_QUOTED) and self._is_row(taken[0])

    def _split_plainly(self, text: str) -> list[str]:
        """Only quotes around a whole cell count."""
        mark = re.escape(self._separator)
        pattern = rf' *"((?:[^"]|"")*)" *{mark}|(.*?){mark}'
        found = re.findall(pattern, text.rstrip("\r\n") + self._separator)
        return [quoted.replace('""', '"') or plain for quoted, plain in found]
