"""Finds a table's files and picks the reader for each."""

import bz2
import glob
import gzip
import io
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from feat2vec.model.errors import BadInput
from feat2vec.model.sources.cells import Cells, partition_of
from feat2vec.model.sources.delimited import guess_header, read_delimited
from feat2vec.model.sources.documents import add_objects, json_lines, json_list
from feat2vec.model.sources.exported import Exported, File
from feat2vec.model.sources.typed import parquet_columns, read_parquet

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_DOCUMENTS: dict[str, Any] = {".json": json_list, ".jsonl": json_lines, ".ndjson": json_lines}
_PARQUET = {".parquet", ".pq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}


def find_files(folder: Path, pattern: str) -> list[Path]:
    if (folder / pattern).is_file():
        return [folder / pattern]
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if paths := [folder / match for match in matches if (folder / match).is_file()]:
        return paths
    if "://" in pattern:  # the URL is not echoed, as it may hold a password
        raise BadInput('a source cannot be a URL: for a database write source = "env:NAME"')
    raise BadInput(f"{folder / pattern}: no such file")


def read_files(folder: Path, pattern: str, wanted: list[str]) -> tuple[Cells, Exported]:
    """`pattern` is a file, a glob, or a folder of Parquet files, which counts as one export."""
    cells, ends, source = Cells(wanted), dict[File, int](), folder / pattern
    files = f"{glob.escape(pattern)}/**/*.parquet" if source.is_dir() else pattern
    for path in find_files(folder, files):
        name = path if Path(pattern).is_absolute() else path.relative_to(folder)
        file = File(name.as_posix(), min(time.time(), path.stat().st_mtime))
        _read_file(path, cells)
        ends[file] = cells.row_count
    cells.check_keys(str(source))
    exported = Exported.from_glob(ends)
    return cells, Exported(exported.earliest) if source.exists() else exported


def _read_file(path: Path, cells: Cells) -> None:
    cells.partition = partition_of(path)
    if (kind := kind_of(path)) in _PARQUET:
        read_parquet(path, cells)
        return
    with open_text(path) as file:
        if kind in _DOCUMENTS:
            unit = "record" if kind == ".json" else "line"
            add_objects(_DOCUMENTS[kind](file, str(path)), str(path), unit, cells)
        else:
            read_delimited(file, str(path), cells)


def column_names(path: Path) -> list[str]:
    """Every column of a file, for drafting a config."""
    if (kind := kind_of(path)) in _PARQUET:
        return parquet_columns(path)
    with open_text(path) as file:
        if kind not in _DOCUMENTS:
            return guess_header(file, str(path))
        objects = (
            record for _, record in _DOCUMENTS[kind](file, str(path)) if isinstance(record, dict)
        )
        if not (keys := list(dict.fromkeys(chain.from_iterable(objects)))):
            raise BadInput(f"{path}: expected a list of objects")
        return keys


def kind_of(path: Path) -> str:
    """The file's extension, ignoring a `.gz` or `.bz2` suffix."""
    if path.suffix.lower() in _WORKBOOKS:
        raise BadInput(f"{path}: this is a workbook; save its sheet as CSV UTF-8")
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    opener = _OPENERS.get(path.suffix.lower(), io.open)
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: this is not UTF-8 text; save it again as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: cannot be read: {error}") from error
