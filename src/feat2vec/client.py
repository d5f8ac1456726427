"""Clients for the HTTP service. They split large inputs into requests that fit its limits,
and retry while it is overloaded or not ready."""

import asyncio
import random
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
import orjson

from feat2vec.model.limits import LIMITS

Record = Mapping[str, Any]
Id = str | int
Value = TypeVar("Value")


class Query(TypedDict, total=False):
    table: str
    id: Id
    record: Record
    vector: Sequence[float]
    positive: Sequence[Id | Record]
    negative: Sequence[Id | Record]
    target: str
    k: int
    filter: Mapping[str, Any]
    exclude: Sequence[Id]
    exclude_seen: bool
    field_weights: Mapping[str, float]
    group_by: str
    group_size: int
    diversity: float
    include: Sequence[Literal["record", "embedding", "explanation"]]
    exact: bool
    min_score: float
    min_revision: int
    model: str


class Result(TypedDict):
    id: str
    score: float
    record: NotRequired[dict[str, Any]]
    embedding: NotRequired[list[float]]
    explanation: NotRequired[dict[str, float]]


class ServiceError(Exception):
    def __init__(self, status: int, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.field = status, code, message, field


class Client:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        timeout: float = 60,
        retries: int = 5,
    ) -> None:
        self._http = httpx.Client(base_url=url, headers=_headers(key), timeout=timeout)
        self._retries = retries

    def similar(self, **query: Unpack[Query]) -> list[Result]:
        return self._run(_one("POST", "/similar", query, "results"))

    def similar_batch(self, queries: Iterable[Query]) -> list[list[Result]]:
        return self._run(_each("/similar/batch", "queries", queries, None, "results"))

    def embed(
        self, records: Iterable[Record], table: str | None = None
    ) -> list[list[float] | None]:
        return self._run(_each("/embed", "records", records, table, "embedding"))

    def predict(self, records: Iterable[Record], table: str | None = None) -> list[Any]:
        return self._run(_each("/predict", "records", records, table, "prediction"))

    def upsert(self, table: str, records: Iterable[Record]) -> int:
        """Returns the last revision. Each request is all or nothing; the whole call is not."""
        return self._run(_upsert(table, records))

    def get(self, table: str, id: Id) -> dict[str, Any]:
        return self._run(_one("GET", _path(table, id), None, "record"))

    def patch(self, table: str, id: Id, changes: Record) -> int:
        return self._run(_one("PATCH", _path(table, id), changes, "revision"))

    def delete(self, table: str, id: Id) -> int:
        return self._run(_one("DELETE", _path(table, id), None, "revision"))

    def info(self) -> dict[str, Any]:
        return self._run(_one("GET", "/info", None, None))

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
                    if attempt == self._retries or not (pause := _pause(response, attempt)):
                        break
                    time.sleep(pause)
                answer = _read(response)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


class AsyncClient:
    """`Client`, to be awaited."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        timeout: float = 60,
        retries: int = 5,
    ) -> None:
        self._http = httpx.AsyncClient(base_url=url, headers=_headers(key), timeout=timeout)
        self._retries = retries

    async def similar(self, **query: Unpack[Query]) -> list[Result]:
        return await self._run(_one("POST", "/similar", query, "results"))

    async def similar_batch(self, queries: Iterable[Query]) -> list[list[Result]]:
        return await self._run(_each("/similar/batch", "queries", queries, None, "results"))

    async def embed(
        self, records: Iterable[Record], table: str | None = None
    ) -> list[list[float] | None]:
        return await self._run(_each("/embed", "records", records, table, "embedding"))

    async def predict(self, records: Iterable[Record], table: str | None = None) -> list[Any]:
        return await self._run(_each("/predict", "records", records, table, "prediction"))

    async def upsert(self, table: str, records: Iterable[Record]) -> int:
        return await self._run(_upsert(table, records))

    async def get(self, table: str, id: Id) -> dict[str, Any]:
        return await self._run(_one("GET", _path(table, id), None, "record"))

    async def patch(self, table: str, id: Id, changes: Record) -> int:
        return await self._run(_one("PATCH", _path(table, id), changes, "revision"))

    async def delete(self, table: str, id: Id) -> int:
        return await self._run(_one("DELETE", _path(table, id), None, "revision"))

    async def info(self) -> dict[str, Any]:
        return await self._run(_one("GET", "/info", None, None))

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
                    if attempt == self._retries or not (pause := _pause(response, attempt)):
                        break
                    await asyncio.sleep(pause)
                answer = _read(response)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


class _Request(NamedTuple):
    method: str
    path: str
    body: bytes | None


Exchange = Generator[_Request, Any, Value]
"""One call's logic for both clients: it yields requests, is sent their answers, and returns."""


def _one(method: str, path: str, body: Any, key: str | None) -> Exchange[Value]:
    answer = yield _Request(method, path, None if body is None else _json(body))
    value: Value = answer if key is None else answer[key]
    return value


def _each(
    path: str, name: str, items: Iterable[Any], table: str | None, key: str
) -> Exchange[list[Any]]:
    """Later requests name the first one's model, so a promotion cannot mix two in the result."""
    values, fixed = [], {"table": table} if table else {}
    for batch in _batches(items, LIMITS.queries if name == "queries" else LIMITS.records):
        answer = yield _Request("POST", path, _json({name: batch, **fixed}))
        values += [row[key] for row in answer["data"]]
        fixed["model"] = answer["model"]
    return values


def _upsert(table: str, records: Iterable[Record]) -> Exchange[int]:
    revision = 0
    for batch in _batches(records, LIMITS.records):
        revision = yield from _one("PUT", _path(table), {"records": batch}, "revision")
    return revision


def _batches(items: Iterable[Any], most: int) -> Iterator[list[orjson.Fragment]]:
    batch: list[orjson.Fragment] = []
    size = images = 0
    for text in map(_json, items):
        size, images = size + len(text) + 1, images + text.count(b'"data:')
        if batch and (
            len(batch) == most or size > LIMITS.body_bytes - 1024 or images > LIMITS.images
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
    # Dots too, or the id ".." would be read as a step up the path.
    return path if id is None else f"{path}/{quote(str(id), safe='').replace('.', '%2E')}"


def _headers(key: str | None) -> dict[str, str]:
    return {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )


def _pause(response: httpx.Response, attempt: int) -> float:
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
    except (ValueError, KeyError, TypeError):  # a proxy's page
        error = ServiceError(response.status_code, "error", response.reason_phrase)
    raise error
