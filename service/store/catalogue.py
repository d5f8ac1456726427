"""Records in SQL, the source of truth: writes, reads and the change feed."""

import time
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import orjson
import sqlalchemy as sa

from feat2vec.model.arrays.columns import Column
from feat2vec.model.errors import NotFound, show
from feat2vec.model.records import Record, Rows, check_unique, keys_of, to_json
from feat2vec.model.schema import Schema, Table
from feat2vec.service.store import interactions
from feat2vec.service.store.database import Database
from feat2vec.service.store.interaction_pages import Page, read_page
from feat2vec.service.store.interactions import IS_MARKER, InteractionBatch, naming, read_record
from feat2vec.service.store.tables import records, state, upsert


class State(NamedTuple):
    revision: int
    import_id: str
    served: str | None


class Change(NamedTuple):
    """An entry of the change feed. `data` is the record's JSON, or None for a tombstone."""

    table: str
    key: str
    data: str | None
    erased_revision: int | None
    written_at: float


class Outcome(NamedTuple):
    """What a write did that skips unknown records."""

    revision: int
    changed: int
    missing: list[Any]


_STATE = sa.select(state.c.revision, state.c.import_id, state.c.served)
_NEXT_REVISION = state.update().values(revision=state.c.revision + 1).returning(state.c.revision)
_CHANGES = (
    sa.select(*records.c["table_name", "key", "data", "erased_revision", "written_at"])
    .where(records.c.revision > sa.bindparam("since"), ~IS_MARKER)
    .order_by(records.c.revision, records.c.written_at)
)
_WRITE_COLUMNS = ("table_name", "key", "data", "revision", "written_at")


class Catalogue:
    def __init__(self, database: Database) -> None:
        self.database = database

    def state(self) -> State:
        with self.database.reading() as connection:
            return read_state(connection)

    def schema(self) -> Schema | None:
        """The schema of the last import, if there was one."""
        with self.database.reading() as connection:
            text = connection.scalar(sa.select(state.c.schema))
        return None if text is None else Schema.model_validate_json(text)

    def changes(self, since: int) -> tuple[State, list[Change]]:
        """The change feed: the current value of each record written over HTTP after `since`, in
        the order of writing. A change may be newer than the returned state, and is then returned
        again by the next call."""
        with self.database.reading() as connection:
            now = read_state(connection)
            return now, [] if now.revision == since else read_changes(connection, since)

    def erased(self, since: int) -> list[tuple[str, str]]:
        """The table and id of each record whose last DELETE came after this revision, whatever has
        happened to it since."""
        query = sa.select(records.c.table_name, records.c.key)
        with self.database.reading() as connection:
            found = connection.execute(query.where(records.c.erased_revision > since))
            return [(name, key) for name, key in found]

    def purge(self) -> None:
        """Removes from the database's files what was deleted from its tables."""
        if self.database.is_sqlite:
            with self.database.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def scan(self, name: str) -> Iterator[tuple[str, str]]:
        return ((key, data) for key, data, _ in self._scan(name))

    def _scan(self, name: str) -> Iterator[tuple[str, str, float | None]]:
        query = sa.select(records.c.key, records.c.data, records.c.written_at)
        query = query.where(records.c.table_name == name, records.c.data.is_not(None))
        with self.database.reading() as connection:
            yield from connection.execute(query.execution_options(yield_per=10_000))

    def rows(self, name: str, table: Table) -> Rows:
        """All records of a table, as a model with this schema reads them. Interactions written
        over HTTP come last, in the order of writing."""
        times = array("d")

        def keyed() -> Iterator[tuple[str, Record]]:
            for key, data, written_at in self._scan(name):
                times.append(written_at or 0)
                yield key, read_record(table, data, written_at)

        rows = Rows.of(table, keyed())
        return rows.take(np.argsort(times, kind="stable")) if table.refs and any(times) else rows

    def get(self, name: str, key: str) -> Record:
        with self.database.reading() as connection:
            return _get(connection, name, key)

    def interactions(
        self, name: str, table: Table, refs: Mapping[str, str], limit: int, after: str | None
    ) -> Page:
        """The interactions whose refs hold these ids, newest first."""
        with self.database.reading() as connection:
            return read_page(connection, name, table, refs, limit, after)

    def put(self, name: str, table: Table, new: Sequence[Record]) -> int:
        keyed = list(zip(_distinct_keys(table, new), new))
        with self.database.writing() as connection:
            if not table.refs:
                return _write(connection, name, table, dict(keyed))
            batch = InteractionBatch(name, table)
            batch.put(connection, keyed)
            return _append(connection, interactions.COLUMNS, batch.rows.values())

    def patch(self, name: str, table: Table, key: str, changes: Record) -> tuple[Record, int]:
        with self.database.writing() as connection:
            record = _patched(_get(connection, name, key), changes)
            return record, _write(connection, name, table, {key: record})

    def patch_many(self, name: str, table: Table, patches: Sequence[Record]) -> Outcome:
        """Each patch holds its record's id, and None for a field to clear."""
        changes = dict(zip(_distinct_keys(table, patches), patches))
        with self.database.writing() as connection:
            stored = _find(connection, name, changes)
            new = {key: _patched(stored[key], changes[key]) for key in changes if key in stored}
            missing = [key for key in changes if key not in stored]
            return Outcome(_write(connection, name, table, new), len(new), missing)

    def delete(self, schema: Schema, name: str, key: str) -> int:
        with self.database.writing() as connection:
            outcome = _erase(connection, schema, name, [key])
            if outcome.missing:
                raise _not_found(name, key)
            return outcome.revision

    def delete_many(self, schema: Schema, name: str, named: Sequence[Record]) -> Outcome:
        """Deletes records by their ids, or interactions by their refs and, if given, time."""
        table = schema.tables[name]
        keys = _keys(table, named)
        with self.database.writing() as connection:
            if not table.refs:
                return _erase(connection, schema, name, list(dict.fromkeys(keys)))
            batch = InteractionBatch(name, table)
            found = batch.delete(connection, list(zip(keys, named)))
            revision = _append(connection, interactions.COLUMNS, batch.rows.values())
        missing = [record for record, rows in zip(named, found) if not rows]
        return Outcome(revision, len(set().union(*found)), missing)


