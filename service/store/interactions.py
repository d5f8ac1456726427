"""What a PUT or a delete does to the rows of an interactions table.

A deleted row becomes a tombstone under its own key, which the change feed reports. Deleting a whole
pair of refs also leaves a marker, which keeps out those of its rows that a source brings later.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.fields.date import iso_of, seconds_of
from feat2vec.model.records import KEY_JOINT, REPEAT_JOINT, Record, reread, to_json
from feat2vec.model.schema import Table
from feat2vec.service.store.tables import records, upsert

MARKER_SUFFIX = KEY_JOINT + "*"
IS_MARKER = records.c.erased_at.is_not(None) & records.c.erased_revision.is_(None)
COLUMNS = ("table_name", "key", "data", "second_ref", "erased_at", "revision", "written_at")
_AFTER_JOINT = chr(ord(KEY_JOINT) + 1)


class HttpWrite(NamedTuple):
    """A record whose last write came over HTTP."""

    data: str | None
    at: float
    source_digest: int | None = None
    erased_at: float | None = None
    """In a marker, the highest counter that the deletion covers."""


def pair_of(key: str) -> str:
    """The part of an interaction's key that holds its two refs."""
    return KEY_JOINT.join(key.split(KEY_JOINT, 2)[:2])


def without_repeat(key: str) -> str:
    """The key that a source's repeated row shares with its first occurrence."""
    return key.rpartition(REPEAT_JOINT)[0] if key.find(REPEAT_JOINT, len(pair_of(key))) > 0 else key


def time_of(table: Table, key: str) -> float | None:
    """The Unix time or the counter in an interaction's key, if it holds one."""
    with suppress(IndexError, ValueError):
        text = key.split(KEY_JOINT)[2]
        return seconds_of(text) if table.is_dated else float(text)
    return None


def is_deleted_by(marker: HttpWrite, table: Table, key: str) -> bool:
    """Whether a row of a deleted pair cannot be shown to be later than the deletion."""
    time, until = time_of(table, key), marker.at if table.is_dated else marker.erased_at
    return time is None or until is None or time <= until


def read_record(table: Table, data: str, written_at: float | None) -> Record:
    """A stored record as models read it: one written without its date happened when written."""
    record = reread(table, orjson.loads(data))
    if written_at is not None and table.is_dated:
        record.setdefault(str(table.time), iso_of(written_at))
    return record


def naming(table: Table, ref: str, key: str) -> sa.ColumnElement[bool]:
    """The condition on rows whose field `ref` holds `key`, in a form that an index answers."""
    if ref == next(iter(table.refs)):
        return (records.c.key > key + KEY_JOINT) & (records.c.key < key + _AFTER_JOINT)
    return records.c.second_ref == key


def row_of(
    name: str, key: str, data: str | None = None, erased_at: float | None = None
) -> tuple[Any, ...]:
    """The values of `COLUMNS` up to the revision. Even a tombstone has its second ref, so that
    erasing that record finds it."""
    return name, key, data, key.split(KEY_JOINT)[1], erased_at


