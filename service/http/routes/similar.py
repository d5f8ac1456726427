from typing import Any

from feat2vec.model.errors import Feat2VecError
from feat2vec.service.http.routes import json_router, needs_networks
from feat2vec.service.http.routing import Call
from feat2vec.service.http.schemas import Batch, Rankings, Results, Similar
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.query import Query
from feat2vec.service.search.similar import Found, search

QUICK_SCAN_ROWS = 300_000

router = json_router("search")


@router.post("/similar", response_model=Results)
async def similar(call: Call, body: Similar) -> Any:
    """The records or entities nearest to a stored record, a new one, a vector or a basket."""
    worker = call.worker
    snapshot = await worker.snapshot(body.model, body.min_revision)
    if _needs_networks(snapshot, [body]):
        found = await worker.deep.run(search, snapshot, body)
    elif call.is_small and _is_quick(snapshot, body):
        found = search(snapshot, body)
    else:
        found = await worker.compute.run(search, snapshot, body)
    return {"model": snapshot.model.version, **_ranking(call, snapshot, found)}


@router.post("/similar/batch", response_model=Rankings)
async def similar_batch(call: Call, body: Batch) -> Any:
    """Several searches on one snapshot. One bad query fails them all."""
    worker = call.worker
    snapshot = await worker.snapshot(
        body.model, max((q.min_revision or 0 for q in body.queries), default=0)
    )
    for query in body.queries:
        snapshot.expect(query.model)
    pool = worker.deep if _needs_networks(snapshot, body.queries) else worker.compute
    found = await pool.run(_search_all, snapshot, body.queries)
    return {"model": snapshot.model.version, "data": [_ranking(call, snapshot, f) for f in found]}


def _search_all(snapshot: Snapshot, queries: list[Query]) -> list[Found]:
    found = []
    for position, query in enumerate(queries):
        try:
            found.append(search(snapshot, query))
        except Feat2VecError as error:
            raise error.at(f"query {position}") from None
    return found


def _needs_networks(snapshot: Snapshot, queries: list[Query]) -> bool:
    if not snapshot.model.deep_fields:
        return False
    has_deep_values = needs_networks(snapshot, [r for query in queries for r in query.records])
    return has_deep_values or any(query.needs_fields for query in queries)


def _is_quick(snapshot: Snapshot, query: Query) -> bool:
    if query.exact or query.k > 100 or query.group_by or len(query.positive or ()) > 20:
        return False
    return snapshot.largest <= QUICK_SCAN_ROWS or not (query.filter or query.target)


def _ranking(call: Call, snapshot: Snapshot, found: Found) -> dict[str, Any]:
    unknown: dict[str, list[str]] = {}
    for record in found.records:
        missed = snapshot.model.tables[found.table].unknown(record)
        call.worker.metrics.count_values(found.table, record, missed)
        for field, values in missed.items():
            unknown[field] = unknown.get(field, []) + values
    return {"results": found.results, "unknown": unknown} if unknown else {"results": found.results}
