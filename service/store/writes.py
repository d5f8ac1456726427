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
from feat2vec.service.store.rows import Row, rows_at, rows_under, upsert
from feat2vec.service.store.tables import records, staged, state

_COUNT = state.update().values(revision=state.c.revision + 1)
_REVISION = sa.select(state.c.revision, staging.IS_COMMITTED)
_IS_TOMBSTONE = "data IS NULL AND revision IS NOT NULL"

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
                rows.append(before[key].written(stored, self.revision, at))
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
            tombstones.append(self._deleted(row, at))
        upsert(self._connection, records, self._name, tombstones)
        deleted = known.union(key for key, row in before.items() if row.is_tombstone)
        unknown = (key for key in keys if key not in deleted)
        add_forgotten(self._connection, self._name, unknown, self.revision, next(self._times))
        return known

    def put_interactions(self, keyed: Keyed) -> int:
        """Skips those that name a deleted id, and returns the number of the others."""
        for ref, target in self._table.refs.items():
            named = {record[ref] for _, record in keyed}
            deleted = {row.key for row in rows_at(self._connection, target, named, _IS_TOMBSTONE)}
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
            row = before.get(key) or Row(key, None, second_ref_of(table, key))
            if record is None:
                rows.append(self._deleted(row, at))
            else:
                rows.append(row.after_put(table, record, self.revision, at))
        upsert(self._connection, records, self._name, rows)

    def _deleted(self, row: Row, at: float) -> Row:
        stored = merge.delete(row.stored(self._table), self._table.stored, at)
        return row.written(stored, self.revision, at)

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