class InteractionBatch:
    """The rows that one request writes, in the order of its records."""

    def __init__(self, name: str, table: Table) -> None:
        self.rows: dict[str, tuple[Any, ...]] = {}
        self._name, self._table = name, table
        self._live: dict[str, set[str]] = defaultdict(set)
        """By pair, the keys of the rows that exist, among those that the request may touch."""
        self._deleted_counters: dict[str, float] = {}

    def put(self, connection: sa.Connection, keyed: list[tuple[str, Record]]) -> None:
        self._load(connection, (pair_of(k) if self._withdraws(r) else k for k, r in keyed))
        for key, record in keyed:
            if self._withdraws(record):
                self._delete_pair(pair_of(key))
            else:
                self._delete(self._with_repeats(key))
                self._live[pair_of(key)].add(key)
                self._write(key, to_json(record).decode())

    def delete(self, connection: sa.Connection, keyed: list[tuple[str, Record]]) -> list[list[str]]:
        """For each record, the keys of the rows that it named before the request."""
        self._load(connection, (key if self._has_time(r) else pair_of(key) for key, r in keyed))
        named = [
            self._with_repeats(key) if self._has_time(record) else list(self._live[pair_of(key)])
            for key, record in keyed
        ]
        for (key, record), found in zip(keyed, named):
            if self._has_time(record):
                self._delete(found)
            elif found:
                self._delete_pair(pair_of(key))
        return named

    def _has_time(self, record: Record) -> bool:
        return self._table.time in record

    def _withdraws(self, record: Record) -> bool:
        weight = self._table.weight
        return weight is not None and record.get(weight) == 0 and not self._has_time(record)

    def _load(self, connection: sa.Connection, prefixes: Iterable[str]) -> None:
        for row in _rows_under(connection, self._name, prefixes):
            if row.is_live:
                self._live[pair_of(row.key)].add(row.key)
            elif row.erased_at is not None:
                self._deleted_counters[pair_of(row.key)] = row.erased_at

    def _with_repeats(self, key: str) -> list[str]:
        repeat = key + REPEAT_JOINT
        return [k for k in self._live[pair_of(key)] if k == key or k.startswith(repeat)]

    def _delete(self, keys: Iterable[str]) -> None:
        for key in sorted(keys):
            self._live[pair_of(key)].discard(key)
            self._write(key, None)

    def _delete_pair(self, pair: str) -> None:
        """A counter cannot be compared with the clock, so the marker keeps the highest deleted."""
        times = (time_of(self._table, key) for key in self._live[pair])
        counters = [math.inf if time is None else time for time in times]
        if pair in self._deleted_counters:
            counters.append(self._deleted_counters[pair])
        self._deleted_counters[pair] = max(counters, default=math.inf)
        self._delete(self._live[pair])
        self._write(pair + MARKER_SUFFIX, None, self._deleted_counters[pair])

    def _write(self, key: str, data: str | None, erased_at: float | None = None) -> None:
        self.rows.pop(key, None)  # a key that comes twice takes its later place
        self.rows[key] = row_of(self._name, key, data, erased_at)


def delete_overtaken(connection: sa.Connection, name: str, table: Table, since: int) -> None:
    """Deletes the rows that an import has just added although a write after revision `since`
    covers them. They take that write's revision, so an index of the import finds them in the feed.
    """
    c = records.c
    query = sa.select(c.table_name, c.key, c.revision, c.written_at, c.erased_at)
    found = connection.execute(query.where(c.revision > since))
    writes = {write.key: write for write in found if write.table_name == name}
    tombstones = {}
    for row in _rows_under(connection, name, (key.removesuffix(MARKER_SUFFIX) for key in writes)):
        write = writes.get(without_repeat(row.key))
        if marker := writes.get(pair_of(row.key) + MARKER_SUFFIX):
            deletion = HttpWrite(None, marker.written_at, erased_at=marker.erased_at)
            write = marker if is_deleted_by(deletion, table, row.key) else write
        if write and row.revision is None:
            tombstones[row.key] = (*row_of(name, row.key), write.revision, write.written_at)
    upsert(connection, COLUMNS, tombstones.values())


def _rows_under(connection: sa.Connection, name: str, prefixes: Iterable[str]) -> Iterator[Any]:
    """The rows whose key is one of `prefixes`, or adds further parts to one. Both statements force
    one range scan of the primary key for each prefix."""
    select = "SELECT key, data IS NOT NULL AS is_live, revision, erased_at FROM"
    in_range = f"key >= column1 AND key < column1 || '{_AFTER_JOINT}'"
    for chunk in chunked(set(prefixes)):
        if connection.dialect.name == "sqlite":
            values = ", ".join(["(?)"] * len(chunk))
            sql = f"{select} (VALUES {values}) CROSS JOIN records ON table_name = ? AND {in_range}"
            yield from connection.exec_driver_sql(sql, (*chunk, name)).all()
        else:
            scan = f"{select} records WHERE table_name = %s AND {in_range} OFFSET 0"
            sql = f"SELECT r.* FROM unnest(%s::text[]) AS p (column1), LATERAL ({scan}) AS r"
            yield from connection.exec_driver_sql(sql, (chunk, name)).all()
