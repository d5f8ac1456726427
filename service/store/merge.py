"""How imports and writes merge, field by field. Pure functions of one record."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import orjson

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.records import Record

NEVER = -math.inf
CHECKSUMS = 2**16
"""Of a deleted record's value, only its digest modulo this is kept. That shows a change. It also
gives away a value with few possibilities, such as an age, so it goes with the source's record."""


class Write(NamedTuple):
    """That a field's value came over HTTP."""

    at: float
    source: int | None = None
    """The `digest` of the source's value at the last import, or its checksum, if that is known."""


class Stored(NamedTuple):
    values: Record | None
    """None once deleted over HTTP. A field without a write holds the last import's value."""
    writes: Mapping[str, Write] = {}
    put_at: float = NEVER
    is_in_source: bool = False
    """Whether the last import found the record."""


def digest(value: Any) -> int:
    return fingerprint(orjson.dumps(value))


def patch(stored: Stored, changes: Record, at: float) -> Stored:
    """A write changes the fields that it sends. None clears one."""
    values, writes = stored.values or {}, dict(stored.writes)
    for field in changes:
        if field in writes:
            writes[field] = Write(at, writes[field].source)
        elif stored.is_in_source and stored.values is not None:
            writes[field] = Write(at, digest(values.get(field)))
        else:
            writes[field] = Write(at)
    return stored._replace(values=_present(values | changes), writes=writes)


def put(stored: Stored | None, record: Record, fields: Iterable[str], at: float) -> Stored:
    """A PUT changes all fields, also those that it leaves out."""
    stored = stored or Stored({})
    cleared = dict.fromkeys([*fields, *(stored.values or ())])
    return patch(stored, cleared | record, at)._replace(put_at=at)


def delete(stored: Stored | None, fields: Iterable[str], at: float) -> Stored:
    """Keeps the source's digests, so that after a PUT an import can tell what has changed."""
    return put(stored, {}, fields, at)._replace(values=None, put_at=NEVER)


def merge(
    stored: Stored | None, source: Record | None, exported: float, source_wins: bool = False
) -> Stored | None:
    """The record after an import of the source's record. None stands for no record."""
    if stored is None:
        return None if source is None else Stored(source, is_in_source=True)
    if stored.values is None:
        return Stored(None) if source is None else _deleted_in_source(stored, source)
    if source is None:
        if stored.is_in_source and stored.put_at <= exported:
            return None
        writes = {field: Write(write.at) for field, write in stored.writes.items()}
        return stored._replace(writes=writes, is_in_source=False)

    writes = {}
    for field, write in stored.writes.items():
        now = digest(source.get(field))
        is_changed = not stored.is_in_source or write.source not in (None, now, now % CHECKSUMS)
        if write.at > exported or not (is_changed or source_wins):
            writes[field] = Write(write.at, now)
    values = _present(source | {field: stored.values.get(field) for field in writes})
    put_at = stored.put_at if writes or stored.put_at > exported else NEVER
    return Stored(values, writes, put_at, is_in_source=True)


def _deleted_in_source(stored: Stored, source: Record) -> Stored:
    writes = {
        field: Write(write.at, digest(source.get(field)) % CHECKSUMS)
        for field, write in stored.writes.items()
    }
    return Stored(None, writes, is_in_source=True)


def differing(stored: Stored | None, source: Record | None) -> int:
    """How many written values differ from the source's."""
    if stored is None or stored.values is None or source is None:
        return 0
    return sum(stored.values.get(field) != source.get(field) for field in stored.writes)


def _present(values: Record) -> Record:
    return {field: value for field, value in values.items() if value is not None}
