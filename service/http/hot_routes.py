"""Routes that bypass FastAPI, whose overhead would cost them as much as their work."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pydantic
from fastapi import Request
from fastapi.routing import APIRoute

from feat2vec.model.errors import first_problem
from feat2vec.query import VersionedRequest
from feat2vec.service.http.metrics import Metrics
from feat2vec.service.http.routing import parse_json, serialise
from feat2vec.service.http.worker import Worker
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.steps import Steps, finished

MAX_INLINE_BODY_BYTES = 16 << 10
"""A larger body is never worked on in the event loop."""

Answer = Steps[dict[str, Any]]


class HotRequest(Request):
    """What a hot endpoint gets beside its body. It is a `Request` only in name, so that FastAPI
    leaves it out of the documentation."""

    def __init__(self, snapshot: Snapshot, metrics: Metrics) -> None:
        self.snapshot, self.metrics = snapshot, metrics


class Work(NamedTuple):
    """`is_deep` and `is_cheap` are as in `Worker.run`."""

    answer: Answer
    is_deep: bool
    is_cheap: bool

    def content(self) -> bytes:
        return serialise(finished(self.answer))


class HotRoute(APIRoute):
    """A POST route that only reads. `RequestMiddleware` runs it, and FastAPI only documents it.

    The endpoint must be `(request: HotRequest, body: SomeVersionedRequest) -> Work`.
    """

    def __init__(self, path: str, endpoint: Callable[..., Work], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        parameters = endpoint.__annotations__.keys() - {"return"}
        if parameters != {"request", "body"} or self.dependencies or self.methods != {"POST"}:
            raise TypeError(f"{path}: a HotRoute is a POST that takes only `request` and `body`")
        self._plan = endpoint
        self._validate = endpoint.__annotations__["body"].__pydantic_validator__.validate_python

    async def answer(self, worker: Worker, content: bytes) -> bytes:
        body = self._parse(content)
        snapshot = await worker.snapshot(body.model, body.awaited_revision)
        work = self._plan(HotRequest(snapshot, worker.metrics), body)
        is_cheap = work.is_cheap and len(content) <= MAX_INLINE_BODY_BYTES
        return await worker.run(work.content, is_deep=work.is_deep, is_cheap=is_cheap)

    def answer_at_once(self, worker: Worker, content: bytes) -> Steps[bytes | None]:
        """For a small body. None if `answer` would wait, for a write or for a thread."""
        body = self._parse(content)
        yield
        if (snapshot := worker.ready_snapshot(body.model, body.awaited_revision)) is None:
            return None
        work = self._plan(HotRequest(snapshot, worker.metrics), body)
        if work.is_deep or not work.is_cheap:
            return None
        return serialise((yield from work.answer))

    def _parse(self, content: bytes) -> VersionedRequest:
        try:
            body: VersionedRequest = self._validate(parse_json(content))
        except pydantic.ValidationError as error:
            raise first_problem(error) from None
        return body
