"""How many rows each file of a glob held, for a table whose query does not keep `_file`.

Such a table's rows cannot be traced to their files, so the data check compares the files instead.
"""

from collections.abc import Mapping
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from feat2vec.model.sources.exported import File
from feat2vec.service.store.rows import NO_DIGEST, Row, file_digest, select_rows
from feat2vec.service.store.tables import records


class _Size(NamedTuple):
    rows: int
    exported: float


class FileSizes:
    """The files of the last import beside those of this one."""

    def __init__(self, connection: sa.Connection, name: str, sizes: Mapping[File, int]) -> None:
        self._name = f"{name}/files"
        stored = select_rows(connection, records, self._name)
        self._before = {row.key: _Size(*orjson.loads(str(row.data))) for row in stored}
        self._now = {_key(file): _Size(rows, file.exported) for file, rows in sizes.items()}
        self._remaining = {_key(file): file.name for file in sizes if _key(file) in self._before}

    @property
    def is_known(self) -> bool:
        return bool(self._before and self._now)

    @property
    def remaining(self) -> dict[str, tuple[int, int]]:
        """For each file that both imports read, its rows then and now."""
        return {
            name: (self._before[key].rows, self._now[key].rows)
            for key, name in self._remaining.items()
        }

    @property
    def share_left(self) -> float:
        """The share of the table that may have left with whole files. While no other file was
        written again, they are the cause of any loss."""
        left = sum(size.rows for key, size in self._before.items() if key not in self._now)
        if not left:
            return 0
        if all(self._before[key] == self._now[key] for key in self._remaining):
            return 1
        return left / sum(size.rows for size in self._before.values())

    def changes(self) -> tuple[str, list[Row]]:
        """A `table_name`, and the rows to stage under it."""
        written = (
            Row(key, orjson.dumps(tuple(size)).decode(), source_digest=NO_DIGEST)
            for key, size in self._now.items()
            if size != self._before.get(key)
        )
        return self._name, [*written, *map(Row, self._before.keys() - self._now.keys())]


def _key(file: File) -> str:
    return f"{file_digest(file):x}"
