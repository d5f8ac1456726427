"""One similarity search: resolve the query to a vector, rank the target, explain the scores."""

from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.errors import BadInput, NotFound, listed, show
from feat2vec.model.fields.base import clean_text
from feat2vec.model.records import Record
from feat2vec.service.index.ann import Approach
from feat2vec.service.index.filters import check_comparable
from feat2vec.service.index.links import NONE
from feat2vec.service.index.snapshot import Hit, Snapshot, View
from feat2vec.service.search.query import Query
from feat2vec.service.search.rerank import diversified, grouped
from feat2vec.service.search.resolve import Resolved, id_in, resolve


class Found(NamedTuple):
    table: str
    results: list[dict[str, Any]]
    records: list[Record]
    """Those that the query brought, parsed."""


def search(snapshot: Snapshot, query: Query) -> Found:
    table = table_of(snapshot, query)
    target = table if query.target is None else query.target
    view = _view(snapshot, table, target)
    resolved = resolve(snapshot, table, query)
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


def _banned(snapshot: Snapshot, table: str, target: str, query: Query, resolved: Resolved) -> Ints:
    ids = resolved.ids if target == table else []
    if query.exclude:
        is_table = target in snapshot.schema.tables
        ids = ids + [
            id_in("exclude", one) if is_table else clean_text(one) for one in query.exclude
        ]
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
