"""A workbook's sheet, as the text that saving it as CSV would give."""

from collections.abc import Iterator
from datetime import date
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from feat2vec.model.errors import Ambiguous, BadInput, show
from feat2vec.model.sources.cells import plain_name
from feat2vec.model.sources.grids import LINES_SEARCHED, Grid, Header, Line, find_header
from feat2vec.model.sources.options import FileOptions
from feat2vec.model.sources.quoting import toml_value

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


def read_sheet(path: Path, options: FileOptions) -> Grid:
    """The sheet that the options name, or else the only one that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = _named(workbook.sheet_names, options.sheet, path)
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names
            }
    except (CalamineError, OSError) as error:
        raise BadInput(f"{path}: cannot be read as a workbook: {error}") from error
    headers: dict[str, Header] = {}
    for name, sheet in sheets.items():
        header = find_header(list(islice(_lines(sheet), LINES_SEARCHED)), options)
        if header and (header.rows_alike > 1 or len(sheets) == 1):
            headers[name] = header
    if not headers:
        raise BadInput(f"{path}: found no header with two or more columns")
    most = max(header.named for header in headers.values())
    name, *others = (name for name, header in headers.items() if header.named == most)
    if others:
        raise Ambiguous(
            f"{path}: the sheets {', '.join(map(show, [name, *others]))} hold tables: "
            f"add sheet = {toml_value(name)} to the table, or give `init` --sheet"
        )
    below = (line for line in _lines(sheets[name]) if line[0] > headers[name].line)
    grid = Grid(f"{path}, sheet {show(name)}", headers[name], below, "\t", "row")
    if len(sheets) > 1:
        grid.remarks.append(f"{path}: the sheet {show(name)} is read, as no other holds a table")
    return grid


def _named(names: list[str], sheet: str | None, path: Path) -> list[str]:
    found = [name for name in names if sheet is None or plain_name(name) == plain_name(sheet)]
    if not found:
        raise BadInput(f"{path}: no sheet {show(sheet)}; it has {', '.join(map(show, names))}")
    return found


def _lines(sheet: "CalamineSheet") -> Iterator[Line]:
    rows = sheet.iter_rows() if sheet.height else ()
    return ((number, list(map(_text_of, row))) for number, row in enumerate(rows, 1))


def _text_of(cell: object) -> str:
    if isinstance(cell, float):  # a spreadsheet shows 15 digits, which hides errors of rounding
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    if isinstance(cell, bool):
        return str(cell).lower()
    return cell.isoformat() if isinstance(cell, date) else str(cell)
