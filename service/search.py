"""One similarity search: resolve the query to a vector, rank the target, explain the scores."""

from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.bags import Floats, Ints
from feat2vec.model.columns import fingerprint
from feat2vec.model.errors import BadInput, Feat2VecError, NotFound, listed, show
from feat2vec.model.fields.base import clean_text
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.pooling import unit
from feat2vec.model.records import Record, parse_record, reread
from feat2vec.service.filters import check_comparable
from feat2vec.service.index import Approach
from feat2vec.service.links import NONE
from feat2vec.service.queries import Query
from feat2vec.service.rerank import diversified, grouped
from feat2vec.service.snapshot import Hit, Snapshot, View


class Resolved(NamedTuple):
    vector: Floats
    shares: Floats | None
    """One row for each field. They sum to the vector."""
    ids: list[str]
    records: list[Record]


class Found(NamedTuple):
    table: str
    results: list[dict[str, Any]]
    records: list[Record]
    """Those that the query brought, parsed."""


def search(snapshot: Snapshot, query: Query) -> Found:
    table = table_of(snapshot, query)
    target = table if query.target is None else query.target
    view = _view(snapshot, table, target)
    resolved = _resolve(snapshot, table, query)
    banned = _banned(snapshot, table, target, query, resolved)
    approach = _approach(snapshot, table, target, query, resolved)
    hits = _rank(snapshot, view, target, query, resolved.vector, banned, approach)
    results = [{"id": hit[1], "score": hit[0]} for hit in hits]
    if query.include:
        for result, hit in zip(results, hits):
            result |= _details(snapshot, table, target, query.include, resolved, hit)
    return Found(table, results, resolved.records)


def table_of(snapshot: Snapshot, query: Query) -> str:
    if query.table in snapshot.model.tables:
        return query.table
    if query.table is None and query.vector is not None and query.target is not None:
        return snapshot.model.schema.table_named(query.target.partition(".")[0])
    return snapshot.table_named(query.table, query.records)


def _view(snapshot: Snapshot, table: str, target: str) -> View:
    schema, owner = snapshot.model.schema, target.partition(".")[0]
    if target not in snapshot.views:
        problem = f"{show(target)} cannot be ranked; these can: {listed(snapshot.views)}"
        raise (BadInput if owner in schema.tables else NotFound)(problem, "target")
    if owner not in schema.spaces[table]:
        raise BadInput(f"no interactions link {table} and {owner}: they share no space", "target")
    return snapshot.views[target]


def _resolve(snapshot: Snapshot, table: str, query: Query) -> Resolved:
    needs_fields = query.needs_fields
    if query.vector is not None:
        return Resolved(_given_vector(snapshot, query.vector, needs_fields), None, [], [])
    model, spec = snapshot.model.tables[table], snapshot.schema.tables[table]
    positive = query.positive or [query.id if query.record is None else query.record]
    examples = [*positive, *(query.negative or ())]
    ids, brought, records, stored = [], [], [], []
    for example in examples:
        if isinstance(example, dict) and query.id is None:
            brought.append(parse_record(spec, example))
            records.append(brought[-1])
            if spec.id in brought[-1]:
                ids.append(brought[-1][spec.id])
            continue
        ids.append(_id(example, "id"))
        found = snapshot.views[table].find(ids[-1]) if table in snapshot.views else None
        if found is None:
            raise NotFound(f"{table} has no record with the id {show(ids[-1])}", "id")
        segment, row = found
        if needs_fields:
            records.append(reread(spec, segment.record(row)) | {str(spec.id): ids[-1]})
        else:
            records.append({})
            stored.append((len(records) - 1, segment.vectors[row]))

    if len(stored) == len(examples):
        vectors = np.array([vector for _, vector in stored])
    else:
        fields = model.field_vectors(records, stored=snapshot.stored_vectors)
        shares = model.parts(fields, query.field_weights)
        sums = shares.sum(0)
        vectors = unit(sums)
        for position, vector in stored:
            vectors[position] = vector
    if len(examples) == 1 and not needs_fields:
        return Resolved(_known(vectors[0]), None, ids, brought)

    signs = np.full(len(examples), 1 / len(positive), np.float32)
    signs[len(positive) :] = -1 / max(len(examples) - len(positive), 1)
    _known(signs[: len(positive)] @ vectors[: len(positive)])
    mean = signs @ vectors
    if (length := float(np.linalg.norm(mean))) < 1e-5:
        raise BadInput("`negative` cancels `positive`, which leaves nothing to ask", "negative")
    if not needs_fields:
        return Resolved(mean / length, None, ids, brought)
    scales = signs / np.maximum(np.linalg.norm(sums, axis=1), 1e-10) / length
    return Resolved(mean / length, scales @ shares, ids, brought)


