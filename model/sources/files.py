"""Finds a table's files and picks the reader for each."""

import bz2
import codecs
import glob
import gzip
import io
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from feat2vec.model.errors import BadInput
from feat2vec.model.sources.cells import Cells, partition_of
from feat2vec.model.sources.delimited import read_delimited
from feat2vec.model.sources.documents import Documents, add_documents, read_documents
from feat2vec.model.sources.exported import Exported, File
from feat2vec.model.sources.grids import Grid
from feat2vec.model.sources.options import ENCODING_CURE, FileOptions
from feat2vec.model.sources.typed import parquet_columns, read_parquet
from feat2vec.model.sources.workbooks import read_sheet

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_DOCUMENTS = {".json", ".jsonl", ".ndjson"}
_PARQUET = {".parquet", ".pq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
DATA_KINDS = {".csv", ".tsv", ".dat", *_DOCUMENTS, *_PARQUET, *_WORKBOOKS}


class SourceFile(NamedTuple):
    path: Path
    name: str
    """The path as the source names it."""
    exported: float

    @property
    def file(self) -> File:
        return File(self.name, self.exported)


def find_files(folder: Path, pattern: str) -> list[Path]:
    if (folder / pattern).is_file():
        return [folder / pattern]
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if paths := [folder / match for match in matches if (folder / match).is_file()]:
        return paths
    if "://" in pattern:  # the URL is not echoed, as it may hold a password
        raise BadInput('a source cannot be a URL: for a database write source = "env:NAME"')
    raise BadInput(f"{folder / pattern}: no such file")


def source_files(folder: Path, pattern: str) -> list[SourceFile]:
    """`pattern` is a file, a glob, or a folder of Parquet files."""
    files = f"{glob.escape(pattern)}/**/*.parquet" if (folder / pattern).is_dir() else pattern
    return [
        SourceFile(
            path,
            (path if Path(pattern).is_absolute() else path.relative_to(folder)).as_posix(),
            min(time.time(), path.stat().st_mtime),
        )
        for path in find_files(folder, files)
    ]


def read_files(
    folder: Path, pattern: str, wanted: list[str], options: FileOptions
) -> tuple[Cells, Exported]:
    """A folder counts as one export, and each file of a glob as one of its own."""
    cells, ends = Cells(wanted), dict[File, int]()
    for file in source_files(folder, pattern):
        _read_file(file.path, options, cells)
        ends[file.file] = cells.row_count
    cells.check_keys(str(folder / pattern))
    is_one = (folder / pattern).exists()
    return cells, Exported.of_files(ends) if is_one else Exported.from_glob(ends)


def _read_file(path: Path, options: FileOptions, cells: Cells) -> None:
    cells.partition = partition_of(path)
    if is_parquet(path):
        read_parquet(path, cells)
        return
    with open_table(path, options) as table:
        if isinstance(table, Documents):
            add_documents(table, cells)
            return
        positions, constants = cells.locate(table.names, table.origin)
        rows = ((line, [row[at].strip() for at in positions]) for line, row in table.records())
        cells.add(f"{table.origin}, {table.unit}", rows, constants)
        cells.separator = table.separator
        if table.totals:
            table.totals.check(query=None)


@contextmanager
def open_table(path: Path, options: FileOptions) -> Iterator[Grid | Documents]:
    """Any file but Parquet, which DuckDB reads."""
    if is_workbook(path):
        yield read_sheet(path, options)
        return
    if path.suffix.lower() in (".numbers", ".zip"):
        raise BadInput(f"{path}: this is an archive; unpack it, or export its table as CSV")
    with open_text(path, options.encoding, ENCODING_CURE) as file:
        if (kind := kind_of(path)) in _DOCUMENTS:
            yield read_documents(file, str(path), kind == ".json", options.names)
        else:
            yield read_delimited(file, str(path), options)


def column_names(path: Path, options: FileOptions) -> list[str]:
    """A file's header, or the keys of its first records."""
    if is_parquet(path):
        return parquet_columns(path)
    with open_table(path, options) as table:
        if isinstance(table, Grid):
            return table.names
        return list({key: None for _, record in islice(table.records(), 100) for key in record})


def kind_of(path: Path) -> str:
    """The file's extension, ignoring a `.gz` or `.bz2` suffix."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def is_parquet(path: Path) -> bool:
    return kind_of(path) in _PARQUET


def is_workbook(path: Path) -> bool:
    return kind_of(path) in _WORKBOOKS


@contextmanager
def open_text(
    path: Path, encoding: str | None = None, cure: str = "save it again as UTF-8"
) -> Iterator[TextIO]:
    """`cure` is what to do if the file has another encoding."""
    codec = "utf-8-sig" if codecs.lookup(encoding or "utf-8").name == "utf-8" else encoding
    opened = partial(_OPENERS.get(path.suffix.lower(), io.open), path, "rt", encoding=codec)
    try:
        with opened(newline="") as file:
            yield file
    except UnicodeError as error:
        line = 1
        with suppress(UnicodeError, OSError, EOFError), opened(errors="replace") as file:
            line = next((n for n, text in enumerate(file, 1) if "\ufffd" in text), 1)
        problem = f"this is not {encoding or 'UTF-8'} text"
        raise BadInput(f"{path}, line {line}: {problem}; {cure}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: cannot be read: {error}") from error
