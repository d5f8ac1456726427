"""From what a query names (an id, a record, a vector or a basket) to one unit vector."""

from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, Feat2VecError, NotFound, show
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.inference.pooling import inverse_lengths, unit
from feat2vec.model.records import Record, parse_record, reread
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.query import Query, RawRecord


class Resolved(NamedTuple):
    vector: Floats
    shares: Floats | None
    """If the query needs them, one row for each field. They sum to the vector."""
    ids: list[str]
    records: list[Record]
    """Those that the query brought, parsed."""


def resolve(snapshot: Snapshot, table: str, query: Query) -> Resolved:
    if query.record is not None:
        resolved = _brought(snapshot, table, query, query.record)
    elif query.id is not None:
        resolved = _stored(snapshot, table, query, query.id)
    elif query.vector is not None:
        resolved = _given(snapshot, query, query.vector)
    else:
        resolved = _basket(snapshot, table, query)
    _check_known(resolved.vector)
    return resolved


def id_in(key: str, raw: Any) -> str:
    try:
        return parse_id(raw)
    except Feat2VecError as error:
        raise error.at(key, key) from None


def _brought(snapshot: Snapshot, table: str, query: Query, raw: RawRecord) -> Resolved:
    spec = snapshot.schema.tables[table]
    record = parse_record(spec, raw)
    ids = [record[spec.id]] if spec.id in record else []
    return Resolved(*_embedded(snapshot, table, query, record), ids, [record])


def _stored(snapshot: Snapshot, table: str, query: Query, raw: Any) -> Resolved:
    key, spec = id_in("id", raw), snapshot.schema.tables[table]
    found = snapshot.views[table].find(key) if table in snapshot.views else None
    if found is None:
        raise NotFound(f"{table} has no record with the id {show(key)}", "id")
    segment, row = found
    if not query.needs_fields:
        return Resolved(segment.vectors[row], None, [key], [])
    record = reread(spec, segment.record(row)) | {str(spec.id): key}
    return Resolved(*_embedded(snapshot, table, query, record), [key], [])


def _embedded(
    snapshot: Snapshot, table: str, query: Query, record: Record
) -> tuple[Floats, Floats | None]:
    model = snapshot.model.tables[table]
    fields = model.field_vectors([record], stored=snapshot.stored_vectors)
    parts = model.parts(fields, query.field_weights)[:, 0]
    scale = inverse_lengths(total := np.add.reduce(parts), 0)
    return total * scale, parts * scale if query.needs_fields else None


def _given(snapshot: Snapshot, query: Query, numbers: list[float]) -> Resolved:
    if query.needs_fields:
        raise BadInput("a `vector` has no fields to weigh or explain", "vector")
    if len(numbers) != (dim := snapshot.model.schema.model.dim):
        raise BadInput(f"vector: expected {dim} numbers, got {len(numbers)}", "vector")
    vector = np.array(numbers)
    if not (largest := np.abs(vector).max()):
        raise BadInput("vector: zeros have no direction", "vector")
    return Resolved(unit(vector / largest).astype(np.float32), None, [], [])


def _basket(snapshot: Snapshot, table: str, query: Query) -> Resolved:
    """The mean of `positive`, less that of `negative`."""
    positive, negative = query.positive or [], query.negative or []
    examples = [
        (_brought if isinstance(example, dict) else _stored)(snapshot, table, query, example)
        for example in [*positive, *negative]
    ]
    vectors = np.array([example.vector for example in examples])
    _check_known(vectors[: len(positive)].sum(axis=0))
    signs = np.full(len(examples), 1 / len(positive), np.float32)
    signs[len(positive) :] = -1 / max(len(negative), 1)
    if (length := float(np.linalg.norm(signs @ vectors))) < 1e-5:
        raise BadInput("`negative` cancels `positive`, which leaves nothing to ask", "negative")
    signs /= length
    shares = [example.shares for example in examples if example.shares is not None]
    return Resolved(
        signs @ vectors,
        np.tensordot(signs, shares, 1) if shares else None,
        [key for example in examples for key in example.ids],
        [record for example in examples for record in example.records],
    )


def _check_known(vector: Floats) -> None:
    if not np.count_nonzero(vector):
        raise BadInput("the model knows none of the query's values, so it has no vector", "record")
