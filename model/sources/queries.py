"""Runs a table's `query` on its files."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from feat2vec.model.errors import BadInput, Feat2VecError, show
from feat2vec.model.schema import Table
from feat2vec.model.sources.cells import Cells, NumberedRow, find_columns, plain_name
from feat2vec.model.sources.exported import Exported
from feat2vec.model.sources.files import source_files
from feat2vec.model.sources.options import FileOptions
from feat2vec.model.sources.quoting import names_in, sql_name
from feat2vec.model.sources.staging import Staged, stage
from feat2vec.model.sources.typed import duckdb_errors, fetch_rows


class FileQueries:
    """Files that several tables read are loaded once, and kept until `stack` closes."""

    def __init__(self, folder: Path, tables: Sequence[Table], stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._tables = [table for table in tables if table.reads_files and table.query is not None]
        self._staged: dict[tuple[str, FileOptions], Staged] = {}

    def read(self, name: str, table: Table) -> tuple[Cells, Exported]:
        staged, origin = self._stage(table), f"the query of {name} on {table.source}"
        _check_files(staged, table)
        try:
            with duckdb_errors(origin):
                cells = _Result(staged, str(table.query), table.source_columns, origin)
        except BadInput as error:
            raise _at_its_cell(error, staged) from error
        exported = Exported.of_files(files := tuple(file.file for file in staged.files))
        if (self._folder / table.source).exists():
            return cells, exported
        if cells.files is None:
            return cells, exported._replace(sizes=staged.sizes)
        return cells, exported._replace(files=files, file_of_row=np.array(cells.files, np.int64))

    def _stage(self, table: Table) -> Staged:
        if (key := _key(table)) not in self._staged:
            pattern, options = key
            names = (_names(other) for other in self._tables if _key(other) == key)
            options = options._replace(names=frozenset().union(*names))
            files = source_files(self._folder, pattern)
            self._staged[key] = self._stack.enter_context(stage(files, options, pattern))
        return self._staged[key]


def _key(table: Table) -> tuple[str, FileOptions]:
    return str(table.source), FileOptions(table.encoding, table.sheet, table.columns)


def _names(table: Table) -> set[str]:
    return names_in(str(table.query)) | set(table.source_columns)


def _check_files(staged: Staged, table: Table) -> None:
    for totals in staged.totals:
        totals.check(table.query)
    used = set(map(plain_name, _names(table)))
    for name, file in staged.lacking.items():
        if plain_name(name) in used:
            raise BadInput(f"{file}: no column {show(name)}, which the other files have", name)


def _at_its_cell(error: BadInput, staged: Staged) -> Feat2VecError:
    """DuckDB names the text that it could not cast and its column, but not the row."""
    found = re.search(r"Conversion Error.*?['\"](.*)['\"].* source column (.+)", error.message)
    if found is None or found[2] not in staged.connection.table("rows").columns:
        return error
    sql = f"SELECT _file, _line FROM rows WHERE {sql_name(found[2])}::VARCHAR = ? LIMIT 1"
    for file, line in staged.connection.execute(sql, [found[1]]).fetchall():
        return error.at(f"{staged.origins[file]} {line}")
    return error


class _Result(Cells):
    """A query's rows. As far as it keeps `_file` and `_line`, they are placed by those."""

    def __init__(self, staged: Staged, query: str, wanted: list[str], origin: str) -> None:
        super().__init__(wanted)
        self.separator, self._staged = staged.separator, staged
        statements = staged.connection.extract_statements(query)
        if [statement.type.name for statement in statements] != ["SELECT"]:
            raise BadInput(f"{origin}: expected one SELECT")
        staged.connection.sql(query).create_view("_result")
        header = staged.connection.sql("FROM _result").columns
        self.files = array("i") if "_file" in header else None
        """Each row's position in the staged files."""
        self._lines = array("q") if "_line" in header else None
        places = [header.index(name) if name in header else 0 for name in ("_file", "_line")]
        positions = [*find_columns(wanted, header, origin), *places]
        rows = fetch_rows(staged.connection, "FROM _result", positions)
        self.add(f"{origin}, row", self._numbered(rows, origin))

    def _numbered(self, rows: Iterator[Sequence[Any]], origin: str) -> Iterator[NumberedRow]:
        """The last two cells of each row are its file and line."""
        positions = {file.name: at for at, file in enumerate(self._staged.files)}
        for number, row in enumerate(rows, 1):
            if self.files is not None:
                if not isinstance(row[-2], str) or row[-2] not in positions:
                    raise BadInput(f"{origin}, row {number}: `_file` names none of its files")
                self.files.append(positions[row[-2]])
            if self._lines is not None:
                self._lines.append(row[-1] if type(row[-1]) is int and 0 < row[-1] < 2**63 else 0)
            yield number, row

    def place(self, row: int) -> str:
        files = self._staged.files
        if not (self._lines and self._lines[row]) or (self.files is None and len(files) > 1):
            return super().place(row)
        file = files[self.files[row] if self.files else 0]
        return f"{self._staged.origins[file.name]} {self._lines[row]}"
