from typing import Any

from feat2vec.model.errors import Feat2VecError
from feat2vec.query import Query
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.routing import HotRequest, HotRoute
from feat2vec.service.http.schemas import Batch, Rankings, Results, Similar
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.similar import SearchResult, search

MAX_INLINE_SCAN_ROWS = 300_000

router = json_router("search", HotRoute)


@router.post("/similar", response_model=Results)
async def similar(request: HotRequest, body: Similar) -> Any:
    """The records or entities nearest to a stored record, a new one, a vector or a basket."""
    worker = request.worker
    snapshot = await worker.snapshot(body.model, body.min_revision)
    is_deep = _needs_deep_extractor(snapshot, [body])
    is_cheap = request.is_small and _is_cheap(snapshot, body)
    found = await worker.run(search, snapshot, body, is_deep=is_deep, is_cheap=is_cheap)
    return {"model": snapshot.model.version, **_ranking(request, snapshot, found)}


@router.post("/similar/batch", response_model=Rankings)
async def similar_batch(request: HotRequest, body: Batch) -> Any:
    """Several searches on one snapshot. One bad query fails them all."""
    worker = request.worker
    snapshot = await worker.snapshot(
        body.model, max((q.min_revision or 0 for q in body.queries), default=0)
    )
    for query in body.queries:
        snapshot.expect(query.model)
    is_deep = _needs_deep_extractor(snapshot, body.queries)
    found = await worker.run(_search_all, snapshot, body.queries, is_deep=is_deep)
    return {
        "model": snapshot.model.version,
        "data": [_ranking(request, snapshot, f) for f in found],
    }


def _search_all(snapshot: Snapshot, queries: list[Query]) -> list[SearchResult]:
    found = []
    for position, query in enumerate(queries):
        try:
            found.append(search(snapshot, query))
        except Feat2VecError as error:
            raise error.at(f"query {position}") from None
    return found


def _needs_deep_extractor(snapshot: Snapshot, queries: list[Query]) -> bool:
    if not snapshot.model.deep_fields:
        return False
    has_deep_values = needs_deep_extractor(
        snapshot, [r for query in queries for r in query.records]
    )
    return has_deep_values or any(query.needs_fields for query in queries)


def _is_cheap(snapshot: Snapshot, query: Query) -> bool:
    """Whether the search is fast enough to run on the event loop."""
    if query.exact or query.k > 100 or query.group_by or len(query.positive or ()) > 20:
        return False
    return snapshot.largest <= MAX_INLINE_SCAN_ROWS or not (query.filter or query.target)


def _ranking(request: HotRequest, snapshot: Snapshot, found: SearchResult) -> dict[str, Any]:
    unknown: dict[str, list[str]] = {}
    for record in found.records:
        missed = snapshot.model.tables[found.table].unknown(record)
        request.worker.metrics.count_values(found.table, record, missed)
        for field, values in missed.items():
            unknown[field] = unknown.get(field, []) + values
    return {"results": found.results, "unknown": unknown} if unknown else {"results": found.results}
