"""The rows of the SQL tables `records` and `staged`, and how they are read and written by key."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked, fingerprint
from feat2vec.model.records import KEY_JOINT, Record, to_json
from feat2vec.model.schema import Table
from feat2vec.model.sources.exported import File
from feat2vec.service.store.merge import NEVER, Stored, Write, put

NO_DIGEST = 0
"""The `source_digest` of what is in the source, but deleted."""
AFTER_JOINT = chr(ord(KEY_JOINT) + 1)


class Row(NamedTuple):
    """The columns after `table_name`. A row with a revision and no data is a tombstone."""

    key: str
    """For an interaction, it starts with its first ref."""
    data: str | None = None
    """JSON."""
    second_ref: str | None = None
    """Even a tombstone has it, so that erasing that record finds the row."""
    source_digest: int | None = None
    """The hash of the source's record, if the last import found one."""
    source_file: int | None = None
    """The hash of the name of the file in a glob that held it."""
    writes: str | None = None
    """A JSON list of `Stored.put_at` and `Stored.writes`. A written row without one counts as PUT
    whole. Such a row may hold here the `data` that the import wrote, until the next import."""
    revision: int | None = None
    """Of the last write over HTTP. None once an import has replaced all that was written."""
    written_at: float | None = None
    erased_revision: int | None = None
    """Of the last DELETE, whatever followed."""
    erased_at: float | None = None
    restored_at: float | None = None
    """When the PUT came that followed it."""

    @property
    def time(self) -> float:
        return NEVER if self.written_at is None else self.written_at

    @property
    def is_tombstone(self) -> bool:
        return self.data is None and self.revision is not None

    @property
    def is_empty(self) -> bool:
        """In `staged`, such a row stands for a removal."""
        return self == Row(self.key)

    def stored(self, table: Table) -> Stored | None:
        if self.data is None and self.revision is None:
            return None
        values = None if self.data is None else orjson.loads(self.data)
        is_in_source = self.source_digest is not None
        if isinstance(kept := self.writes and orjson.loads(self.writes), list):
            put_at, fields = kept
            writes = {field: Write(*write) for field, write in fields.items()}
            return Stored(values, writes, NEVER if put_at is None else put_at, is_in_source)
        if values is None or self.written_at is None:
            return Stored(values, is_in_source=is_in_source)
        if isinstance(kept, dict):
            return put(Stored(kept, is_in_source=is_in_source), values, table.stored, self.time)
        writes = dict.fromkeys([*table.stored, *values], Write(self.written_at))
        return Stored(values, writes, self.written_at, is_in_source)

    def after_put(self, table: Table, record: Record, revision: int, at: float) -> "Row":
        """What `merge.put` makes of it. Where it can, it leaves the digests to `stored`,
        as they would triple the time of a PUT."""
        key, imported, second_ref, digest, file, writes = self[:6]
        if digest is None:
            writes = None
        elif self.revision is None:
            writes = imported
        elif not (writes and writes.startswith("{")):
            writes = _writes_json(put(self.stored(table), record, table.stored, at))
        row = Row(key, to_json(record).decode(), second_ref, digest, file, writes, revision, at)
        if self.erased_revision is None:
            return row
        restored_at = at if self.restored_at is None else self.restored_at
        return row._replace(
            erased_revision=self.erased_revision, erased_at=self.erased_at, restored_at=restored_at
        )

    def written(self, stored: Stored, revision: int | None, at: float) -> "Row":
        return self._replace(revision=revision, written_at=at).holding(stored)

    def holding(self, stored: Stored) -> "Row":
        """This row with that record. Its `revision` and `written_at` must be set already."""
        data = None if stored.values is None else to_json(stored.values).decode()
        if stored.is_in_source:
            is_implied = self.revision is None or (data is None and not stored.writes)
        else:
            is_implied = data is None or stored.put_at == self.written_at
        return self._replace(data=data, writes=None if is_implied else _writes_json(stored))


def _writes_json(stored: Stored) -> str:
    put_at = None if stored.put_at == NEVER else stored.put_at
    return orjson.dumps([put_at, stored.writes], tuple, orjson.OPT_SORT_KEYS).decode()


