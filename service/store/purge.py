"""Removes erased records from SQLite's files.

`secure_delete` zeroes the pages that it frees, but not the copies that rows leave in live pages
when a B-tree moves them. VACUUM removes those, but holds the write lock throughout. So each table
is copied in short transactions, while triggers repeat every write, and its old pages are freed.
"""

import time
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from feat2vec.model.errors import Unavailable
from feat2vec.service.store.database import Database
from feat2vec.service.store.locks import locked
from feat2vec.service.store.staging import MIN_BATCH, Condition, Pace, next_batch
from feat2vec.service.store.tables import records, staged, state, table_of_rows

WAIT_SECONDS = 60
_SPARE = table_of_rows("spare", sa.MetaData())
"""The copy while it is filled, and then the original while it is emptied."""
_REMOVE = "DELETE FROM spare WHERE table_name = old.table_name AND key = old.key;"
_ADD = f"INSERT INTO spare VALUES ({', '.join(f'new.{column.name}' for column in _SPARE.c)});"
_TRIGGERS = {"insert": _ADD, "update": _REMOVE + _ADD, "delete": _REMOVE}


def purge_sqlite(database: Database) -> None:
    """Runs only after an erasure, and until an import has seen that: an earlier one may have staged
    the record. One that was killed is done again."""
    (lock := Path(str(database.engine.url.database)).with_suffix(".purge-lock")).touch()
    with locked(lock):
        _drop_spare(database)
        with database.reading() as connection:
            query = sa.select(state.c.purged_revision, state.c.imported_revision)
            purged, imported = connection.execute(query).one()
            is_erased = sa.exists().where(records.c.erased_revision > purged)
            if not connection.scalar(sa.select(is_erased)):
                return
        for table in (records, staged):
            _rewrite(database, table)
        with database.reading() as connection:
            _empty_log(connection)
        with database.writing() as connection:
            connection.execute(state.update().values(purged_revision=imported))


def _rewrite(database: Database, table: sa.Table) -> None:
    with database.writing() as connection:
        _create_spare(connection, table)
    copy = _SPARE.insert().prefix_with("OR IGNORE")
    _in_batches(
        database, table, lambda batch: copy.from_select([*table.c], table.select().where(batch))
    )
    with database.writing() as connection:
        _drop_triggers(connection)
        for old, new in (("spare", "swap"), (table.name, "spare"), ("swap", table.name)):
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")
    _drop_spare(database)


def _create_spare(connection: sa.Connection, table: sa.Table) -> None:
    """SQLite cannot rename an index, so each has two names that take turns."""
    _SPARE.create(connection)
    taken = set(connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars())
    for index in table.indexes:
        name, (column,) = f"{index.name}{'_2' * (index.name in taken)}", index.columns.keys()
        connection.exec_driver_sql(
            f"CREATE INDEX {name} ON spare ({column}) WHERE {column} IS NOT NULL"
        )
    for event, action in _TRIGGERS.items():
        connection.exec_driver_sql(
            f"CREATE TRIGGER spare_{event} AFTER {event} ON {table.name} BEGIN {action} END"
        )


def _drop_triggers(connection: sa.Connection) -> None:
    for event in _TRIGGERS:
        connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS spare_{event}")


def _drop_spare(database: Database) -> None:
    with database.writing() as connection:
        if not sa.inspect(connection).has_table(_SPARE.name):
            return
        _drop_triggers(connection)
    _in_batches(database, _SPARE, _SPARE.delete().where)
    with database.writing() as connection:
        _SPARE.drop(connection)


def _in_batches(
    database: Database, table: sa.Table, statement: Callable[[Condition], sa.Executable]
) -> None:
    """Runs a statement for each batch of a table's rows, in a transaction of its own."""
    c, pace, name = table.c, Pace(database), ""
    while True:
        with database.reading() as connection:
            following = sa.select(sa.func.min(c.table_name)).where(c.table_name > name)
            if (name := connection.scalar(following)) is None:
                return
        pace.size = MIN_BATCH  # this table's rows may be far larger
        after: str | None = ""
        while after is not None:
            with pace.writing() as connection:
                keys, after = next_batch(connection, table, name, after, pace.size)
                connection.execute(statement((c.table_name == name) & keys))


def _empty_log(connection: sa.Connection) -> None:
    """A checkpoint that truncates blocks writers while it copies and while it waits for readers.
    So one that blocks nobody does the copying, and each wait is short."""
    deadline = time.monotonic() + WAIT_SECONDS
    timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql("PRAGMA busy_timeout = 500")
    try:
        while True:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
            if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                return
            if time.monotonic() > deadline:
                raise Unavailable("a long read keeps erased records in SQLite's log: prune again")
            time.sleep(0.5)
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {timeout}")
