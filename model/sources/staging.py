"""Loads a source's files into DuckDB, as the table `rows` that a `query` reads."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, TYPE_CHECKING, Any
from uuid import uuid4

import orjson

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.errors import BadInput
from feat2vec.model.progress import tracked
from feat2vec.model.sources.cells import partition_of, plain_name
from feat2vec.model.sources.documents import Documents
from feat2vec.model.sources.exported import File
from feat2vec.model.sources.files import SourceFile, is_parquet, open_table
from feat2vec.model.sources.grids import Grid, Totals
from feat2vec.model.sources.options import FileOptions
from feat2vec.model.sources.quoting import sql_name, sql_text
from feat2vec.model.sources.typed import duckdb_connection, parquet_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_STRUCT_KEYS = 200
"""An object with more keys is a map whose keys are data, and stays JSON."""
MEMORY_LIMIT = "2GB"
"""Past this, DuckDB works in temporary files."""


@contextmanager
def stage(files: list[SourceFile], options: FileOptions, origin: str) -> Iterator["Staged"]:
    spill = Path(gettempdir(), f".duckdb-{uuid4().hex}")  # made only when needed, then removed
    with duckdb_connection(origin) as connection:
        # One thread gives the same order of rows every time, and so the same model.
        connection.execute(
            f"SET threads = 1; SET memory_limit = '{MEMORY_LIMIT}';"
            f"SET temp_directory = {sql_text(str(spill))}"
        )
        yield Staged(connection, files, options)


class Staged:
    """The table `rows`, and what was noticed while its files were read."""

    def __init__(
        self,
        connection: "DuckDBPyConnection",
        files: list[SourceFile],
        options: FileOptions,
    ) -> None:
        self.connection, self.files = connection, files
        self.separator: str | None = None
        self.origins: dict[str, str] = {}
        """For each `_file`, what precedes a `_line` in a message."""
        self.headers: dict[str, list[str]] = {}
        """The columns of each `_file` that has a header."""
        self.renamed: dict[str, str] = {}
        """The columns that got a number because their name was taken, with that name."""
        self.totals: list[Totals] = []
        self.remarks: list[str] = []
        self._known = options.names
        self._spellings = {"_file": "_file", "_line": "_line"}
        self._text_columns: dict[str, str] = {}
        with TemporaryFile() as grids, TemporaryFile() as objects:
            self._load(_Spool(grids), _Spool(objects), options)

    @property
    def lacking(self) -> dict[str, str]:
        """The columns that only some files have, each with a file that lacks it."""
        names = dict.fromkeys(name for header in self.headers.values() for name in header)
        files = reversed(self.headers.items())
        return {name: file for file, header in files for name in names if name not in header}

    @cached_property
    def sizes(self) -> dict[File, int]:
        """How many rows each file holds."""
        counts = dict(self.connection.sql("SELECT _file, count(*) FROM rows GROUP BY 1").fetchall())
        return {file.file: counts.get(file.name, 0) for file in self.files}

    def _load(self, grids: "_Spool", objects: "_Spool", options: FileOptions) -> None:
        parts = []
        for file in self.files:
            if is_parquet(file.path):
                parts.append(self._parquet_part(file))
                continue
            with open_table(file.path, options) as table:
                self.origins[file.name] = f"{table.origin}, {table.unit}"
                if isinstance(table, Grid):
                    grids.write(self._grid_chunks(table, file))
                else:
                    objects.write(self._objects(table, file))
        if self._text_columns:
            parts.append(self._grids_part(grids))
        if objects.longest:
            parts.append(self._objects_part(objects))
        if not parts:
            raise BadInput(f"{self.files[0].path}: the file has no rows")
        self.connection.execute(f"CREATE TABLE rows AS {' UNION ALL BY NAME '.join(parts)}")

    def _column_names(self, header: Iterable[str]) -> list[str]:
        """Unique names, spelled as in the query or else as in the first file that has them."""
        names: list[str] = []
        for at, written in enumerate(header, 1):
            name, count = self._spelling(written or f"column{at}"), 1
            while name in (*names, "_file", "_line"):
                name = self._spelling(f"{written}_{(count := count + 1)}")
                self.renamed[name] = written
            names.append(name)
        return names

    def _spelling(self, name: str) -> str:
        if (key := name if name in self._spellings else plain_name(name)) not in self._spellings:
            alike = sorted(known for known in self._known if plain_name(known) == key)
            is_same = not alike or name.encode().lower() in (k.encode().lower() for k in alike)
            self._spellings[key] = name if is_same else alike[0]  # SQL ignores only ASCII case
        return self._spellings[key]

    def _partition(self, file: SourceFile, own: Iterable[str]) -> dict[str, str | None]:
        values = {self._spelling(name): v for name, v in partition_of(file.path).items()}
        return {name: value for name, value in values.items() if name not in own}

    def _grid_chunks(self, grid: Grid, file: SourceFile) -> Iterator[dict[str, Any]]:
        names = self._column_names(grid.names)
        partition = self._partition(file, names)
        self.headers[file.name] = names = [*names, *partition]
        keys = [self._text_columns.setdefault(n, f"c{len(self._text_columns)}") for n in names]
        for chunk in tracked(file.name, chunked(grid.records(), 512)):
            lines, rows = zip(*chunk)
            columns: list[Any] = [list(map(str.strip, column)) for column in zip(*rows)]
            columns += ([value] * len(lines) for value in partition.values())
            yield {"file": file.name, "lines": lines, **dict(zip(keys, columns))}
        self.separator = grid.separator
        self.totals += filter(None, [grid.totals])
        self.remarks += grid.remarks

    def _grids_part(self, spool: "_Spool") -> str:
        types = {"file": "VARCHAR", "lines": "BIGINT[]"}
        types |= dict.fromkeys(self._text_columns.values(), "VARCHAR[]")
        cells = (f"nullif(unnest({c}), '') AS {sql_name(n)}" for n, c in self._text_columns.items())
        return (
            f"SELECT {', '.join(cells)}, file AS _file, unnest(lines) AS _line {spool.sql(types)}"
        )

    def _objects(self, documents: Documents, file: SourceFile) -> Iterator[dict[str, Any]]:
        layouts: dict[tuple[str, ...], list[str]] = {}
        partition = self._partition(file, ())
        for number, record in documents.records():
            if (names := layouts.get(keys := tuple(record))) is None:
                names = layouts[keys] = self._column_names(keys)
            named = partition | dict(zip(names, record.values()))
            yield {"file": file.name, "line": number, "record": named}

    def _objects_part(self, spool: "_Spool") -> str:
        """Only JSON's own types are detected, so that a text stays as it is."""
        columns = {"file": "VARCHAR", "line": "BIGINT", "record": "JSON"}
        structure = f"SELECT json_group_structure(record) {spool.sql(columns)}"
        ((found,),) = self.connection.execute(structure).fetchall()
        types = json.dumps({key: _usable(part) for key, part in json.loads(found).items()})
        record = f"json_transform(record, {sql_text(types)})"
        return f"SELECT unnest({record}), file AS _file, line AS _line {spool.sql(columns)}"

    def _parquet_part(self, file: SourceFile) -> str:
        own = self.connection.sql(rows := parquet_sql(file.path)).columns
        names = self._column_names(own)
        partition = self._partition(file, names)
        self.origins[file.name], self.headers[file.name] = f"{file.path}, row", [*names, *partition]
        columns = [f"#{at} AS {sql_name(name)}" for at, name in enumerate(names, 1)]
        for name, value in (partition | {"_file": file.name}).items():
            columns.append(f"{'NULL' if value is None else sql_text(value)} AS {sql_name(name)}")
        return f"SELECT {', '.join(columns)}, row_number() OVER () AS _line FROM ({rows})"


