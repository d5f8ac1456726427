"""Erases the interactions of deleted ids, and keeps a source from bringing them back.

Once such an id is PUT again, an import has to tell the source's old rows from its new ones. So each
erased row leaves a hash of its key, for as long as the source holds the row.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

import numpy as np
import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked, fingerprint
from feat2vec.model.arrays.types import Mask
from feat2vec.model.records import KEY_JOINT, Rows
from feat2vec.model.schema import Schema, Table
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store.interactions import MARKER_SUFFIX, pair_of, time_of, without_repeat
from feat2vec.service.store.rows import (
    NO_DIGEST,
    Row,
    delete_rows,
    file_digest,
    rows_under,
    select_rows,
    upsert,
)
from feat2vec.service.store.schema_changes import Former
from feat2vec.service.store.tables import records

Counted = TypeVar("Counted")
Erased = Mapping[str, float]
"""For each id that was ever deleted, when it was PUT again, or infinity."""


def hashes_name(name: str) -> str:
    """The `table_name` of a table's hashes."""
    return f"{name}/erased"


def refs_to(schema: Schema, target: str) -> Iterator[tuple[str, int]]:
    """The tables of interactions that refer to a table, each with that ref's place in the key."""
    for name, table in schema.tables.items():
        yield from ((name, at) for at, to in enumerate(table.refs.values()) if to == target)


def rows_naming(
    connection: sa.Connection, target: sa.Table, name: str, place: int, ids: Collection[str]
) -> list[Row]:
    if place == 0:
        return [row for row in rows_under(connection, target, name, ids) if KEY_JOINT in row.key]
    conditions = map(target.c.second_ref.in_, chunked(ids))
    return [row for each in conditions for row in select_rows(connection, target, name, each)]


def erase(connection: sa.Connection, target: sa.Table, name: str, rows: list[Row]) -> None:
    """Tombstones go too, as their keys hold the id. Under a marker, a row does not say whether the
    source has it."""
    markers = {row.key for row in rows if row.key.endswith(MARKER_SUFFIX)}
    delete_rows(connection, target, name, [row.key for row in rows])
    hashes = (
        hashed(row.key, row.source_file)
        for row in rows
        if row.source_digest is not None
        or row.is_tombstone
        or pair_of(row.key) + MARKER_SUFFIX in markers
        if row.key not in markers
    )
    upsert(connection, target, hashes_name(name), hashes)


def read_erased(connection: sa.Connection, name: str) -> Erased:
    c = records.c
    query = sa.select(c.key, c.restored_at).where(c.table_name == name, c.erased_revision > 0)
    return {key: math.inf if at is None else at for key, at in connection.execute(query)}


def find_erased(
    connection: sa.Connection,
    name: str,
    table: Table,
    former: Former,
    source: Rows,
    exported: Exported,
    erased: list[Erased],
) -> tuple[Mask, list[Row]]:
    """Which rows of the source stay out, and the changes to the table's hashes. `erased` is by
    ref."""
    until = np.full(len(source), -math.inf)
    for ref, ids in zip(table.refs, erased):
        if ids:
            times = (ids.get(key, -math.inf) for key in source.columns[ref])
            until = np.maximum(until, np.fromiter(times, float))
    rows = np.flatnonzero(until > -math.inf)
    keys = dict(zip(rows.tolist(), source.keys.take(rows)))
    files = {row: file_digest(exported.file(row)) for row in keys}
    old_keys = dict(zip(keys, former.keys_of(table, keys.values())))

    # Repeats are numbered anew when a file leaves a glob, so they are matched by file and count.
    before = select_rows(connection, records, hashes_name(former.name))
    in_file = Counter((each.key.partition(KEY_JOINT)[0], each.source_file) for each in before)
    is_matched, is_out = np.zeros((2, len(source)), bool)
    for row, key in old_keys.items():
        is_matched[row] = _take(in_file, (_hash(key), files[row]))
        is_out[row] = is_matched[row] or exported.of(row) <= until[row]

    # What is left may have moved to another file. A row that counts already is not one of those.
    moved = Counter(digest for digest, _ in in_file.elements())
    suspects = {
        row: key for row, key in old_keys.items() if not is_out[row] and _hash(key) in moved
    }
    stored = rows_under(connection, records, former.name, suspects.values())
    counted = Counter(
        (without_repeat(each.key), each.source_file) for each in stored if each.source_digest
    )
    for row, key in suspects.items():
        if not _take(counted, (key, files[row])) and _take(moved, _hash(key)):
            is_matched[row] = is_out[row] = True

    # Rows that now have other times are matched by their pair, whose oldest rows they are.
    if former.has_other_time(table):
        pairs = Counter(digest.partition(".")[0] for digest in moved.elements())
        for row in sorted(keys, key=lambda row: time_of(table, keys[row]) or 0):
            is_out[row] |= not is_matched[row] and _take(pairs, _hash(pair_of(old_keys[row])))

    after = {hashed(key, files[row]) for row, key in keys.items() if is_out[row]}
    own = before if former.name == name else []
    gone = {each.key for each in own} - {each.key for each in after}
    return is_out, sorted([*after.difference(own), *map(Row, gone)])


def _take(counts: Counter[Counted], key: Counted) -> bool:
    if is_there := counts[key] > 0:
        counts[key] -= 1
    return is_there


def _hash(key: str) -> str:
    """It starts with the pair's own hash, which outlasts a change of the table's `time`."""
    return ".".join(f"{fingerprint(part):x}" for part in dict.fromkeys([pair_of(key), key]))


def hashed(key: str, file: int | None = None) -> Row:
    first = without_repeat(key)
    return Row(_hash(first) + key.removeprefix(first), source_digest=NO_DIGEST, source_file=file)
