"""A lean FastAPI route. FastAPI reads the endpoint's signature for OpenAPI; this class runs it
with orjson and one pydantic call, and without dependency injection."""

from functools import cached_property
from typing import Any

import numpy as np
import orjson
import pydantic
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from feat2vec.model.errors import BadInput, Feat2VecError, TooLarge, first_problem, show
from feat2vec.model.limits import LIMITS
from feat2vec.service.http.errors import HEADERS, NotAllowed, error_body, status_of
from feat2vec.service.http.worker import Worker

SMALL_BODY = 16 << 10


class Call(Request):
    @property
    def worker(self) -> Worker:
        worker: Worker = self.scope["worker"]
        return worker

    @property
    def is_small(self) -> bool:
        """Whether its body is little enough work for the event loop."""
        return bool(self.scope["body_size"] <= SMALL_BODY)


class JsonRoute(APIRoute):
    """For endpoints that take a `call`, path parameters as text, and at most a `body`."""

    @cached_property
    def _body_type(self) -> type[pydantic.BaseModel] | None:
        return self.endpoint.__annotations__.get("body")

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["method"].replace("HEAD", "GET") not in (self.methods or ()):
                raise NotAllowed(f"{scope['method']} is not allowed here")
            arguments = dict(scope.get("path_params", ()))
            if self._body_type is not None:
                arguments["body"] = _validate(self._body_type, await _read_body(scope, receive))
            answer = await self.endpoint(Call(scope), **arguments)
        except Feat2VecError as error:
            await send_error(send, error)
        else:
            await send_json(send, 200, answer)


async def send_error(send: Send, error: Exception) -> None:
    if not isinstance(error, Feat2VecError):
        error = Feat2VecError("the server failed: its log has the cause under this request's id")
    await send_json(send, status_of(error), error_body(error))


async def send_json(send: Send, status: int, answer: Any) -> None:
    body = orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers += HEADERS.get(status, ())
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    chunks, size = [], 0
    declared = int(scope["header"].get(b"content-length", 0))
    while max(size, declared) <= LIMITS.body_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise BadInput("the client left before its request was complete")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body") and size <= LIMITS.body_bytes:
            scope["body_size"] = size
            return b"".join(chunks)
    raise TooLarge(f"the body is larger than {LIMITS.body_bytes >> 20} MiB")


def _check_parts(body: bytes) -> None:
    """Before parsing, which turns each few bytes such as `{},` into a hundred."""
    values, keys = body.count(b","), sum(map(body.count, (b":", b"[", b"{")))
    if values > LIMITS.body_values or keys > LIMITS.body_keys:
        marks = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
        outside_texts = marks[~np.logical_xor.accumulate(marks == ord('"'))].tobytes()
        if outside_texts.count(b",") > LIMITS.body_values:
            raise TooLarge(f"the body holds more than {LIMITS.body_values:,} values")
        if sum(map(outside_texts.count, (b":", b"[", b"{"))) > LIMITS.body_keys:
            raise TooLarge(f"the body holds more than {LIMITS.body_keys:,} keys, lists and objects")


def _validate(shape: type[pydantic.BaseModel], body: bytes) -> pydantic.BaseModel:
    if len(body) > LIMITS.body_keys:
        _check_parts(body)
    try:
        return shape.model_validate(orjson.loads(body))
    except orjson.JSONDecodeError as error:
        near = show(body[max(error.pos - 30, 0) : error.pos + 15].decode(errors="replace"))
        raise BadInput(f"the body is not valid JSON near {near} ({error.msg})") from None
    except pydantic.ValidationError as error:
        raise first_problem(error) from None
