"""Clients for the HTTP service. They split large inputs into requests that fit its limits,
and retry while it is overloaded or not ready."""

import asyncio
import random
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NotRequired, Self, TypedDict, TypeVar
from urllib.parse import quote, urlencode

import httpx
import orjson

from feat2vec.model.limits import LIMITS
from feat2vec.query import Query, RecommendQuery, keywords_of

Record = Mapping[str, Any]
Id = str | int
Value = TypeVar("Value")


class _Scored(TypedDict):
    id: str
    score: float
    record: NotRequired[dict[str, Any]]
    embedding: NotRequired[list[float]]


class Result(_Scored):
    explanation: NotRequired[dict[str, float]]


class Reason(TypedDict):
    id: str | None
    share: float


class RecommendedItem(_Scored):
    explanation: NotRequired[list[Reason]]


class BulkResult(NamedTuple):
    """The last revision of a bulk write, how many rows it changed, and what it did not find."""

    revision: int
    changed: int
    missing: list[Any]


class ServiceError(Exception):
    """An error response: its HTTP `status`, and the server's `code`, `message` and `field`.

    Usage:

        try:
            client.get("movies", "no-such-id")
        except feat2vec.ServiceError as error:
            print(error.status, error.code, error.field)  # 404 not_found id
    """

    def __init__(self, status: int, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.field = status, code, message, field


class Client:
    """A client for a feat2vec server. It splits large inputs into several requests, and retries
    429 and 503 with exponential backoff, `retries` times, before it raises `ServiceError`.

    Usage:

        with feat2vec.Client("http://127.0.0.1:8000", key="...") as client:
            client.upsert("movies", [{"id": "new", "title": "Toy Story 5"}])
            results = client.similar(table="movies", id="new", k=5)
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        timeout: float = 60,
        retries: int = 5,
    ) -> None:
        self._http = httpx.Client(base_url=url, headers=_headers(key), timeout=timeout)
        self._retries = retries

    @keywords_of(Query)
    def similar(self, **query: Any) -> list[Result]:
        return self._run(_single_request("POST", "/similar", query, "results"))

    def similar_batch(self, queries: Iterable[Mapping[str, Any]]) -> list[list[Result]]:
        return self._run(_batched_requests("/similar/batch", "queries", queries, None, "results"))

    @keywords_of(RecommendQuery)
    def recommend(self, **query: Any) -> list[RecommendedItem]:
        return self._run(_single_request("POST", "/recommend", query, "results"))

    def recommend_batch(self, queries: Iterable[Mapping[str, Any]]) -> list[list[RecommendedItem]]:
        return self._run(_batched_requests("/recommend/batch", "queries", queries, None, "results"))

    def embed(
        self, records: Iterable[Record], table: str | None = None
    ) -> list[list[float] | None]:
        return self._run(_batched_requests("/embed", "records", records, table, "embedding"))

    def predict(self, records: Iterable[Record], table: str | None = None) -> list[Any]:
        return self._run(_batched_requests("/predict", "records", records, table, "prediction"))

    def upsert(self, table: str, records: Iterable[Record]) -> int:
        """Returns the last revision. Each request is all or nothing; the whole call is not."""
        return self._run(_upsert(table, records))

    def get(self, table: str, id: Id) -> dict[str, Any]:
        return self._run(_single_request("GET", _path(table, id), None, "record"))

    def patch(self, table: str, id: Id, changes: Record) -> int:
        return self._run(_single_request("PATCH", _path(table, id), changes, "revision"))

    def delete(self, table: str, id: Id) -> int:
        return self._run(_single_request("DELETE", _path(table, id), None, "revision"))

    def patch_many(self, table: str, records: Iterable[Record]) -> BulkResult:
        """Each record holds its id and the fields to change. Unknown ids are skipped."""
        return self._run(_patch_many(table, records))

    def delete_many(self, table: str, records: Iterable[Id | Record]) -> BulkResult:
        """Takes ids, or interactions by their refs (and time). Unknown ones are skipped."""
        return self._run(_delete_many(table, records))

    def interactions(
        self, table: str, refs: Mapping[str, Id], limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The interactions of a record such as `{"user": 7}`: all, or the newest `limit`."""
        return self._run(_interactions(table, refs, limit))

    def info(self) -> dict[str, Any]:
        return self._run(_single_request("GET", "/info", None, None))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, exchange: "Exchange[Value]") -> Value:
        answer = None
        try:
            while True:
                request = exchange.send(answer)
                for attempt in range(self._retries + 1):
                    response = self._http.request(
                        request.method, request.path, content=request.body
                    )
                    if attempt == self._retries or not (delay := _retry_delay(response, attempt)):
                        break
                    time.sleep(delay)
                answer = _read(response)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


