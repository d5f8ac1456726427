"""CSV and its relatives. The declared columns reveal the header and the separator."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from feat2vec.model.errors import BadInput
from feat2vec.model.limits import LIMITS
from feat2vec.model.sources.cells import Cells, NumberedRow, plain_name

SEPARATORS = ",;\t|"
LINES_SEARCHED = 50
TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"}


def read_delimited(file: TextIO, origin: str, cells: Cells) -> None:
    top = _top(file, origin)
    wanted = {plain_name(name) for name in cells.columns}

    def fit(guess: tuple[int, str]) -> tuple[int, bool]:
        names = split_line(top[guess[0]], guess[1])
        return len(wanted.intersection(map(plain_name, names))), len(names) > 1

    start, separator = max(((n, mark) for n in range(len(top)) for mark in SEPARATORS), key=fit)
    header = split_line(top[start], separator)
    positions, constants = cells.locate(header, origin)
    cells.separator = separator
    rows = _rows(chain(top[start + 1 :], file), start + 1, separator, header, positions, origin)
    cells.add(f"{origin}, line", rows, constants)


def guess_header(file: TextIO, origin: str) -> list[str]:
    """The first full row, under the separator that cuts most rows into the same many cells."""
    top, guesses = _top(file, origin), []
    for separator in SEPARATORS:
        rows = [row for row in csv.reader(top, delimiter=separator) if any(map(str.strip, row))]
        for width, count in Counter(len(row) for row in rows if len(row) > 1).most_common(1):
            named = (
                [name.strip() for name in row if name.strip()] for row in rows if len(row) == width
            )
            header = next((names for names in named if len(names) > max(width / 2, 1)), None)
            if header:
                guesses.append((count, width, header))
    if not guesses:
        raise BadInput(f"{origin}: found no header with two or more columns")
    return max(guesses)[2]


def _top(file: TextIO, origin: str) -> list[str]:
    csv.field_size_limit(LIMITS.body_bytes)
    top = list(islice(file, LINES_SEARCHED))
    if not "".join(top).strip():
        raise BadInput(f"{origin}: the file is empty")
    if "\0" in top[0]:
        raise BadInput(f"{origin}: this is not UTF-8 text; save it again as UTF-8")
    return top


def split_line(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        (names,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
        return [name.strip() for name in names]
    return []


def _rows(
    lines: Iterator[str],
    skipped: int,
    separator: str,
    header: list[str],
    positions: list[int],
    origin: str,
) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    named = max(at for at, name in enumerate(header) if name) + 1
    line, last_line, last = skipped + 1, 0, [""]
    try:
        for row in reader:
            if len(row) == named and row[0].strip():
                is_record = row[0] != header[0] or [cell.strip() for cell in row] != header
            else:
                is_record = any(map(str.strip, row))
                if is_record and (len(row) < named or any(map(str.strip, row[len(header) :]))):
                    raise BadInput(
                        f"{origin}, line {line}: {len(row)} cells, but the header has {named}"
                    )
            if is_record:
                last_line, last = line, row
                yield line, [row[at].strip() for at in positions]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{origin}, line {line}: check its quotes ({error})") from error
    if plain_name(last[0]).rstrip(":") in TOTALS and not all(map(str.strip, last[:named])):
        raise BadInput(f"{origin}, line {last_line}: this looks like a row of totals; delete it")
