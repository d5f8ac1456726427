"""What a write over HTTP does to the database."""

import time
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count

import sqlalchemy as sa

from feat2vec.model.records import KEY_JOINT, Record
from feat2vec.model.schema import Schema, Table
from feat2vec.service.store import erased_interactions, merge, staging, timeline
from feat2vec.service.store.forgotten import add_forgotten
from feat2vec.service.store.interactions import InteractionBatch, second_ref_of
from feat2vec.service.store.merge import Stored
from feat2vec.service.store.rows import AT_KEYS, Row, rows_at, rows_under, upsert
from feat2vec.service.store.tables import records, staged, state

_COUNT = state.update().values(revision=state.c.revision + 1)
_REVISION = sa.select(state.c.revision, staging.IS_COMMITTED)
_DELETED = sa.select(records.c.key).where(
    AT_KEYS, records.c.data.is_(None), records.c.revision.is_not(None)
)

Keyed = list[tuple[str, Record]]


class Writer:
    """One request's changes to one table, which share a revision. Needs the write lock."""

    def __init__(self, connection: sa.Connection, name: str, table: Table) -> None:
        connection.execute(_COUNT)
        self.revision: int
        self.revision, self._is_import_moving = connection.execute(_REVISION).one()
        timeline.add_stamp(connection, self.revision)
        self._connection, self._name, self._table = connection, name, table
        # A microsecond apart, to keep the rows in order.
        self._times = (microseconds / 1e6 for microseconds in count(time.time_ns() // 1000))

    def put(self, keyed: Keyed) -> None:
        self._replace(dict(keyed), self._rows_at(key for key, _ in keyed))

    def patch(self, changes: Mapping[str, Record]) -> dict[str, Record]:
        """Returns the patched records. Unknown ids are skipped."""
        before, rows, patched = self._rows_at(changes), [], {}
        for key, own in changes.items():
            stored = before[key].stored(self._table) if key in before else None
            if stored is not None and stored.values is not None:
                stored = merge.patch(stored, own, at := next(self._times))
                rows.append(self._written(before[key], stored, at))
                patched[key] = stored.values or {}
        upsert(self._connection, records, self._name, rows)
        return patched

    def erase(self, schema: Schema, keys: list[str]) -> set[str]:
        """Returns the ids that were known: those with a record, or that an interaction names."""
        before = self._rows_at(keys)
        known = {key for key, row in before.items() if row.data is not None}
        for name, place in erased_interactions.refs_to(schema, self._name):
            naming = partial(erased_interactions.rows_naming, name=name, place=place, ids=keys)
            if self._is_import_moving:
                both = naming(self._connection, staged) + naming(self._connection, records)
                staging.move(self._connection, name, [row.key for row in both])
                hashed = [erased_interactions.hashed(row.key).key for row in both]
                staging.move(self._connection, erased_interactions.hashes_name(name), hashed)
            rows = naming(self._connection, records)
            erased_interactions.erase(self._connection, records, name, rows)
            known.update(row.key.split(KEY_JOINT)[place] for row in rows)
        tombstones = []
        for key, at in zip(filter(known.__contains__, keys), self._times):
            row = before.get(key, Row(key))
            row = row._replace(erased_revision=self.revision, erased_at=at, restored_at=None)
            stored = merge.delete(row.stored(self._table), self._table.stored, at)
            tombstones.append(self._written(row, stored, at))
        upsert(self._connection, records, self._name, tombstones)
        deleted = known.union(key for key, row in before.items() if row.is_tombstone)
        unknown = (key for key in keys if key not in deleted)
        add_forgotten(self._connection, self._name, unknown, self.revision, next(self._times))
        return known

    def put_interactions(self, keyed: Keyed) -> int:
        """Skips those that name a deleted id, and returns the number of the others."""
        for ref, target in self._table.refs.items():
            named = {"name": target, "keys": list({record[ref] for _, record in keyed})}
            deleted = set(self._connection.scalars(_DELETED, named))
            keyed = [(key, record) for key, record in keyed if record[ref] not in deleted]
        batch = InteractionBatch(self._table, self._rows_under)
        batch.put(keyed)
        self._replace(batch.changes, batch.before)
        return len(keyed)

    def delete_interactions(self, keyed: Keyed) -> list[list[str]]:
        """For each record, the keys of the rows that it named."""
        batch = InteractionBatch(self._table, self._rows_under)
        found = batch.delete(keyed)
        self._replace(batch.changes, batch.before)
        return found

    def _replace(self, changes: Mapping[str, Record | None], before: Mapping[str, Row]) -> None:
        rows, table = [], self._table
        for (key, record), at in zip(changes.items(), self._times):
            row = before.get(key, Row(key))
            if row.source_digest is None:  # `Row.holding` would store none of the fields' writes
                stored = Stored(record, put_at=at)
            elif record is None:
                stored = merge.delete(row.stored(table), table.stored, at)
            else:
                stored = merge.put(row.stored(table), record, table.stored, at)
            if row.erased_revision is not None and row.restored_at is None:
                row = row._replace(restored_at=at)
            rows.append(self._written(row, stored, at))
        upsert(self._connection, records, self._name, rows)

    def _written(self, row: Row, stored: Stored, at: float) -> Row:
        second_ref = second_ref_of(self._table, row.key)
        row = row._replace(second_ref=second_ref, revision=self.revision, written_at=at)
        return row.holding(stored)

    def _rows_at(self, keys: Iterable[str]) -> dict[str, Row]:
        keys = list(keys)
        if self._is_import_moving:
            staging.move(self._connection, self._name, keys)
        return {row.key: row for row in rows_at(self._connection, self._name, keys)}

    def _rows_under(self, prefixes: list[str]) -> Iterable[Row]:
        if self._is_import_moving:
            moving = rows_under(self._connection, staged, self._name, prefixes)
            staging.move(self._connection, self._name, [row.key for row in moving])
        return rows_under(self._connection, records, self._name, prefixes)
