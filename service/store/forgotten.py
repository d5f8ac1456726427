"""What a DELETE leaves of an id that the database does not know.

An older model may know it still, as when the record has left its source. The row makes such models
forget the id, and keeps it out of the exports that were made before. Unlike a tombstone, it keeps
nothing out of later exports and writes.
"""

from collections.abc import Iterable

import numpy as np
import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked, hashes
from feat2vec.model.records import Rows
from feat2vec.model.schema import Table
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store.rows import Row, select_rows, upsert
from feat2vec.service.store.tables import records, staged


def forgotten_name(name: str) -> str:
    return f"{name}/forgotten"


def add_forgotten(
    connection: sa.Connection, name: str, ids: Iterable[str], revision: int, at: float
) -> None:
    rows = (Row(key, revision=revision, written_at=at, erased_revision=revision) for key in ids)
    upsert(connection, records, forgotten_name(name), rows)


def without_forgotten(
    connection: sa.Connection, name: str, table: Table, rows: Rows, exported: Exported
) -> tuple[Rows, Exported]:
    """A source less the rows that name such an id, and were exported before its DELETE."""
    is_kept = np.ones(len(rows), bool)
    columns = [(target, rows.columns[ref]) for ref, target in table.refs.items()]
    for target, ids in columns or [(name, rows.keys)]:
        if times := {
            r.key: r.time for r in select_rows(connection, records, forgotten_name(target))
        }:
            for row in np.flatnonzero(np.isin(ids.hashes, hashes(times))).tolist():
                file = exported.file(row)
                is_kept[row] &= (file.exported if file else exported.latest) > times[ids[row]]
    return rows.where(is_kept), exported.where(is_kept)


def embed_again(connection: sa.Connection, name: str, table: Table, forgotten: list[Row]) -> None:
    """An import may bring an id that was forgotten after its index was built. Under the DELETE's
    revision the record is in the change feed, and so is embedded anew."""
    deletes, c = {row.key: row for row in forgotten}, staged.c
    for keys in chunked(deletes):
        rows = []
        for row in select_rows(connection, staged, name, c.key.in_(keys), c.revision.is_(None)):
            if stored := row.stored(table):
                delete = deletes[row.key]
                rows.append(row.written(stored, delete.revision, delete.time))
        upsert(connection, staged, name, rows)
