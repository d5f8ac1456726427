"""Merges sources with what was written over HTTP.

An import is planned first and applied only once training on its result has succeeded.
"""

import secrets
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from feat2vec.model.errors import BadInput, Conflict
from feat2vec.model.records import Record, Rows, fingerprint, reread
from feat2vec.model.schema import Schema, Table
from feat2vec.model.sources import Exported, Sources, referenced_rows
from feat2vec.service.catalogue import (
    Catalogue,
    State,
    erase_interactions,
    read_changes,
    read_state,
    to_json,
)
from feat2vec.service.database import records, state, upsert

MOST_SHRINKAGE = 0.1
_COLUMNS = ("table_name", "key", "data", "second_ref", "source_digest", "revision", "written_at")


class Written(NamedTuple):
    """A record whose last write came over HTTP."""

    data: str | None
    at: float
    source_digest: int | None


@dataclass
class TablePlan:
    rows: Rows
    """The table once the plan is applied."""
    imported_before: int = 0
    upserts: list[tuple[Any, ...]] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)
    digests: dict[str, int | None] = field(default_factory=dict)
    """Records that keep their HTTP write although their source changed."""
    completed: dict[str, str] = field(default_factory=dict)
    """Of those, the data of each that gains fields which are new to the config."""


@dataclass
class Import:
    schema: Schema
    start: State
    tables: dict[str, TablePlan]
    id: str

    @property
    def dataset(self) -> dict[str, Rows]:
        return {name: self.tables[name].rows for name in self.schema.tables}

    def apply(self, connection: sa.Connection) -> None:
        """Leaves alone whatever was written over HTTP since the plan was made."""
        since = self.start.revision
        if read_state(connection).import_id != self.start.import_id:
            raise Conflict("another import finished in the meantime: train again")
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA cache_size = -500000")
        connection.execute(records.delete().where(records.c.table_name.not_in(self.tables)))
        for name, plan in self.tables.items():
            mine = records.c.table_name == name, records.c.key == sa.bindparam("which")
            untouched = sa.func.coalesce(records.c.revision, 0) <= since
            if plan.deletes:
                gone = [{"which": key} for key in plan.deletes]
                connection.execute(records.delete().where(*mine, untouched), gone)
            if plan.digests:
                digests = [{"which": key, "source_digest": d} for key, d in plan.digests.items()]
                connection.execute(records.update().where(*mine), digests)
            if plan.completed:
                completed = [{"which": key, "data": data} for key, data in plan.completed.items()]
                connection.execute(records.update().where(*mine, untouched), completed)
            upsert(connection, _COLUMNS, plan.upserts, unless_newer_than=since)
        for change in read_changes(connection, since):
            if (change.erased_revision or 0) > since:
                erase_interactions(connection, self.schema, change.table, change.key, since)
        schema = self.schema.model_dump_json()
        connection.execute(state.update().values(import_id=self.id, schema=schema))


def plan_import(
    catalogue: Catalogue, sources: Sources, allow_shrink: bool, allow_schema_change: bool
) -> Import:
    start, before, schema = catalogue.state(), catalogue.schema(), sources.schema
    losses = schema.losses_from(before) if before else []
    with catalogue.database.reading() as connection:  # written while an older model was served
        strays = sa.select(records.c.table_name).where(records.c.revision > 0).distinct()
        names = connection.scalars(strays.where(records.c.table_name.not_in(schema.tables)))
        losses = losses or [f"the table {name} is removed" for name in names]
    if losses and not allow_schema_change:
        raise BadInput(f"{'; '.join(losses)}: pass --allow-schema-change to go on")
    plans: dict[str, TablePlan] = {}
    with catalogue.database.reading() as connection:
        # Tables without fields come last, because they follow from the interactions.
        for name in sorted(schema.tables, key=lambda name: not schema.tables[name].stored):
            table, exported = schema.tables[name], sources.exported.get(name, Exported())
            if name in sources.rows:
                source = _without_erased(connection, table, sources.rows[name], exported.earliest)
            else:
                source = referenced_rows(schema, name, {n: p.rows for n, p in plans.items()})
            old = before.tables.get(name, table) if before else table
            is_rekeyed = (old.id is None, old.refs) != (table.id is None, table.refs)
            plan = plans[name] = _merge(connection, name, table, old, source, exported, is_rekeyed)
            may_shrink = allow_shrink or is_rekeyed or not table.stored
            gone = len(plan.deletes)
            if table.id is None and old.stored.keys() != table.stored.keys():  # keys have changed
                gone = plan.imported_before - len(source)
            if gone > MOST_SHRINKAGE * plan.imported_before and not may_shrink:
                raise BadInput(
                    f"{gone:,} of the {plan.imported_before:,} records of {name} are "
                    "gone from the source: pass --allow-shrink to delete them"
                )
    is_same = before is not None and before.model_dump() == schema.model_dump()
    is_same &= not any(plan.upserts or plan.deletes for plan in plans.values())
    return Import(schema, start, plans, start.import_id if is_same else secrets.token_hex(6))


