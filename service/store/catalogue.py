"""Records in SQL, the source of truth: writes, reads and the change feed."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from feat2vec.model.arrays.columns import Column
from feat2vec.model.errors import NotFound, show
from feat2vec.model.records import KEY_JOINT, Record, Rows, check_unique, keys_of, reread, to_json
from feat2vec.model.schema import Schema, Table
from feat2vec.service.store.database import Database, records, state, upsert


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


_STATE = sa.select(state.c.revision, state.c.import_id, state.c.served)
_NEXT_REVISION = state.update().values(revision=state.c.revision + 1).returning(state.c.revision)
_CHANGES = sa.select(
    records.c.table_name, records.c.key, records.c.data, records.c.erased_revision
).where(records.c.revision > sa.bindparam("since"))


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
        """The change feed: the current value of each record written over HTTP after `since`. A
        change may be newer than the returned state, and is then returned again by the next call."""
        with self.database.reading() as connection:
            now = read_state(connection)
            return now, [] if now.revision == since else read_changes(connection, since)

    def scan(self, name: str) -> Iterator[tuple[str, str]]:
        query = sa.select(records.c.key, records.c.data)
        query = query.where(records.c.table_name == name, records.c.data.is_not(None))
        with self.database.reading() as connection:
            yield from connection.execute(query.execution_options(yield_per=10_000))

    def rows(self, name: str, table: Table) -> Rows:
        """All records of a table, as a model with this schema reads them."""
        stored = self.scan(name)
        return Rows.of(table, ((key, reread(table, orjson.loads(data))) for key, data in stored))

    def get(self, name: str, key: str) -> Record:
        with self.database.reading() as connection:
            return _get(connection, name, key)

    def put(self, name: str, table: Table, new: Sequence[Record]) -> int:
        named = [*table.stored, *filter(None, [table.id])]
        columns = {field: [record.get(field) for record in new] for field in named}
        keys = list(keys_of(table, columns, "record {}".format))
        if table.id is not None and len(set(keys)) < len(keys):
            check_unique(table, Column.of(keys), "record {}".format)
        with self.database.writing() as connection:
            return _write(connection, name, table, dict(zip(keys, new)))

    def patch(self, name: str, table: Table, key: str, changes: Record) -> tuple[Record, int]:
        with self.database.writing() as connection:
            merged = _get(connection, name, key) | changes
            record = {field: value for field, value in merged.items() if value is not None}
            return record, _write(connection, name, table, {key: record})

    def delete(self, schema: Schema, name: str, key: str) -> int:
        with self.database.writing() as connection:
            if not erase_interactions(connection, schema, name, key):
                _get(connection, name, key)  # raises NotFound: no interactions and no record
            revision, now = connection.execute(_NEXT_REVISION).scalar_one(), time.time()
            columns = (
                "table_name",
                "key",
                "data",
                "revision",
                "written_at",
                "erased_revision",
                "erased_at",
            )
            upsert(connection, columns, [(name, key, None, revision, now, revision, now)])
            return int(revision)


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
    """Deletes the interactions that refer to a record, and returns how many there were."""
    count, after_separator = 0, chr(ord(KEY_JOINT) + 1)
    refers_to_key = (
        (records.c.key > key + KEY_JOINT) & (records.c.key < key + after_separator),
        records.c.second_ref == key,
    )
    for other, table in schema.tables.items():
        for target, condition in zip(table.refs.values(), refers_to_key):
            if target == name:
                erase = records.delete().where(records.c.table_name == other, condition)
                if keep_after_revision is not None:
                    erase = erase.where(
                        sa.func.coalesce(records.c.revision, 0) <= keep_after_revision
                    )
                count += connection.execute(erase).rowcount
    return count


def _get(connection: sa.Connection, name: str, key: str) -> Record:
    where = (records.c.table_name == name, records.c.key == key)
    data = connection.scalar(sa.select(records.c.data).where(*where))
    if data is None:
        raise NotFound(f"{name} has no record with the id {show(key)}", "id")
    return dict(orjson.loads(data))


def _write(connection: sa.Connection, name: str, table: Table, new: dict[str, Record]) -> int:
    revision, now = connection.execute(_NEXT_REVISION).scalar_one(), time.time()
    second = list(table.refs)[-1] if table.refs else None
    rows = []
    for key, record in new.items():
        data = to_json({field: value for field, value in record.items() if field != table.id})
        rows.append((name, key, data.decode(), second and record[second], revision, now))
    upsert(connection, ("table_name", "key", "data", "second_ref", "revision", "written_at"), rows)
    return int(revision)
