"""From the paths that `init` is given to sources: daily files become one glob, and a file
without a header gets names for its columns."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from feat2vec.model.errors import BadInput, listed
from feat2vec.model.sources.cells import plain_name
from feat2vec.model.sources.files import (
    DATA_KINDS,
    SourceFile,
    column_names,
    find_files,
    is_parquet,
    kind_of,
    open_table,
    source_files,
)
from feat2vec.model.sources.grids import Grid, is_data
from feat2vec.model.sources.options import FileOptions

ROWS_COMPARED = 500
_LOG_COLUMNS = {
    "rating": r"-?(\d|10)(\.\d+)?",
    "event": r"[a-z_-]{2,20}",
    "time": r"\d{9,13}(\.0)?|\d{4}-\d\d-\d\d.*",
}
_MONTH = (
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?"
)
_PART = rf"(?:\d+|(?<![a-z])(?:{_MONTH})(?![a-z]))"
_SERIAL = re.compile(rf"\(?{_PART}(?:[-_. T]?{_PART})*\)?", re.IGNORECASE)
"""The part of a path that counts the days or the files."""


@dataclass
class Input:
    stem: str
    """What to call its table."""
    pattern: str
    """The config's `source`."""
    config_folder: Path
    options: FileOptions
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.files: list[SourceFile] = source_files(self.config_folder, self.pattern)


def find_inputs(paths: Sequence[Path], config_folder: Path, options: FileOptions) -> list[Input]:
    inputs = []
    for stem, pattern in dict.fromkeys(_patterns(paths, config_folder, options)):
        inputs.append(found := Input(stem, pattern, config_folder, options))
        _check_header(found)
    return inputs


def _patterns(paths: Sequence[Path], base: Path, options: FileOptions) -> Iterator[tuple[str, str]]:
    def relative(path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, base.resolve())).as_posix()

    series: dict[str, list[Path]] = defaultdict(list)
    in_folders: set[Path] = set()
    for path in paths:
        files = _data_files(path) if path.is_dir() else find_files(Path(), str(path))
        if not path.exists() and _are_alike(files, options):
            yield _stem(path.resolve()), relative(path)
            continue
        in_folders.update(files if path.is_dir() else ())
        for file in files:
            folder = relative(path if path.is_dir() else file.parent)
            series[_as_glob(relative(file), folder)].append(file)
    for pattern, files in series.items():
        is_series = len(files) > 1 or (files[0] in in_folders and "*" in pattern)
        narrower = re.sub(r"(?<!\[)\*", "[0-9]*", pattern)
        exact = [each for each in (pattern, narrower) if is_series and _matches(each, base, files)]
        if exact and _are_alike(files, options):
            yield _stem((base / exact[0]).resolve()), exact[0]
        else:
            yield from ((file.name.partition(".")[0], relative(file)) for file in files)


def _data_files(folder: Path) -> list[Path]:
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    found = [
        path
        for path in files
        if kind_of(path) in DATA_KINDS
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise BadInput(f"{folder}: no file ends in {listed(sorted(DATA_KINDS))}")
    return found


def _as_glob(path: str, folder: str) -> str:
    """The path with a star for each serial number or partition value below the folder."""
    head = "" if not path.startswith(f"{folder}/") else f"{folder}/"
    *folders, name = glob.escape(path.removeprefix(head)).split("/")
    folders = [re.sub("=.*", "=*", _SERIAL.sub("*", each)) for each in folders]
    stem, suffix = re.split(r"(?=(?:\.[A-Za-z]\w*)*$)", name, maxsplit=1)
    is_part = stem.startswith("part-") or any("=" in each for each in folders)
    stem = "*" if is_part else _SERIAL.sub("*", stem)
    return glob.escape(head) + "/".join([*folders, re.sub(r" ?\*+", "*", stem) + suffix])


def _matches(pattern: str, base: Path, files: list[Path]) -> bool:
    found = glob.glob(pattern, root_dir=base)  # noqa: PTH207
    return {(base / path).resolve() for path in found} == {path.resolve() for path in files}


def _are_alike(files: list[Path], options: FileOptions) -> bool:
    """Whether files share most columns, or have no header and the same number of columns."""
    headers = [column_names(file, options) for file in (files[0], files[-1])]
    first, last = (set(map(plain_name, header)) for header in headers)
    if 2 * len(first & last) > len(first | last):
        return True
    return len(headers[0]) == len(headers[1]) and _headerless_rows(files[0], options) is not None


def _stem(pattern: Path) -> str:
    """The last part of a glob that holds a word."""
    for part in reversed(pattern.parts):
        if "=" not in part and (stem := re.sub(r"\[.*?\]|[*?]", "", part.partition(".")[0])):
            stem = stem.strip("-_ ")
            if stem and stem != "part":
                return stem
    return "records"


def _headerless_rows(path: Path, options: FileOptions) -> list[list[str]] | None:
    """A file's first rows, if the very first is a record like the others."""
    if is_parquet(path):
        return None
    with open_table(path, options) as table:
        if not isinstance(table, Grid):
            return None
        rest = [row for _, row in islice(table.records(), ROWS_COMPARED)]
        return [table.written_names, *rest] if is_data(table.written_names, rest) else None


def _check_header(source: Input) -> None:
    path = source.files[0].path
    if rows := _headerless_rows(path, source.options):
        names = _invented_names(rows)
        source.options = source.options._replace(columns=names)
        source.notices.append(
            f"{path} has no header, so its columns are called {listed(names)}; for a better "
            "guess, run `init` on a copy with a header"
        )


def _invented_names(rows: list[list[str]]) -> tuple[str, ...]:
    """Published logs start with a user and an item. A rating, an event or a time may follow."""
    columns = [[cell.strip() for cell in column] for column in zip(*rows)]
    numbered = [f"column{at}" for at in range(1, len(columns) + 1)]
    names = ["user", "item", *numbered[2:]]
    for name, pattern in _LOG_COLUMNS.items():
        found = (at for at in range(2, len(columns)) if _all_match(pattern, columns[at]))
        if (at := next(found, None)) is not None:
            names[at] = name
    is_pair = all(_all_match(r"\S+", column) for column in columns[:2])
    user_repeats, item_repeats = (len(set(column)) < len(column) for column in columns[:2])
    if "time" in names:
        is_log = user_repeats or (item_repeats and names[2:] in (["time"], ["rating", "time"]))
    else:
        is_log = user_repeats and names[2:] in ([], ["rating"], ["event"])
    return tuple(names if is_pair and is_log else numbered)


def _all_match(pattern: str, cells: list[str]) -> bool:
    return all(re.fullmatch(pattern, cell) for cell in cells)
