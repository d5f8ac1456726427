from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import orjson

from feat2vec.model.errors import Feat2VecError
from feat2vec.model.limits import LIMITS
from feat2vec.query import Query, RankingKeys
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.routing import HotRequest, HotRoute, serialise
from feat2vec.service.http.schemas import (
    Batch,
    Rankings,
    Recommend,
    Recommendations,
    RecommendBatch,
    Recommended,
    Results,
    Similar,
)
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.rank import SearchResult
from feat2vec.service.search.recommend import recommend
from feat2vec.service.search.similar import search

MAX_INLINE_SCAN_ROWS = 300_000
MAX_INLINE_EXAMPLES = 20

Keys = TypeVar("Keys", bound=RankingKeys)

router = json_router("search", HotRoute)


@router.post("/similar", response_model=Results)
async def similar(request: HotRequest, body: Similar) -> Any:
    """The records or entities nearest to a stored record, a new one, a vector or a basket."""
    is_heavy = len(body.positive or ()) > MAX_INLINE_EXAMPLES
    return await _answer(request, search, body, is_heavy, may_scan=bool(body.target))


@router.post("/similar/batch", response_model=Rankings)
async def similar_batch(request: HotRequest, body: Batch) -> Any:
    """Several searches on one snapshot. One bad query fails them all."""
    return await _answer_all(request, search, body.model, body.queries)


@router.post("/recommend", response_model=Recommended)
async def recommend_items(request: HotRequest, body: Recommend) -> Any:
    """What a person wants next: from their history, else their attributes, else what is popular."""
    is_heavy = len(body.records) > MAX_INLINE_EXAMPLES
    return await _answer(request, recommend, body, is_heavy, may_scan=bool(body.only_seen))


@router.post("/recommend/batch", response_model=Recommendations)
async def recommend_batch(request: HotRequest, body: RecommendBatch) -> Any:
    """Several recommendations on one snapshot. One bad query fails them all."""
    return await _answer_all(request, recommend, body.model, body.queries)


async def _answer(
    request: HotRequest,
    find: Callable[[Snapshot, Keys], SearchResult],
    query: Keys,
    is_heavy: bool,
    may_scan: bool,
) -> dict[str, Any]:
    """A query stays on the event loop, unless it `is_heavy` or `may_scan` a large table."""
    worker = request.worker
    snapshot = await worker.snapshot(query.model, query.min_revision)
    is_deep = _needs_deep_extractor(snapshot, [query])
    if query.exact or query.offset + query.k > 100 or query.group_by:
        is_heavy = True
    elif may_scan or query.filter or query.boost:
        is_heavy |= snapshot.largest > MAX_INLINE_SCAN_ROWS
    is_cheap = request.is_small and not is_heavy
    found = await worker.run(find, snapshot, query, is_deep=is_deep, is_cheap=is_cheap)
    return {"model": snapshot.model.version, **_ranking(request, snapshot, found)}


async def _answer_all(
    request: HotRequest,
    find: Callable[[Snapshot, Keys], SearchResult],
    model: str | None,
    queries: Sequence[Keys],
) -> dict[str, Any]:
    worker = request.worker
    snapshot = await worker.snapshot(model, max((q.min_revision or 0 for q in queries), default=0))
    for query in queries:
        snapshot.expect(query.model)

    def find_all() -> list[SearchResult]:
        """Serialises as it goes, to stop as soon as the answer is too large."""
        found, room = [], LIMITS.answer_bytes
        for position, query in enumerate(queries):
            try:
                result = find(snapshot, query)
            except Feat2VecError as error:
                raise error.at(f"query {position}") from None
            content = serialise(result.results, room)
            room -= len(content)
            serialised: Any = orjson.Fragment(content)
            found.append(result._replace(results=serialised))
        return found

    found = await worker.run(find_all, is_deep=_needs_deep_extractor(snapshot, queries))
    return {
        "model": snapshot.model.version,
        "data": [_ranking(request, snapshot, f) for f in found],
    }


def _needs_deep_extractor(snapshot: Snapshot, queries: Sequence[RankingKeys]) -> bool:
    model = snapshot.model
    if not model.deep_fields:
        return False
    records = [record for query in queries for record in query.records]
    if needs_deep_extractor(snapshot, records):
        return True
    # A user's likeness vector is made anew for each query, as it follows their history.
    users = {name for name, own in model.tables.items() if own.uses_history and own.deep_fields}
    return any(
        query.embeds_stored_records or (isinstance(query, Query) and query.table in users)
        for query in queries
    )


def _ranking(request: HotRequest, snapshot: Snapshot, found: SearchResult) -> dict[str, Any]:
    unknown = found.unknown_ids or {}
    for table, record in found.records:
        missed = snapshot.model.tables[table].unknown(record)
        request.worker.metrics.count_values(table, record, missed)
        for field, values in missed.items():
            unknown[field] = unknown.get(field, []) + values
    ranking: dict[str, Any] = {"basis": found.basis} if found.basis else {}
    ranking["results"] = found.results
    if unknown:
        ranking["unknown"] = unknown
    return ranking
