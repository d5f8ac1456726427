"""Turns a query's `id`, `record`, `vector` or `positive` examples into one unit vector."""

from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, Feat2VecError, NotFound, show
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.inference.pooling import unit
from feat2vec.model.records import Record, Unknown, parse_record
from feat2vec.query import Query, RawRecord
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.steps import Steps, finished


class Resolved(NamedTuple):
    vector: Floats
    shares: Floats | None
    """Each field's contribution to the vector, one row each, if the query was embedded."""
    ids: list[str]
    records: list[Record]
    """The records given in the query, parsed."""
    unknown: list[Unknown]
    """For each of `records`."""


def resolve(snapshot: Snapshot, table: str, query: Query) -> Steps[Resolved]:
    if query.record is not None:
        resolved = yield from _from_record(snapshot, table, query, query.record)
    elif query.id is not None:
        resolved = _from_id(snapshot, table, query, query.id)
    elif query.vector is not None:
        resolved = _from_vector(snapshot, query, query.vector)
    else:
        resolved = _from_examples(snapshot, table, query)
    _check_known(resolved.vector)
    return resolved


def parse_id_at(key: str, raw: Any) -> str:
    """Parses an id, naming the query's `key` in any error."""
    try:
        return parse_id(raw)
    except Feat2VecError as error:
        raise error.at(key, key) from None


def _from_record(snapshot: Snapshot, table: str, query: Query, raw: RawRecord) -> Steps[Resolved]:
    spec = snapshot.schema.tables[table]
    record = parse_record(spec, raw)
    ids = [record[spec.id]] if spec.id in record else []
    yield
    unknown: list[Unknown] = []
    return Resolved(*_embedded(snapshot, table, query, record, unknown), ids, [record], unknown)


def is_known(snapshot: Snapshot, table: str, key: str) -> bool:
    """Whether a record has this id, or an interaction names it."""
    has_record = table in snapshot.views and snapshot.views[table].find(key) is not None
    return has_record or snapshot.interactions.names(table, key)


def known_id(snapshot: Snapshot, table: str, raw: Any) -> str:
    if not is_known(snapshot, table, key := parse_id_at("id", raw)):
        raise _not_found(table, key)
    return key


def _not_found(table: str, key: str) -> NotFound:
    return NotFound(f"{table} has no record with the id {show(key)}", "id")


def _from_id(snapshot: Snapshot, table: str, query: Query, raw: Any) -> Resolved:
    if snapshot.model.tables[table].uses_history:
        key = known_id(snapshot, table, raw)
    else:
        key = parse_id_at("id", raw)
        if (found := snapshot.views[table].find(key) if table in snapshot.views else None) is None:
            raise _not_found(table, key)
        if not query.needs_fields:
            return Resolved(found[0].vectors[found[1]], None, [key], [], [])
    record = snapshot.stored_record(table, key) or {str(snapshot.schema.tables[table].id): key}
    return Resolved(*_embedded(snapshot, table, query, record, None), [key], [], [])


def _embedded(
    snapshot: Snapshot, table: str, query: Query, record: Record, unknown: list[Unknown] | None
) -> tuple[Floats, Floats | None]:
    liked = snapshot.liked(table, [record])
    history = None if liked is None else liked[0]
    return snapshot.model.tables[table].embed_with_shares(
        record, query.field_weights, snapshot.stored_vectors, history, unknown
    )


def _from_vector(snapshot: Snapshot, query: Query, numbers: list[float]) -> Resolved:
    if query.needs_fields:
        raise BadInput("a `vector` has no fields to weigh or explain", "vector")
    if len(numbers) != (dim := snapshot.model.schema.model.dim):
        raise BadInput(f"vector: expected {dim} numbers, got {len(numbers)}", "vector")
    vector = np.array(numbers)
    if not (largest := np.abs(vector).max()):
        raise BadInput("vector: zeros have no direction", "vector")
    return Resolved(unit(vector / largest).astype(np.float32), None, [], [], [])


def _from_examples(snapshot: Snapshot, table: str, query: Query) -> Resolved:
    """The sum of `positive` minus that of `negative`. Each example counts the same, but all the
    negative ones together never count for more than the positive ones."""
    positive, negative = query.positive or [], query.negative or []
    examples = [
        finished(_from_record(snapshot, table, query, example))
        if isinstance(example, dict)
        else _from_id(snapshot, table, query, example)
        for example in [*positive, *negative]
    ]
    vectors = np.array([example.vector for example in examples])
    _check_known(vectors[: len(positive)].sum(axis=0))
    signs = np.full(len(examples), 1 / len(positive), np.float32)
    signs[len(positive) :] = -1 / max(len(negative), len(positive))
    if (length := float(np.linalg.norm(signs @ vectors))) < 1e-5:
        raise BadInput("`negative` cancels `positive`, so the query has no direction", "negative")
    signs /= length
    shares = [example.shares for example in examples if example.shares is not None]
    return Resolved(
        signs @ vectors,
        np.tensordot(signs, shares, 1) if query.needs_fields else None,
        [key for example in examples for key in example.ids],
        [record for example in examples for record in example.records],
        [missed for example in examples for missed in example.unknown],
    )


def _check_known(vector: Floats) -> None:
    if not (vector[0] or vector.any()):
        raise BadInput("the model knows none of the query's values, so it has no vector", "record")
