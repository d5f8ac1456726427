"""Records in SQL, the source of truth: writes, reads and the change feed."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import orjson
import sqlalchemy as sa

from feat2vec.model.arrays.columns import Column
from feat2vec.model.errors import NotFound, show
from feat2vec.model.records import Record, Rows, check_unique, keys_of
from feat2vec.model.schema import Schema, Table
from feat2vec.service.store import staging, timeline
from feat2vec.service.store.database import Database
from feat2vec.service.store.interaction_pages import Page, read_page
from feat2vec.service.store.interactions import read_record
from feat2vec.service.store.purge import purge_sqlite
from feat2vec.service.store.rows import owner_of
from feat2vec.service.store.staging import current
from feat2vec.service.store.tables import state
from feat2vec.service.store.writes import Writer


class State(NamedTuple):
    revision: int
    import_id: str
    served: str | None
    stamp: str
    """Of the revision: see timeline.py."""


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


_STATE = sa.select(state.c.revision, state.c.import_id, state.c.served, timeline.STAMP)
_IS_MARKER = current.c.erased_at.is_not(None) & current.c.erased_revision.is_(None)
_CHANGES = (
    sa.select(*current.c["table_name", "key", "data", "erased_revision", "written_at"])
    .where(current.c.revision > sa.bindparam("since"), ~_IS_MARKER)
    .order_by(current.c.revision, current.c.written_at)
)
_DATA = sa.select(current.c.data).where(
    current.c.table_name == sa.bindparam("name"), current.c.key == sa.bindparam("key")
)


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

    def export_times(self) -> dict[str, float]:
        """By table, the time of the export that the last import read."""
        with self.database.reading() as connection:
            return dict(connection.scalar(sa.select(state.c.exported)) or {})

    def changes(self, since: int, stamps: Iterable[str] = ()) -> tuple[State, list[Change]]:
        """The change feed: the current value of each record written over HTTP after `since`, in
        the order of writing. A change may be newer than the returned revision, and is then returned
        again by the next call. Given the stamps of earlier calls, it raises `Diverged` if one is
        lost, and the returned stamp covers the newer changes too."""
        with self.database.reading() as connection:
            now = read_state(connection)
            changes = read_changes(connection, since) if now.revision > since else []
            for stamp in stamps:
                if changes or stamp != now.stamp:
                    if (newest := timeline.successor(connection, stamp)) is None:
                        raise timeline.Diverged("the database has lost writes, as after a restore")
                    now = now._replace(stamp=newest)
        return now, changes

    def erased(self, since: int) -> list[tuple[str, str]]:
        """The table and id of each record whose last DELETE came after this revision, whatever has
        happened to it since."""
        query = sa.select(current.c.table_name, current.c.key)
        with self.database.reading() as connection:
            found = connection.execute(query.where(current.c.erased_revision > since))
            return [(owner_of(name), key) for name, key in found]

    def purge(self) -> None:
        """Removes from the database's files what was deleted from its tables."""
        staging.finish(self.database)
        if self.database.is_sqlite:
            purge_sqlite(self.database)

    def scan(self, name: str) -> Iterator[tuple[str, str]]:
        return ((key, data) for key, data, _ in self._scan(name))

    def _scan(self, name: str) -> Iterator[tuple[str, str, float | None]]:
        query = sa.select(current.c.key, current.c.data, current.c.written_at)
        query = query.where(current.c.table_name == name, current.c.data.is_not(None))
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
            data = connection.scalar(_DATA, {"name": name, "key": key})
        if data is None:
            raise not_found(name, key)
        return dict(orjson.loads(data))

    def interactions(
        self, name: str, table: Table, refs: Mapping[str, str], limit: int, after: str | None
    ) -> Page:
        """The interactions whose refs hold these ids, newest first."""
        with self.database.reading() as connection:
            return read_page(connection, name, table, refs, limit, after)

    def put(self, name: str, table: Table, new: Sequence[Record]) -> Outcome:
        keyed = _without_ids(table, new)
        with self._writing(name, table) as writer:
            if table.refs:
                return Outcome(writer.revision, writer.put_interactions(keyed), [])
            writer.put(keyed)
            return Outcome(writer.revision, len(keyed), [])

    def patch(self, name: str, table: Table, key: str, changes: Record) -> tuple[Record, int]:
        with self._writing(name, table) as writer:
            if not (patched := writer.patch({key: changes})):
                raise not_found(name, key)
            return patched[key], writer.revision

    def patch_many(self, name: str, table: Table, patches: Sequence[Record]) -> Outcome:
        """Each patch holds its record's id, and None for a field to clear."""
        changes = dict(_without_ids(table, patches))
        with self._writing(name, table) as writer:
            patched = writer.patch(changes)
        return Outcome(writer.revision, len(patched), [k for k in changes if k not in patched])

    def delete(self, schema: Schema, name: str, key: str) -> Outcome:
        return self.delete_many(schema, name, [{str(schema.tables[name].id): key}])

    def delete_many(self, schema: Schema, name: str, named: Sequence[Record]) -> Outcome:
        """Deletes records by their ids, or interactions by their refs and, if given, time."""
        table = schema.tables[name]
        keys = _keys(table, named)
        with self._writing(name, table) as writer:
            if not table.refs:
                known = writer.erase(schema, keys := list(dict.fromkeys(keys)))
                return Outcome(writer.revision, len(known), [k for k in keys if k not in known])
            found = writer.delete_interactions(list(zip(keys, named)))
        missing = [record for record, rows in zip(named, found) if not rows]
        return Outcome(writer.revision, len(set().union(*found)), missing)

    @contextmanager
    def _writing(self, name: str, table: Table) -> Iterator[Writer]:
        with self.database.writing() as connection:
            yield Writer(connection, name, table)


def read_state(connection: sa.Connection) -> State:
    return State(*connection.execute(_STATE).one())


def read_changes(connection: sa.Connection, since: int) -> list[Change]:
    return list(map(Change._make, connection.execute(_CHANGES, {"since": since}).all()))


def _keys(table: Table, new: Sequence[Record]) -> list[str]:
    named = [table.id] if table.id else table.stored
    columns = {field: [record.get(field) for record in new] for field in named}
    return list(keys_of(table, columns, "record {}".format))


def _distinct_keys(table: Table, new: Sequence[Record]) -> list[str]:
    """Refuses an id that comes twice. Rows without ids may repeat, and the last one wins."""
    keys = _keys(table, new)
    if table.id is not None and len(set(keys)) < len(keys):
        check_unique(table, Column.of(keys), "record {}".format)
    return keys


def _without_ids(table: Table, new: Sequence[Record]) -> list[tuple[str, Record]]:
    keyed = list(zip(_distinct_keys(table, new), map(dict, new)))
    if table.id is not None:
        for _, record in keyed:
            del record[table.id]
    return keyed


def not_found(name: str, key: str) -> NotFound:
    return NotFound(f"{name} has no record with the id {show(key)}", "id")
