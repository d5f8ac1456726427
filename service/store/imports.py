"""Merges sources with what was written over HTTP.

An import is planned first, and committed only once training on its result has succeeded.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa

from feat2vec.model.arrays.columns import Column, chunked
from feat2vec.model.errors import BadInput, Conflict, Unavailable
from feat2vec.model.progress import tracked
from feat2vec.model.records import KEY_JOINT, Rows
from feat2vec.model.schema import Schema
from feat2vec.model.sources import Sources, referenced_rows
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store import erased_interactions, schema_changes, staging, timeline
from feat2vec.service.store.catalogue import Catalogue, State, read_state
from feat2vec.service.store.database import Database
from feat2vec.service.store.forgotten import embed_again, forgotten_name, without_forgotten
from feat2vec.service.store.interactions import MARKER_SUFFIX, overtaken
from feat2vec.service.store.row_merge import RowMerge
from feat2vec.service.store.rows import Row, columns_of, owner_of, rows_under, upsert
from feat2vec.service.store.staging import Staging
from feat2vec.service.store.table_import import Changes, TablePlan
from feat2vec.service.store.tables import records, staged, state


@dataclass
class Import:
    schema: Schema
    start: State
    tables: dict[str, TablePlan]
    id: str
    losses: list[str]
    """What an allowed change of the schema removes."""
    removed: dict[str, Column]
    """The keys of the tables that the schema no longer has."""
    exported: dict[str, float]
    """When each source was last exported."""

    @property
    def dataset(self) -> dict[str, Rows]:
        return {name: self.tables[name].rows for name in self.schema.tables}

    @contextmanager
    def committing(self, database: Database) -> Iterator[sa.Connection]:
        """Yields the one short transaction that makes the whole import count."""
        stage = Staging(database, self.start.import_id)
        transaction = self._staged if self.start.import_id else self._first
        stage.begin()
        try:
            with transaction(stage) as connection:
                if not timeline.successor(connection, self.start.stamp):
                    raise Conflict("the database was restored in the meantime: train again")
                stage.commit(connection, self.id)
                schema, revision = self.schema.model_dump_json(), self.start.revision
                imported = state.update().values(imported_revision=revision, exported=self.exported)
                connection.execute(imported.values(schema=schema))
                yield connection
        finally:
            with suppress(Unavailable):  # the next import does what is left
                stage.discard()
                staging.finish(database)

    @contextmanager
    def _first(self, stage: Staging) -> Iterator[sa.Connection]:
        """No server writes before the first import, so it need not be written twice."""
        with stage.writing() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA cache_size = -500000")
            for name, rows in self._changes():
                upsert(connection, records, name, rows)
            yield connection

    @contextmanager
    def _staged(self, stage: Staging) -> Iterator[sa.Connection]:
        """Stages the plan, then the writes since it was made, until a transaction finds no more."""
        for name, rows in self._changes():
            stage.add(name, rows)
        stage.analyze()
        since, newest, stage.pace.size = self.start.revision, None, staging.MIN_BATCH
        while True:
            with stage.writing() as connection:
                # A batch grows by what came since the last one, so writers cannot stay ahead.
                size = stage.pace.size + (0 if newest is None else _count_after(connection, newest))
                last, newest = (
                    _nth_revision(connection, since, size),
                    read_state(connection).revision,
                )
                self._stage_writes(connection, _written(connection, since, last))
                if last is None:
                    yield connection
                    return
                since = last

    def _changes(self) -> Iterator[Changes]:
        yield from ((name, zip(keys)) for name, keys in self.removed.items())
        for name, rows in chain.from_iterable(plan.changes() for plan in self.tables.values()):
            yield name, chain.from_iterable(tracked(owner_of(name), chunked(rows)))

    def _stage_writes(self, connection: sa.Connection, written: dict[str, list[Row]]) -> None:
        forgotten = {name: written.pop(forgotten_name(name), []) for name in self.tables}
        for name, rows in written.items():
            if name not in self.tables:
                upsert(connection, staged, name, ((row.key,) for row in rows))
                continue
            upsert(connection, staged, name, merged := self.tables[name].merge_again(rows))
            if (table := self.schema.tables[name]).refs:
                writes = {row.key: row for row in merged if row.revision is not None}
                prefixes = (key.removesuffix(MARKER_SUFFIX) for key in writes)
                near = rows_under(connection, staged, name, prefixes)
                upsert(connection, staged, name, overtaken(table, writes, near))
        for name, rows in written.items():
            self._erase_staged(connection, name, rows)
        for name, rows in forgotten.items():
            embed_again(connection, name, self.schema.tables[name], rows)

    def _erase_staged(self, connection: sa.Connection, target: str, written: list[Row]) -> None:
        """A DELETE has erased only the interactions that were stored then."""
        revisions = {row.key: row.erased_revision or 0 for row in written}
        ids = [key for key, revision in revisions.items() if revision > self.start.revision]
        for name, place in erased_interactions.refs_to(self.schema, target):
            rows = [
                row
                for row in erased_interactions.rows_naming(connection, staged, name, place, ids)
                if not row.is_empty
                and (row.revision or 0) < revisions[row.key.split(KEY_JOINT)[place]]
            ]
            erased_interactions.erase(connection, staged, name, rows)


def plan_import(
    catalogue: Catalogue,
    sources: Sources,
    allow_schema_change: bool = False,
    source_wins: bool = False,
) -> Import:
    """Changes no record."""
    start = catalogue.state()
    staging.finish(catalogue.database)
    before, schema = catalogue.schema(), sources.schema
    plans: dict[str, TablePlan] = {}
    with catalogue.database.reading() as connection:
        losses = schema_changes.losses(connection, before, schema) if before else []
        if losses and not allow_schema_change:
            raise BadInput(f"{'; '.join(losses)}: pass --allow-schema-change to go on")
        # Tables without fields come last, because they follow from the interactions.
        for name in sorted(schema.tables, key=lambda name: not schema.tables[name].stored):
            table, exported = schema.tables[name], sources.exported.get(name, Exported())
            if (rows := sources.rows.get(name)) is None:
                rows = referenced_rows(schema, name, {n: plan.rows for n, plan in plans.items()})
            else:
                rows, exported = without_forgotten(connection, name, table, rows, exported)
            rule = RowMerge(table, before.tables.get(name, table) if before else table, source_wins)
            former = schema_changes.Former.of(before or schema, schema, name)
            plans[name] = TablePlan(connection, name, rule, former, rows, exported)
        removed = _keys_of_other_tables(connection, schema)
    is_same = before is not None and before.model_dump() == schema.model_dump()
    is_same &= not removed and not any(plan.has_changes for plan in plans.values())
    import_id = start.import_id if is_same else secrets.token_hex(6)
    times = {name: each.latest for name, each in sources.exported.items()}
    return Import(schema, start, plans, import_id, losses, removed, times)


def _keys_of_other_tables(connection: sa.Connection, schema: Schema) -> dict[str, Column]:
    c, name, found = records.c, "", {}
    while name := connection.scalar(
        sa.select(sa.func.min(c.table_name)).where(c.table_name > name)
    ):
        if owner_of(name) not in schema.tables:
            keys = sa.select(c.key).where(c.table_name == name).execution_options(yield_per=10_000)
            found[name] = Column.of(connection.scalars(keys))
    return found


def _count_after(connection: sa.Connection, revision: int) -> int:
    query = sa.select(sa.func.count()).where(records.c.revision > revision)
    return connection.execute(query).scalar_one()


def _nth_revision(connection: sa.Connection, since: int, n: int) -> int | None:
    """That of the row which was written so many rows after `since`."""
    following = sa.select(records.c.revision).where(records.c.revision > since)
    return connection.execute(following.order_by("revision").offset(n).limit(1)).scalar()


def _written(connection: sa.Connection, since: int, last: int | None) -> dict[str, list[Row]]:
    query = sa.select(records.c.table_name, *columns_of(records)).where(records.c.revision > since)
    found = defaultdict(list)
    for name, *row in connection.execute(
        query if last is None else query.where(records.c.revision <= last)
    ):
        found[name].append(Row(*row))
    return found
