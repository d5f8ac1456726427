"""Removes erased records from SQLite's files."""

import time

import sqlalchemy as sa

from feat2vec.model.errors import Unavailable
from feat2vec.service.store.database import Database
from feat2vec.service.store.tables import records, state

WAIT_SECONDS = 60


def purge_sqlite(database: Database) -> None:
    """`secure_delete` zeroes what is deleted, but not the copies that rows left in pages when the
    B-tree moved them. Only VACUUM removes those. It holds the write lock, so it runs only after
    an erasure, and until an import has seen that: an earlier one may have staged the record."""
    with database.reading() as connection:
        query = sa.select(state.c.purged_revision, state.c.imported_revision)
        purged, imported = connection.execute(query).one()
        if not connection.scalar(sa.select(sa.exists().where(records.c.erased_revision > purged))):
            return
        connection.exec_driver_sql("VACUUM")
        _empty_log(connection)
    with database.writing() as connection:
        connection.execute(state.update().values(purged_revision=imported))


def _empty_log(connection: sa.Connection) -> None:
    """A checkpoint blocks writers while it waits for readers, so each attempt is short."""
    deadline = time.monotonic() + WAIT_SECONDS
    timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    connection.exec_driver_sql("PRAGMA busy_timeout = 500")
    try:
        while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            if time.monotonic() > deadline:
                raise Unavailable("a long read keeps erased records in SQLite's log: prune again")
            time.sleep(0.5)
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {timeout}")