def _merge(
    connection: sa.Connection,
    name: str,
    table: Table,
    old: Table,
    source: Rows,
    exported: Exported,
    is_rekeyed: bool,
) -> TablePlan:
    def select(*columns: Any, where: Any) -> Iterator[Any]:
        query = sa.select(records.c.key, *columns).where(records.c.table_name == name, where)
        return iter(connection.execute(query.execution_options(yield_per=10_000)))

    c = records.c
    imported: dict[str, int] = dict(select(c.source_digest, where=c.revision.is_(None)))
    written = {
        key: Written(*rest)
        for key, *rest in select(c.data, c.written_at, c.source_digest, where=c.revision > 0)
    }
    plan = TablePlan(
        source, len(imported) + sum(w.source_digest is not None for w in written.values())
    )
    if is_rekeyed:
        plan.deletes, imported, written = [*imported, *written], {}, {}

    taken, kept, added = [], {}, table.stored.keys() - old.stored.keys()
    seconds = source.columns[list(table.refs)[-1]] if table.refs else repeat(None)
    for row, (key, record, second) in enumerate(zip(source.keys, source.records(), seconds)):
        data = to_json(record)
        digest = fingerprint(data)
        write = written.pop(key, None)
        if write and _outlives(write, record, added, exported.of(key)):
            kept[key] = write.data
            if write.data is not None and (gained := {n: record[n] for n in added & record.keys()}):
                kept[key] = plan.completed[key] = to_json(
                    gained | orjson.loads(write.data)
                ).decode()
            if write.source_digest != digest:
                plan.digests[key] = digest
            continue
        taken.append(row)
        if imported.pop(key, None) != digest:
            plan.upserts.append((name, key, data.decode(), second, digest, None, None))

    plan.deletes += imported
    for key, write in written.items():
        if write.source_digest is None or write.data is None or write.at > exported.earliest:
            kept[key] = write.data
            if write.source_digest is not None:
                plan.digests[key] = None
        else:
            plan.deletes.append(key)

    plan.upserts.sort(key=lambda row: row[1])  # a B-tree fills fastest in order
    if kept:
        plan.rows = source.take(taken)
        for key, text in sorted(kept.items()):
            if text is not None:
                plan.rows.append(key, reread(table, orjson.loads(text)))
    return plan


def _outlives(write: Written, source: Record, added: Set[str], exported: float) -> bool:
    """A field that is new to the config does not make the source's record a changed one."""
    as_before = to_json({name: value for name, value in source.items() if name not in added})
    return (
        write.data is None or write.at > exported or write.source_digest == fingerprint(as_before)
    )


def _without_erased(connection: sa.Connection, table: Table, rows: Rows, exported: float) -> Rows:
    """A DELETE erased its record's interactions; an older export must not bring them back."""
    c = records.c
    for ref, target in table.refs.items():
        is_erased = c.data.is_(None) | (c.erased_at > exported)
        query = sa.select(c.key).where(c.table_name == target, is_erased)
        if erased := set(connection.scalars(query)):
            rows = rows.take(i for i, key in enumerate(rows.columns[ref]) if key not in erased)
    return rows
