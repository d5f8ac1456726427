"""One similarity search: resolve the query to a vector, rank the target, explain the scores."""

from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.errors import BadInput, NotFound, listed, show
from feat2vec.model.fields.base import clean_text
from feat2vec.model.records import Record
from feat2vec.query import Query
from feat2vec.service.index.ann import SearchMode
from feat2vec.service.index.filters import check_comparable
from feat2vec.service.index.links import NONE
from feat2vec.service.index.snapshot import Hit, Snapshot, View
from feat2vec.service.search.rerank import diversified, grouped
from feat2vec.service.search.resolve import Resolved, parse_id_at, resolve


class SearchResult(NamedTuple):
    table: str
    results: list[dict[str, Any]]
    records: list[Record]
    """The records given in the query, parsed."""


def search(snapshot: Snapshot, query: Query) -> SearchResult:
    table = table_of(snapshot, query)
    target = table if query.target is None else query.target
    view = _view(snapshot, table, target)
    resolved = resolve(snapshot, table, query)
    excluded = _excluded_hashes(snapshot, table, target, query, resolved)
    mode = _search_mode(snapshot, table, target, query, resolved)
    hits = _rank(snapshot, view, target, query, resolved.vector, excluded, mode)
    results = [{"id": hit[1], "score": hit[0]} for hit in hits]
    if query.include:
        for result, hit in zip(results, hits):
            result |= _details(snapshot, table, target, query.include, resolved, hit)
    return SearchResult(table, results, resolved.records)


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


def _excluded_hashes(
    snapshot: Snapshot, table: str, target: str, query: Query, resolved: Resolved
) -> Ints:
    """Hashes of the ids to leave out: the query's own, `exclude`, and those of `exclude_seen`."""
    ids = resolved.ids if target == table else []
    if query.exclude:
        is_table = target in snapshot.schema.tables
        ids = ids + [
            parse_id_at("exclude", one) if is_table else clean_text(one) for one in query.exclude
        ]
    excluded = np.array([fingerprint(key) for key in ids], np.int64) if ids else NONE
    if not query.exclude_seen or query.positive or not snapshot.schema.linked:
        return excluded
    sources = [(table, key) for key in resolved.ids]
    for ref, owner in snapshot.schema.tables[table].refs.items():
        sources += [(owner, record[ref]) for record in resolved.records if ref in record]
    return np.concatenate([excluded, *(snapshot.links.seen(*source, target) for source in sources)])


def _search_mode(
    snapshot: Snapshot, table: str, target: str, query: Query, resolved: Resolved
) -> SearchMode:
    """A query is in-distribution if it is a record of the target with over 2/3 of its fields."""
    if query.exact:
        return "exact"
    if target != table or query.field_weights or (query.id is None and query.record is None):
        return "out_of_distribution"
    fields = snapshot.model.tables[table].field_weights.keys()
    is_whole = query.record is None or 3 * len(fields & resolved.records[0]) > 2 * len(fields)
    return "in_distribution" if is_whole else "out_of_distribution"


def _rank(
    snapshot: Snapshot,
    view: View,
    target: str,
    query: Query,
    vector: Floats,
    excluded: Ints,
    mode: SearchMode,
) -> list[Hit]:
    spec = snapshot.schema.tables.get(target)
    if spec is None and (query.filter or query.group_by or "record" in (query.include or ())):
        raise BadInput("entities have no record to filter, group or include", "target")
    where = snapshot.filters[target].compile(query.filter) if query.filter else None
    if spec and query.group_by is not None:
        check_comparable(spec, query.group_by)

    def best(count: int) -> list[Hit]:
        if query.group_by is None:
            hits = view.top(vector, count, where, excluded, mode)
        else:
            hits = grouped(view, vector, count, where, excluded, query, mode)
        return hits if query.min_score is None else [h for h in hits if h[0] >= query.min_score]

    return diversified(best, query.k, query.diversity) if query.diversity else best(query.k)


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
