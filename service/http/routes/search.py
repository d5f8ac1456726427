from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import orjson

from feat2vec.model.errors import Feat2VecError
from feat2vec.model.limits import LIMITS
from feat2vec.query import Query, RankingKeys
from feat2vec.service.http.hot_routes import Answer, HotRequest, HotRoute, Work
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.routing import serialise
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
from feat2vec.service.search.recommend import recommend_steps
from feat2vec.service.search.similar import search_steps
from feat2vec.service.search.steps import Steps

MAX_INLINE_SCAN_ROWS = 300_000
MAX_INLINE_EXAMPLES = 20

Keys = TypeVar("Keys", bound=RankingKeys)

router = json_router("search", HotRoute)


@router.post("/similar", response_model=Results)
def similar(request: HotRequest, body: Similar) -> Work:
    """The records or entities nearest to a stored record, a new one, a vector or a basket."""
    is_heavy = len(body.positive or ()) > MAX_INLINE_EXAMPLES
    return _answer(request, search_steps, body, is_heavy, may_scan=bool(body.target))


@router.post("/similar/batch", response_model=Rankings)
def similar_batch(request: HotRequest, body: Batch) -> Work:
    """Several searches on one snapshot. One bad query fails them all."""
    return _answer_all(request, search_steps, body.queries)


@router.post("/recommend", response_model=Recommended)
def recommend_items(request: HotRequest, body: Recommend) -> Work:
    """What a person wants next: from their history, else their attributes, else what is popular."""
    is_heavy = len(body.records) > MAX_INLINE_EXAMPLES
    return _answer(request, recommend_steps, body, is_heavy, may_scan=bool(body.only_seen))


@router.post("/recommend/batch", response_model=Recommendations)
def recommend_batch(request: HotRequest, body: RecommendBatch) -> Work:
    """Several recommendations on one snapshot. One bad query fails them all."""
    return _answer_all(request, recommend_steps, body.queries)


def _answer(
    request: HotRequest,
    find: Callable[[Snapshot, Keys], Steps[SearchResult]],
    query: Keys,
    is_heavy: bool,
    may_scan: bool,
) -> Work:
    """A query stays on the event loop, unless it `is_heavy` or `may_scan` a large table."""
    snapshot = request.snapshot
    if query.exact or query.offset + query.k > 100 or query.group_by:
        is_heavy = True
    elif may_scan or query.filter or query.boost:
        is_heavy |= snapshot.largest > MAX_INLINE_SCAN_ROWS

    def answer() -> Answer:
        found = yield from find(snapshot, query)
        return {"model": snapshot.model.version, **_ranking(request, found)}

    return Work(answer(), _needs_deep_extractor(snapshot, [query]), not is_heavy)


def _answer_all(
    request: HotRequest,
    find: Callable[[Snapshot, Keys], Steps[SearchResult]],
    queries: Sequence[Keys],
) -> Work:
    snapshot = request.snapshot
    for query in queries:
        snapshot.expect(query.model)

    def answer() -> Answer:
        """Serialises as it goes, to stop as soon as the answer is too large."""
        rankings, room = [], LIMITS.answer_bytes
        for position, query in enumerate(queries):
            try:
                result = yield from find(snapshot, query)
            except Feat2VecError as error:
                raise error.at(f"query {position}") from None
            content = serialise(result.results, room)
            room -= len(content)
            rankings.append(_ranking(request, result) | {"results": orjson.Fragment(content)})
        return {"model": snapshot.model.version, "data": rankings}

    return Work(answer(), _needs_deep_extractor(snapshot, queries), is_cheap=False)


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


def _ranking(request: HotRequest, found: SearchResult) -> dict[str, Any]:
    unknown = found.unknown_ids or {}
    request.metrics.count_values(found.records)
    for _, _, missed in found.records:
        for field, values in missed.items():
            unknown[field] = unknown.get(field, []) + values
    ranking: dict[str, Any] = {"basis": found.basis} if found.basis else {}
    ranking["results"] = found.results
    if unknown:
        ranking["unknown"] = unknown
    return ranking
