"""Merges sources with what was written over HTTP.

An import is planned first and applied only once training on its result has succeeded.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
import sqlalchemy as sa

from feat2vec.model.arrays.columns import CHUNK, Column, ColumnWriter, chunked, fingerprint, hashes
from feat2vec.model.arrays.disk import DiskArray, slices
from feat2vec.model.arrays.types import Ints
from feat2vec.model.errors import BadInput, Conflict
from feat2vec.model.records import Record, Rows, to_json
from feat2vec.model.schema import Schema, Table
from feat2vec.model.sources import Exported, Sources, referenced_rows
from feat2vec.service.store import interactions
from feat2vec.service.store.catalogue import (
    Catalogue,
    State,
    erase_interactions,
    read_changes,
    read_state,
)
from feat2vec.service.store.interaction_merge import InteractionMerge
from feat2vec.service.store.interactions import HttpWrite, delete_overtaken, read_record, row_of
from feat2vec.service.store.tables import records, state, upsert

MAX_SHRINKAGE = 0.1
_COLUMNS = ("table_name", "key", "data", "second_ref", "source_digest", "revision", "written_at")


class Upserts(NamedTuple):
    """Some rows of a source, in the order of their keys, in which a B-tree fills fastest."""

    keys: Column
    documents: Column
    second_refs: Column | None
    digests: Ints

    def rows(self, name: str) -> Iterator[tuple[Any, ...]]:
        parts = map(self.documents.json, slices(len(self.keys), CHUNK))
        texts = (str(document, "utf-8") for part in parts for document in part)
        seconds = repeat(None) if self.second_refs is None else self.second_refs
        return zip(repeat(name), self.keys, texts, seconds, self.digests.data, *[repeat(None)] * 2)


@dataclass
class TablePlan:
    rows: Rows
    """The table once the plan is applied."""
    upserts: Upserts
    deletes: Sequence[str]
    imported_before: int
    digests: dict[str, int | None]
    """Records that keep their HTTP write although their source changed."""
    completed: dict[str, str]
    """Of those, the data of each that gains fields which are new to the config."""
    tombstones: dict[str, float]
    """Rows that the source repeats and a write has replaced, with the time of that write."""
    retired: int
    """How many of `deletes` have expired or are replaced, which is not shrinkage."""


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
            for keys in chunked(plan.deletes):
                gone = [{"which": key} for key in keys]
                connection.execute(records.delete().where(*mine, untouched), gone)
            if plan.digests:
                digests = [{"which": key, "source_digest": d} for key, d in plan.digests.items()]
                connection.execute(records.update().where(*mine), digests)
            if plan.completed:
                completed = [{"which": key, "data": data} for key, data in plan.completed.items()]
                connection.execute(records.update().where(*mine, untouched), completed)
            upsert(connection, _COLUMNS, plan.upserts.rows(name), unless_newer_than=since)
            if (table := self.schema.tables[name]).refs:
                revision = max(since, 1)  # only a revision above 0 marks a write
                replaced = ((*row_of(name, k), revision, at) for k, at in plan.tombstones.items())
                upsert(connection, interactions.COLUMNS, replaced, unless_newer_than=since)
                delete_overtaken(connection, name, table, since)
        for change in read_changes(connection, since):
            if (change.erased_revision or 0) > since:
                erase_interactions(connection, self.schema, change.table, change.key, since)
        schema = self.schema.model_dump_json()
        connection.execute(state.update().values(import_id=self.id, schema=schema))


def plan_import(
    catalogue: Catalogue, sources: Sources, allow_shrink: bool, allow_schema_change: bool
) -> Import:
    start, before, schema = catalogue.state(), catalogue.schema(), sources.schema
    losses = schema.breaking_changes_from(before) if before else []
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
                source, exported = _without_erased(connection, table, sources.rows[name], exported)
            else:
                source = referenced_rows(schema, name, {n: p.rows for n, p in plans.items()})
            old = before.tables.get(name, table) if before else table
            is_rekeyed = (old.id is None, old.refs) != (table.id is None, table.refs)
            plan = plans[name] = _merge(connection, name, table, old, source, exported, is_rekeyed)
            may_shrink = allow_shrink or is_rekeyed or not table.stored
            gone = len(plan.deletes) - plan.retired
            if table.id is None and old.stored.keys() != table.stored.keys():  # keys have changed
                gone = min(gone, plan.imported_before - len(source))
            if gone > MAX_SHRINKAGE * plan.imported_before and not may_shrink:
                raise BadInput(
                    f"{gone:,} of the {plan.imported_before:,} records of {name} are "
                    "gone from the source: pass --allow-shrink to delete them"
                )
    is_same = before is not None and before.model_dump() == schema.model_dump()
    is_same &= not any(p.upserts.keys or p.deletes or p.tombstones for p in plans.values())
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
    imported, old_digests, written = _stored(connection, name)
    before = len(imported) + sum(write.source_digest is not None for write in written.values())
    added = table.stored.keys() - old.stored.keys()
    outlives = partial(_outlives, added)
    rules = InteractionMerge(table, source, exported, {} if is_rekeyed else written)
    if table.refs:
        erased = [_erased_ids(connection, target) for target in table.refs.values()]
        is_kept = rules.settle(imported, erased, outlives)
        source, exported = source.where(is_kept), exported.where(is_kept)
    documents, digests = _documents(source)
    is_taken, is_changed = np.ones(len(source), bool), np.ones(len(source), bool)
    gone: Iterable[str] = chain(imported, written)
    if is_rekeyed:
        written = {}
    elif len(imported):
        gone = imported.take(np.flatnonzero(~np.isin(imported.hashes, source.keys.hashes)))
        is_changed = ~np.isin(source.keys.hashes ^ digests, imported.hashes ^ old_digests)
    else:
        gone = ()

    kept, completed = {}, {}
    new_digests: dict[str, int | None] = {}
    written_at = {key: write.at for key, write in written.items()}
    both = np.flatnonzero(np.isin(source.keys.hashes, hashes(written)))
    for row, (key, record) in zip(both.tolist(), source.take(both).keyed()):
        if not outlives(write := written.pop(key), record, exported.of(row)):
            continue
        kept[key], is_taken[row] = write.data, False
        if write.data is not None and (gained := {n: record[n] for n in added & record.keys()}):
            kept[key] = completed[key] = to_json(gained | orjson.loads(write.data)).decode()
        if write.source_digest != digests[row]:
            new_digests[key] = int(digests[row])

    outdated = []
    for key, write in written.items():
        if write.source_digest is None or write.data is None or write.at > exported.earliest:
            kept[key] = write.data
            if write.source_digest is not None:
                new_digests[key] = None
        else:
            outdated.append(key)

    rows = source.where(is_taken)
    if live := sorted((key, text) for key, text in kept.items() if text is not None):
        if table.refs:
            live.sort(key=lambda keyed: written_at[keyed[0]])
        rewritten = ((key, read_record(table, text, written_at[key])) for key, text in live)
        rows = Rows.of(table, chain(rows.keyed(), rewritten))
    order = source.keys.order[(is_taken & is_changed)[source.keys.order]]
    seconds = source.columns[list(table.refs)[-1]].take(order) if table.refs else None
    upserts = Upserts(source.keys.take(order), documents.take(order), seconds, digests[order])
    left = Column.of(chain(gone, outdated))
    deletes = Column.of(chain(left, rules.dropped)) if rules.dropped else left
    retired = rules.count_expired(left) + len(rules.dropped)
    return TablePlan(
        rows, upserts, deletes, before, new_digests, completed, rules.tombstones, retired
    )


def _stored(connection: sa.Connection, name: str) -> tuple[Column, Ints, dict[str, HttpWrite]]:
    """The keys and digests of what was last written by an import, and what over HTTP."""

    def select(*columns: Any, where: Any) -> Iterator[Any]:
        query = sa.select(records.c.key, *columns).where(records.c.table_name == name, where)
        return iter(connection.execute(query.execution_options(yield_per=10_000)))

    c, keys, digests = records.c, ColumnWriter(), DiskArray(np.int64)
    for chunk in chunked(select(c.source_digest, where=c.revision.is_(None))):
        keys.extend(key for key, _ in chunk)
        digests.append([digest for _, digest in chunk])
    written = select(c.data, c.written_at, c.source_digest, c.erased_at, where=c.revision > 0)
    return keys.finish(), digests.finish(), {key: HttpWrite(*rest) for key, *rest in written}


def _documents(source: Rows) -> tuple[Column, Ints]:
    """Each record as it is stored, and that text's digest."""
    documents, digests = ColumnWriter(), DiskArray(np.int64)
    for texts in chunked(map(to_json, source.records())):
        documents.extend_json(texts)
        digests.append(hashes(texts))
    return documents.finish(), digests.finish()


def _outlives(added: Set[str], write: HttpWrite, source: Record, exported: float) -> bool:
    """A field that is new to the config does not make the source's record a changed one."""
    as_before = to_json({name: value for name, value in source.items() if name not in added})
    return (
        write.data is None or write.at > exported or write.source_digest == fingerprint(as_before)
    )


def _without_erased(
    connection: sa.Connection, table: Table, rows: Rows, exported: Exported
) -> tuple[Rows, Exported]:
    """A DELETE erased its record's interactions; an older export must not bring them back."""
    is_kept = np.ones(len(rows), bool)
    for ref, target in table.refs.items():
        if erased := _erased_ids(connection, target, or_after=exported.earliest):
            is_kept &= np.fromiter((key not in erased for key in rows.columns[ref]), bool)
    return rows.where(is_kept), exported.where(is_kept)


def _erased_ids(connection: sa.Connection, name: str, or_after: float = np.inf) -> Set[str]:
    """The ids that are erased now, or were after the given time and have been PUT again."""
    is_erased = records.c.data.is_(None) | (records.c.erased_at > or_after)
    query = sa.select(records.c.key).where(records.c.table_name == name, is_erased)
    return set(connection.scalars(query))