def _usable(structure: Any) -> Any:
    """A JSON structure that DuckDB can make a type of."""
    if isinstance(structure, list):
        return [_usable(structure[0] if structure else "NULL")]
    if isinstance(structure, dict):
        distinct = {key.lower() for key in structure if key}
        if not 0 < len(distinct) == len(structure) <= MAX_STRUCT_KEYS:
            return "JSON"
        return {key: _usable(part) for key, part in structure.items()}
    return {"NULL": "VARCHAR", "UBIGINT": "BIGINT", "HUGEINT": "BIGINT"}.get(structure, structure)


class _Spool:
    """JSON lines through which Python's values reach DuckDB in bulk. The file has no name, so
    that a killed run leaves no records behind."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.longest = file, 0

    def write(self, lines: Iterable[dict[str, Any]]) -> None:
        for line in lines:
            try:
                self.longest = max(self.longest, self._file.write(orjson.dumps(line) + b"\n"))
            except orjson.JSONEncodeError as error:
                raise BadInput(f"{line['file']}, row {line.get('line')}: {error}") from error

    def sql(self, types: dict[str, str]) -> str:
        self._file.seek(0)
        columns = ", ".join(f"{name}: '{kind}'" for name, kind in types.items())
        return (
            f"FROM read_ndjson('/dev/fd/{self._file.fileno()}', columns = {{{columns}}}, "
            f"maximum_object_size = {max(self.longest + 1, 1 << 20)})"
        )
