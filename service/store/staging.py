"""Makes an import of any size all or none, in transactions so short that writes go on.

An import first puts its rows into `staged`, where nothing reads them. A row with nothing but its
key stands for a removal. One update of `state` commits them all, and from then on they hide the
rows of `records` that have their keys. Last they move there. Whatever a killed trainer leaves, the
next import moves or discards.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.errors import Conflict
from feat2vec.service.store.database import Database
from feat2vec.service.store.rows import columns_of, upsert
from feat2vec.service.store.tables import records, staged, state

Condition = sa.ColumnElement[bool]

BATCH_SECONDS = 0.5
MIN_BATCH, MAX_BATCH = 200, 50_000
PAUSE_SECONDS = 0.15
"""SQLite has no queue of writers: one that waits tries again every 0.1 s."""

IS_COMMITTED = state.c.staged_for == state.c.import_id
_is_committed = sa.exists().where(IS_COMMITTED)
_is_hidden = sa.exists().where(
    staged.c.table_name == records.c.table_name, staged.c.key == records.c.key, _is_committed
)
current = sa.union_all(
    sa.select(records.c.table_name, *columns_of(records)).where(~_is_hidden),
    sa.select(staged.c.table_name, *columns_of(staged)).where(_is_committed),
).subquery("current_records")
"""What readers read: `records` as it will be once the committed rows have moved."""


class Pace:
    """Sizes batches by the time that the last one held the write lock, and leaves gaps."""

    def __init__(self, database: Database) -> None:
        self.size = MIN_BATCH
        self._database, self._held_since_pause, self._next_start = database, 0.0, 0.0

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        time.sleep(max(self._next_start - time.monotonic(), 0))
        with self._database.writing() as connection:
            started = time.monotonic()
            yield connection
        held = time.monotonic() - started
        growth = BATCH_SECONDS / max(held, BATCH_SECONDS / 2)
        self.size = min(max(int(self.size * growth), MIN_BATCH), MAX_BATCH)
        self._held_since_pause += held
        if self._held_since_pause > BATCH_SECONDS / 2:
            self._held_since_pause, self._next_start = 0.0, time.monotonic() + PAUSE_SECONDS


def next_batch(
    connection: sa.Connection, target: sa.Table, name: str, after: str, size: int
) -> tuple[Condition, str | None]:
    """The condition on the next keys, and the last of them. That is None if no others follow."""
    c = target.c
    following = sa.select(c.key).where(c.table_name == name, c.key > after)
    last = connection.scalar(following.order_by(c.key).offset(size).limit(1))
    return (c.key > after) & (sa.true() if last is None else c.key <= last), last


class Staging:
    """One import's use of `staged`. A later import takes it over, and this one then fails."""

    def __init__(self, database: Database, last_import: str) -> None:
        self._database, self._last_import = database, last_import
        self._token, self.pace = secrets.token_hex(8), Pace(database)

    def begin(self) -> None:
        finish(self._database)
        with self._database.writing() as connection:
            is_moved = state.c.staged_for.is_distinct_from(state.c.import_id)
            free = state.c.import_id == self._last_import, is_moved
            connection.execute(state.update().where(*free).values(staged_for=self._token))
            self._check(connection)
        self.discard()

    def discard(self) -> None:
        _drain(self._database, state.c.staged_for == self._token, _delete)

    def add(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        remaining, self.pace.size = iter(rows), MIN_BATCH
        while batch := list(islice(remaining, self.pace.size)):
            with self.writing() as connection:
                upsert(connection, staged, name, batch)

    def analyze(self) -> None:
        """PostgreSQL would otherwise plan for a small table, and sort all of it for each batch."""
        if not self._database.is_sqlite:
            with self._database.reading() as connection:
                connection.exec_driver_sql("ANALYZE staged (table_name)")
                connection.commit()

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Each transaction leaves a new token, so the next notices if a failover has lost it."""
        token = secrets.token_hex(8)
        with self.pace.writing() as connection:
            self._check(connection)
            connection.execute(state.update().values(staged_for=token))
            yield connection
        self._token = token

    def commit(self, connection: sa.Connection, import_id: str) -> None:
        connection.execute(state.update().values(import_id=import_id, staged_for=import_id))

    def _check(self, connection: sa.Connection) -> None:
        if connection.scalar(sa.select(state.c.staged_for)) != self._token:
            raise Conflict("another import or a restore came in the meantime: train again")


def finish(database: Database) -> None:
    """Moves the committed rows, if there are any, into `records`."""
    _drain(database, IS_COMMITTED, _move)


def move(connection: sa.Connection, name: str, keys: Iterable[str]) -> None:
    """Moves these committed rows at once, for a write that is about to change them."""
    for chunk in chunked(keys):
        _move(connection, name, staged.c.key.in_(chunk))


def _move(connection: sa.Connection, name: str, which: Condition) -> None:
    c = staged.c
    keys = sa.select(c.key).where(c.table_name == name, which)
    connection.execute(
        records.delete().where(records.c.table_name == name, records.c.key.in_(keys))
    )
    is_kept = sa.func.coalesce(c.source_digest, c.revision, c.erased_revision).is_not(None)
    kept = staged.select().where(c.table_name == name, which, is_kept)
    connection.execute(records.insert().from_select(c.keys(), kept))
    _delete(connection, name, which)


def _delete(connection: sa.Connection, name: str, which: Condition) -> None:
    connection.execute(staged.delete().where(staged.c.table_name == name, which))


def _drain(
    database: Database,
    while_state: Condition,
    take: Callable[[sa.Connection, str, Condition], None],
) -> None:
    """Empties `staged` with `take`, in the order of keys."""
    c, pace, name, after = staged.c, Pace(database), None, ""
    while True:
        with pace.writing() as connection:
            if not connection.scalar(sa.select(while_state)):
                return
            if name is None:
                name, after = connection.scalar(sa.select(sa.func.min(c.table_name))), ""
            if name is None:
                connection.execute(state.update().where(IS_COMMITTED).values(staged_for=None))
                return
            keys, last = next_batch(connection, staged, name, after, pace.size)
            take(connection, name, keys)
        if last is None:  # the next table's rows may be far larger
            pace.size, name = MIN_BATCH, None
        else:
            after = last