def _known(vector: Floats) -> Floats:
    if not np.count_nonzero(vector):
        raise BadInput("the model knows none of the query's values, so it has no vector", "record")
    return vector


def _given_vector(snapshot: Snapshot, numbers: list[float], needs_fields: bool) -> Floats:
    if needs_fields:
        raise BadInput("a `vector` has no fields to weigh or explain", "vector")
    if len(numbers) != (dim := snapshot.model.schema.model.dim):
        raise BadInput(f"vector: expected {dim} numbers, got {len(numbers)}", "vector")
    vector = np.array(numbers)
    if not (largest := np.abs(vector).max()):
        raise BadInput("vector: zeros have no direction", "vector")
    return unit(vector / largest).astype(np.float32)  # type: ignore[no-any-return]


def _id(raw: Any, key: str) -> str:
    try:
        return parse_id(raw)
    except Feat2VecError as error:
        raise error.at(key, key) from None


def _banned(snapshot: Snapshot, table: str, target: str, query: Query, resolved: Resolved) -> Ints:
    ids = resolved.ids if target == table else []
    if query.exclude:
        is_table = target in snapshot.schema.tables
        ids = ids + [_id(one, "exclude") if is_table else clean_text(one) for one in query.exclude]
    banned = np.array([fingerprint(key) for key in ids], np.int64) if ids else NONE
    if not query.exclude_seen or query.positive or not snapshot.schema.linked:
        return banned
    askers = [(table, key) for key in resolved.ids]
    for ref, owner in snapshot.schema.tables[table].refs.items():
        askers += [(owner, record[ref]) for record in resolved.records if ref in record]
    return np.concatenate([banned, *(snapshot.links.seen(*asker, target) for asker in askers)])


def _approach(
    snapshot: Snapshot, table: str, target: str, query: Query, resolved: Resolved
) -> Approach:
    """The index needs less effort for a query that is like the vectors which it holds."""
    if query.exact:
        return "exact"
    if target != table or query.field_weights or (query.id is None and query.record is None):
        return "far"
    fields = snapshot.model.tables[table].field_weights.keys()
    is_whole = query.record is None or 3 * len(fields & resolved.records[0]) > 2 * len(fields)
    return "near" if is_whole else "far"


def _rank(
    snapshot: Snapshot,
    view: View,
    target: str,
    query: Query,
    vector: Floats,
    banned: Ints,
    approach: Approach,
) -> list[Hit]:
    spec = snapshot.schema.tables.get(target)
    if spec is None and (query.filter or query.group_by or "record" in (query.include or ())):
        raise BadInput("entities have no record to filter, group or include", "target")
    where = snapshot.filters[target].compile(query.filter) if query.filter else None
    count = max(4 * query.k, 50) if query.diversity else query.k
    if spec and query.group_by is not None:
        check_comparable(spec, query.group_by)
        hits = grouped(view, vector, count, where, banned, query, approach)
    else:
        hits = view.top(vector, count, where, banned, approach)
    if query.min_score is not None:
        hits = [hit for hit in hits if hit[0] >= query.min_score]
    return diversified(hits, query.k, query.diversity) if query.diversity else hits


def _details(
    snapshot: Snapshot, table: str, target: str, include: list[Any], resolved: Resolved, hit: Hit
) -> dict[str, Any]:
    _, key, segment, row = hit
    details: dict[str, Any] = {}
    if "record" in include:
        details["record"] = {snapshot.schema.tables[target].id: key} | segment.record(row)
    if "embedding" in include:
        details["embedding"] = segment.vectors[row]
    if "explanation" in include and resolved.shares is not None:
        shares = zip(snapshot.model.tables[table].names, resolved.shares @ segment.vectors[row])
        details["explanation"] = {name: float(share) for name, share in shares if share}
    return details