def read_state(connection: sa.Connection) -> State:
    return State(*connection.execute(_STATE).one())


def read_changes(connection: sa.Connection, since: int) -> list[Change]:
    return list(map(Change._make, connection.execute(_CHANGES, {"since": since}).all()))


def erase_interactions(
    connection: sa.Connection,
    schema: Schema,
    name: str,
    key: str,
    keep_after_revision: int | None = None,
) -> int:
    """Deletes the interactions that refer to a record, and their tombstones, which hold its id too.
    Returns how many rows there were."""
    erased = 0
    for other, table in schema.tables.items():
        for ref, target in table.refs.items():
            if target == name:
                erase = records.delete().where(records.c.table_name == other)
                if keep_after_revision is not None:
                    erase = erase.where(
                        sa.func.coalesce(records.c.revision, 0) <= keep_after_revision
                    )
                erased += connection.execute(erase.where(naming(table, ref, key))).rowcount
    return erased


def _erase(connection: sa.Connection, schema: Schema, name: str, keys: list[str]) -> Outcome:
    """An id is known if it has a record, or if an interaction names it."""
    known = set(_find(connection, name, keys))
    known.update([key for key in keys if erase_interactions(connection, schema, name, key)])
    revision, times = _next_revision(connection)
    rows = [(name, k, None, revision, at, revision, at) for k, at in zip(keys, times) if k in known]
    upsert(connection, (*_WRITE_COLUMNS, "erased_revision", "erased_at"), rows)
    return Outcome(revision, len(rows), [key for key in keys if key not in known])


def _keys(table: Table, new: Sequence[Record]) -> list[str]:
    named = [*table.stored, *filter(None, [table.id])]
    columns = {field: [record.get(field) for record in new] for field in named}
    return list(keys_of(table, columns, "record {}".format))


def _distinct_keys(table: Table, new: Sequence[Record]) -> list[str]:
    """Refuses an id that comes twice. Rows without ids may repeat, and the last one wins."""
    keys = _keys(table, new)
    if table.id is not None and len(set(keys)) < len(keys):
        check_unique(table, Column.of(keys), "record {}".format)
    return keys


def _find(connection: sa.Connection, name: str, keys: Iterable[str]) -> dict[str, Record]:
    query = sa.select(records.c.key, records.c.data)
    found = connection.execute(query.where(records.c.table_name == name, records.c.key.in_(keys)))
    return {key: orjson.loads(data) for key, data in found if data is not None}


def _get(connection: sa.Connection, name: str, key: str) -> Record:
    if (record := _find(connection, name, [key]).get(key)) is None:
        raise _not_found(name, key)
    return record


def _not_found(name: str, key: str) -> NotFound:
    return NotFound(f"{name} has no record with the id {show(key)}", "id")


def _patched(record: Record, changes: Record) -> Record:
    return {field: value for field, value in (record | changes).items() if value is not None}


def _write(connection: sa.Connection, name: str, table: Table, new: dict[str, Record]) -> int:
    rows = []
    for key, record in new.items():
        data = to_json({field: value for field, value in record.items() if field != table.id})
        rows.append((name, key, data.decode()))
    return _append(connection, _WRITE_COLUMNS, rows)


def _append(
    connection: sa.Connection, columns: tuple[str, ...], rows: Iterable[tuple[Any, ...]]
) -> int:
    """Adds rows to the change feed. They lack the last two columns, `revision` and `written_at`."""
    revision, times = _next_revision(connection)
    upsert(connection, columns, ((*row, revision, at) for row, at in zip(rows, times)))
    return revision


def _next_revision(connection: sa.Connection) -> tuple[int, Iterator[float]]:
    """A new revision, and times for its rows: a microsecond apart, to keep them in order."""
    revision = connection.execute(_NEXT_REVISION).scalar_one()
    return revision, (microseconds / 1e6 for microseconds in count(time.time_ns() // 1000))
