"""Middleware around every request: access control, request ids, errors, metrics and the log."""

import itertools
import logging
import re
import secrets
from collections.abc import Awaitable
from time import perf_counter

from fastapi import FastAPI, Response
from starlette.types import Message, Receive, Scope, Send

from feat2vec.model.errors import Feat2VecError
from feat2vec.service.http.access import Access
from feat2vec.service.http.errors import error_response
from feat2vec.service.http.hot_routes import HotRoute
from feat2vec.service.http.routing import read_body
from feat2vec.service.http.worker import Worker
from feat2vec.service.logs import AccessLog
from feat2vec.service.search.steps import Steps
from feat2vec.service.settings import ServerSettings

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})


class RequestMiddleware:
    def __init__(
        self, app: FastAPI, worker: Worker, settings: ServerSettings, log: AccessLog
    ) -> None:
        self._app, self._worker = app, worker
        self._log = log if settings.access_log else None
        self._access = Access(settings)
        prefix = secrets.token_hex(6).encode()
        self._new_ids = (b"%s-%x" % (prefix, number) for number in itertools.count())
        self.hot_routes = {route.path: route for route in app.routes if isinstance(route, HotRoute)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 0
        method, headers = scope["method"], dict(scope["headers"])
        request_id = self.request_id(headers)

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        scope["worker"], scope["header"] = self._worker, headers
        try:
            self._access.check(method, scope["path"], headers)
            if method == "POST" and (route := self.hot_routes.get(scope["path"])):
                scope["route"] = route
                content = await route.answer(self._worker, await read_body(scope, receive))
                await Response(content, media_type="application/json")(scope, receive, send_with_id)
            else:
                await self._app(scope, receive, send_with_id)
        except Exception as error:
            if not isinstance(error, Feat2VecError):
                extra = {"request_id": request_id.decode()}
                logging.getLogger("feat2vec").exception("a request failed", extra=extra)
            if not status:
                await error_response(error)(scope, receive, send_with_id)
        path = scope["route"].path_format if "route" in scope else "other"
        method = method if method in _METHODS else "other"
        return self.record(request_id, method, path, status, started)

    def answer_at_once(
        self, route: HotRoute, headers: dict[bytes, bytes], body: bytes
    ) -> Steps[bytes | None]:
        """Without ASGI, and with nothing recorded. See `HotRoute.answer_at_once`."""
        self._access.check("POST", route.path, headers)
        return (yield from route.answer_at_once(self._worker, body))

    def request_id(self, headers: dict[bytes, bytes]) -> bytes:
        given = headers.get(b"x-request-id")
        return given if given and _REQUEST_ID.fullmatch(given) else next(self._new_ids)

    def record(self, request_id: bytes, method: str, path: str, status: int, start: float) -> None:
        seconds = perf_counter() - start
        self._worker.metrics.count_request(method, path, status, seconds)
        if self._log:
            self._log.add(request_id.decode(), method, path, status, seconds)