class AsyncClient:
    """The asyncio version of `Client`, with the same methods.

    Usage:

        async with feat2vec.AsyncClient("http://127.0.0.1:8000") as client:
            results = await client.similar(table="movies", id="1", k=5)
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        timeout: float = 60,
        retries: int = 5,
    ) -> None:
        self._http = httpx.AsyncClient(base_url=url, headers=_headers(key), timeout=timeout)
        self._retries = retries

    @keywords_of(Query)
    async def similar(self, **query: Any) -> list[Result]:
        return await self._run(_single_request("POST", "/similar", query, "results"))

    async def similar_batch(self, queries: Iterable[Mapping[str, Any]]) -> list[list[Result]]:
        return await self._run(
            _batched_requests("/similar/batch", "queries", queries, None, "results")
        )

    @keywords_of(RecommendQuery)
    async def recommend(self, **query: Any) -> list[RecommendedItem]:
        return await self._run(_single_request("POST", "/recommend", query, "results"))

    async def recommend_batch(
        self, queries: Iterable[Mapping[str, Any]]
    ) -> list[list[RecommendedItem]]:
        return await self._run(
            _batched_requests("/recommend/batch", "queries", queries, None, "results")
        )

    async def embed(
        self, records: Iterable[Record], table: str | None = None
    ) -> list[list[float] | None]:
        return await self._run(_batched_requests("/embed", "records", records, table, "embedding"))

    async def predict(self, records: Iterable[Record], table: str | None = None) -> list[Any]:
        return await self._run(
            _batched_requests("/predict", "records", records, table, "prediction")
        )

    async def upsert(self, table: str, records: Iterable[Record]) -> int:
        return await self._run(_upsert(table, records))

    async def get(self, table: str, id: Id) -> dict[str, Any]:
        return await self._run(_single_request("GET", _path(table, id), None, "record"))

    async def patch(self, table: str, id: Id, changes: Record) -> int:
        return await self._run(_single_request("PATCH", _path(table, id), changes, "revision"))

    async def delete(self, table: str, id: Id) -> int:
        return await self._run(_single_request("DELETE", _path(table, id), None, "revision"))

    async def patch_many(self, table: str, records: Iterable[Record]) -> BulkResult:
        return await self._run(_patch_many(table, records))

    async def delete_many(self, table: str, records: Iterable[Id | Record]) -> BulkResult:
        return await self._run(_delete_many(table, records))

    async def interactions(
        self, table: str, refs: Mapping[str, Id], limit: int | None = None
    ) -> list[dict[str, Any]]:
        return await self._run(_interactions(table, refs, limit))

    async def info(self) -> dict[str, Any]:
        return await self._run(_single_request("GET", "/info", None, None))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, exchange: "Exchange[Value]") -> Value:
        answer = None
        try:
            while True:
                request = exchange.send(answer)
                for attempt in range(self._retries + 1):
                    response = await self._http.request(
                        request.method, request.path, content=request.body
                    )
                    if attempt == self._retries or not (delay := _retry_delay(response, attempt)):
                        break
                    await asyncio.sleep(delay)
                answer = _read(response)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


class _Request(NamedTuple):
    method: str
    path: str
    body: bytes | None


Exchange = Generator[_Request, Any, Value]
"""One API call without I/O, shared by both clients: a generator that yields requests, is sent their
parsed responses, and returns the result."""


def _single_request(method: str, path: str, body: Any, key: str | None) -> Exchange[Value]:
    answer = yield _Request(method, path, None if body is None else _json(body))
    value: Value = answer if key is None else answer[key]
    return value


def _batched_requests(
    path: str, name: str, items: Iterable[Any], table: str | None, key: str
) -> Exchange[list[Any]]:
    """Sends items in batches, pinned to the first response's model so that results never mix
    two."""
    values, fixed = [], {"table": table} if table else {}
    for batch in _batches(items, LIMITS.queries if name == "queries" else LIMITS.records):
        answer = yield _Request("POST", path, _json({name: batch, **fixed}))
        values += [row[key] for row in answer["data"]]
        fixed["model"] = answer["model"]
    return values


def _upsert(table: str, records: Iterable[Record]) -> Exchange[int]:
    revision = 0
    for batch in _batches(records, LIMITS.records):
        revision = yield from _single_request("PUT", _path(table), {"records": batch}, "revision")
    return revision


def _patch_many(table: str, records: Iterable[Record]) -> Exchange[BulkResult]:
    return _bulk_write("PATCH", _path(table), records, "patched")


def _delete_many(table: str, records: Iterable[Id | Record]) -> Exchange[BulkResult]:
    return _bulk_write("POST", _path(table).removesuffix("records") + "delete", records, "deleted")


def _bulk_write(method: str, path: str, items: Iterable[Any], verb: str) -> Exchange[BulkResult]:
    revision, changed, missing = 0, 0, []
    for batch in _batches(items, LIMITS.records):
        answer = yield _Request(method, path, _json({"records": batch}))
        revision, changed = answer["revision"], changed + answer[verb]
        missing += answer["missing"]
    return BulkResult(revision, changed, missing)


def _interactions(
    table: str, refs: Mapping[str, Id], limit: int | None
) -> Exchange[list[dict[str, Any]]]:
    found: list[dict[str, Any]] = []
    query = dict(refs)
    while limit is None or len(found) < limit:
        query["limit"] = min(LIMITS.records, limit - len(found)) if limit else LIMITS.records
        page = yield _Request("GET", f"{_path(table)}?{urlencode(query)}", None)
        found += page["records"]
        if page["next"] is None:
            break
        query["after"] = page["next"]
    return found


def _batches(items: Iterable[Any], max_items: int) -> Iterator[list[orjson.Fragment]]:
    batch: list[orjson.Fragment] = []
    size = images = 0
    for text in map(_json, items):
        size, images = size + len(text) + 1, images + text.count(b'"data:')
        if batch and (
            len(batch) == max_items or size > LIMITS.body_bytes - 1024 or images > LIMITS.images
        ):
            yield batch
            batch, size, images = [], len(text), text.count(b'"data:')
        batch.append(orjson.Fragment(text))
    if batch:
        yield batch


def _json(value: Any) -> bytes:
    def convert(other: Any) -> Any:
        return dict(other) if isinstance(other, Mapping) else float(other)

    return orjson.dumps(value, default=convert, option=orjson.OPT_SERIALIZE_NUMPY)


def _path(table: str, id: Id | None = None) -> str:
    path = f"/tables/{quote(table, safe='')}/records"
    # Escape dots too, or the id ".." would be read as the parent path.
    return path if id is None else f"{path}/{quote(str(id), safe='').replace('.', '%2E')}"


def _headers(key: str | None) -> dict[str, str]:
    return {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )


def _retry_delay(response: httpx.Response, attempt: int) -> float:
    return (
        min(0.2 * 2.0**attempt, 5) * random.uniform(0.5, 1)
        if response.status_code in (429, 503)
        else 0
    )


def _read(response: httpx.Response) -> Any:
    if response.is_success:
        return orjson.loads(response.content)
    try:
        problem = orjson.loads(response.content)["error"]
        error = ServiceError(
            response.status_code, problem["code"], problem["message"], problem["field"]
        )
    except (ValueError, KeyError, TypeError):  # not our JSON, such as a proxy's error page
        error = ServiceError(response.status_code, "error", response.reason_phrase)
    raise error
