"""The ordinary route class, and the reading and writing of JSON bodies within the size limits."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.types import Receive, Scope, Send

from feat2vec.model.errors import BadInput, TooLarge, show
from feat2vec.model.limits import LIMITS
from feat2vec.service.http.worker import Worker


async def _current_worker(request: Request) -> Worker:
    worker: Worker = request.scope["worker"]
    return worker


CurrentWorker = Annotated[Worker, Depends(_current_worker)]


class ApiRoute(APIRoute):
    """A FastAPI route whose body is size-limited, and parsed as JSON whatever its Content-Type
    (`curl -d` sends a form's)."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "HEAD":  # older FastAPI versions answer 405; uvicorn drops the body
            scope = {**scope, "method": "GET"}
        await super().handle(scope, receive, send)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def with_parsed_body(request: Request) -> Response:
            # Read first, as FastAPI turns any error raised during its own reading into a 400.
            body = await read_body(request.scope, request.receive)
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handler(_ParsedRequest(request, body))

        return handler if self.body_field is None else with_parsed_body


class _ParsedRequest(Request):
    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._raw, self._parsed = body, parse_json(body)

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._parsed


def json_response(answer: Any) -> Response:
    """Skips FastAPI's output validation."""
    return Response(serialise(answer), media_type="application/json")


def serialise(answer: Any, room: int = LIMITS.answer_bytes) -> bytes:
    """JSON, also of NumPy arrays. For a part of an answer, `room` is what earlier parts left."""
    content = orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    if len(content) > room:
        limit = LIMITS.answer_bytes >> 20
        raise TooLarge(f"the answer would be larger than {limit} MiB: ask for fewer results")
    return content


async def read_body(scope: Scope, receive: Receive) -> bytes:
    chunks, size = [], 0
    declared = int(scope["header"].get(b"content-length", 0))
    while max(size, declared) <= LIMITS.body_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise BadInput("the client left before its request was complete")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body") and size <= LIMITS.body_bytes:
            return b"".join(chunks)
    raise TooLarge(f"the body is larger than {LIMITS.body_bytes >> 20} MiB")


def _check_value_counts(body: bytes) -> None:
    """Limits the number of JSON values before parsing, as `{},` takes 100 bytes once parsed."""
    values, keys = body.count(b","), sum(map(body.count, (b":", b"[", b"{")))
    if values > LIMITS.body_values or keys > LIMITS.body_keys:
        characters = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
        outside_strings = characters[~np.logical_xor.accumulate(characters == ord('"'))].tobytes()
        if outside_strings.count(b",") > LIMITS.body_values:
            raise TooLarge(f"the body holds more than {LIMITS.body_values:,} values")
        if sum(map(outside_strings.count, (b":", b"[", b"{"))) > LIMITS.body_keys:
            raise TooLarge(f"the body holds more than {LIMITS.body_keys:,} keys, lists and objects")


def parse_json(body: bytes) -> Any:
    if len(body) > LIMITS.body_keys:
        _check_value_counts(body)
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        near = show(body[max(error.pos - 30, 0) : error.pos + 15].decode(errors="replace"))
        raise BadInput(f"the body is not valid JSON near {near} ({error.msg})") from None