_SELECT = f"SELECT {', '.join(Row._fields)} FROM"
_ON_CONFLICT = "ON CONFLICT (table_name, key) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in Row._fields[1:]
)


def owner_of(table_name: str) -> str:
    """Rows that hold no records, but facts about a table, have the `table_name` `TABLE/KIND`. No
    table's own name holds a slash."""
    return table_name.partition("/")[0]


def file_digest(file: File | None) -> int | None:
    return None if file is None else fingerprint(os.fsencode(file.name))


def columns_of(target: sa.FromClause) -> list[sa.ColumnElement[Any]]:
    return [target.c[name] for name in Row._fields]


def select_rows(
    connection: sa.Connection, target: sa.Table, name: str, *conditions: sa.ColumnElement[bool]
) -> list[Row]:
    query = sa.select(*columns_of(target)).where(target.c.table_name == name, *conditions)
    return list(map(Row._make, connection.execute(query).all()))


def rows_at(
    connection: sa.Connection, name: str, keys: Iterable[str], condition: str = "true"
) -> Iterator[Row]:
    """Of `records`. Plain SQL, as SQLAlchemy takes longer to expand a list than the query takes."""
    select = f"{_SELECT} records WHERE {condition} AND table_name ="
    for chunk in chunked(keys):
        if connection.dialect.name == "sqlite":
            sql = f"{select} ? AND key IN (?{', ?' * (len(chunk) - 1)})"
            found = connection.exec_driver_sql(sql, (name, *chunk))
        else:
            found = connection.exec_driver_sql(f"{select} %s AND key = ANY(%s)", (name, chunk))
        yield from map(Row._make, found.all())


def rows_under(
    connection: sa.Connection, target: sa.Table, name: str, prefixes: Iterable[str]
) -> Iterator[Row]:
    """The rows whose key is one of `prefixes`, or adds further parts to one. Both statements force
    one range scan of the primary key for each prefix."""
    table = target.name
    in_range = f"key >= column1 AND key < column1 || '{AFTER_JOINT}'"
    for chunk in chunked(set(prefixes)):
        if connection.dialect.name == "sqlite":
            values = ", ".join(["(?)"] * len(chunk))
            sql = f"{_SELECT} (VALUES {values}) CROSS JOIN {table} ON table_name = ? AND {in_range}"
            found = connection.exec_driver_sql(sql, (*chunk, name))
        else:
            scan = f"{_SELECT} {table} WHERE table_name = %s AND {in_range} OFFSET 0"
            sql = f"SELECT r.* FROM unnest(%s::text[]) AS p (column1), LATERAL ({scan}) AS r"
            found = connection.exec_driver_sql(sql, (chunk, name))
        yield from map(Row._make, found.all())


def delete_rows(
    connection: sa.Connection, target: sa.Table, name: str, keys: Iterable[str]
) -> None:
    for chunk in chunked(keys):
        connection.execute(
            target.delete().where(target.c.table_name == name, target.c.key.in_(chunk))
        )


def upsert(
    connection: sa.Connection, target: sa.Table, name: str, rows: Iterable[Sequence[Any]]
) -> None:
    """Inserts or replaces rows with distinct keys. Last columns that all rows leave out are null.
    Uses plain SQL on tuples, which is several times faster than SQLAlchemy statements on dicts."""
    for chunk in chunked(rows, 5000):
        # A null takes longer to send than a value, so columns of nothing else are left out.
        columns = {
            column: cells
            for column, cells in zip(Row._fields, zip(*chunk))
            if cells[0] is not None or cells.count(None) < len(cells)
        }
        if connection.dialect.name == "sqlite":
            values = f"VALUES (?{', ?' * len(columns)})"
            parameters: Any = list(zip(repeat(name), *columns.values()))
        else:
            types = {sa.BigInteger: "int8", sa.Double: "float8", sa.Text: "text"}
            arrays = (f"%b::{types[type(target.c[column].type)]}[]" for column in columns)
            values = f"SELECT %s, * FROM unnest({', '.join(arrays)})"
            parameters = (name, *map(list, columns.values()))
        insert = f"INSERT INTO {target.name} (table_name, {', '.join(columns)}) {values}"
        connection.exec_driver_sql(f"{insert} {_ON_CONFLICT}", parameters)
