"""What a PUT or a delete does to the rows of an interactions table.

A deleted row becomes a tombstone under its own key, which the change feed reports. Deleting a whole
pair of refs also leaves a marker, which keeps out those of its rows that a source brings later.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import orjson

from feat2vec.model.fields.date import iso_of, seconds_of
from feat2vec.model.records import KEY_JOINT, REPEAT_JOINT, Record, reread
from feat2vec.model.schema import Table
from feat2vec.service.store.rows import Row

MARKER_SUFFIX = KEY_JOINT + "*"
"""Ends a marker's key. Its `erased_at` is the highest counter that the deletion covers."""


def second_ref_of(table: Table, key: str) -> str | None:
    return key.split(KEY_JOINT)[1] if table.refs else None


def tombstone(key: str, write: Row) -> Row:
    """For a row of the source that this write covers."""
    return Row(
        key, None, key.split(KEY_JOINT)[1], revision=write.revision, written_at=write.written_at
    )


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


def is_deleted_by(marker: Row, table: Table, key: str) -> bool:
    """Whether a row of a deleted pair cannot be shown to be later than the deletion."""
    time, until = time_of(table, key), marker.written_at if table.is_dated else marker.erased_at
    return time is None or until is None or time <= until


def overtaken(table: Table, writes: Mapping[str, Row], rows: Iterable[Row]) -> list[Row]:
    """Tombstones for those of an import's rows that a write during training covers. They take that
    write's revision, so an index of the import finds them in the feed."""
    tombstones = {}
    for row in rows:
        write, marker = (
            writes.get(without_repeat(row.key)),
            writes.get(pair_of(row.key) + MARKER_SUFFIX),
        )
        if (
            marker
            and marker.time > row.time
            and (row.revision or is_deleted_by(marker, table, row.key))
        ):
            write = marker
        if write and row.data is not None and write.time > row.time:
            tombstones[row.key] = tombstone(row.key, write)
    return list(tombstones.values())


def read_record(table: Table, data: str, written_at: float | None) -> Record:
    """A stored record as models read it: one written without its date happened when written."""
    record = reread(table, orjson.loads(data))
    if written_at is not None and table.is_dated:
        record.setdefault(str(table.time), iso_of(written_at))
    return record


class InteractionBatch:
    """What one request changes, in the order of its records."""

    def __init__(self, table: Table, rows_under: Callable[[list[str]], Iterable[Row]]) -> None:
        self.changes: dict[str, Record | None] = {}
        """None deletes the row."""
        self.before: dict[str, Row] = {}
        """The rows that the request may touch."""
        self._table, self._rows_under = table, rows_under
        self._live: dict[str, set[str]] = defaultdict(set)
        """By pair, the keys of those that exist."""

    def put(self, keyed: list[tuple[str, Record]]) -> None:
        self._load([pair_of(key) if self._withdraws(r) else key for key, r in keyed])
        for key, record in keyed:
            if self._withdraws(record):
                self._delete_pair(pair_of(key))
            else:
                self._delete(self._with_repeats(key))
                self._live[pair_of(key)].add(key)
                self._write(key, record)

    def delete(self, keyed: list[tuple[str, Record]]) -> list[list[str]]:
        """For each record, the keys of the rows that it named before the request."""
        self._load([key if self._has_time(r) else pair_of(key) for key, r in keyed])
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

    def _load(self, prefixes: list[str]) -> None:
        for row in self._rows_under(prefixes):
            self.before[row.key] = row
            if row.data is not None:
                self._live[pair_of(row.key)].add(row.key)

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
        key = pair + MARKER_SUFFIX
        if (earlier := self.before.get(key)) and earlier.erased_at is not None:
            counters.append(earlier.erased_at)
        self.before[key] = Row(
            key, None, second_ref_of(self._table, key), erased_at=max(counters, default=math.inf)
        )
        self._delete(self._live[pair])
        self._write(key, None)

    def _write(self, key: str, record: Record | None) -> None:
        self.changes.pop(key, None)  # a key that comes twice takes its later place
        self.changes[key] = record
