"""Answers small requests to hot routes without ASGI, together with all that arrive in the same turn
of the event loop.

An ASGI task with its messages would take a fifth of such a request's time. A request that is
unusual, fails or has to wait goes the ordinary way instead. That is safe: these routes only read.
"""

from time import perf_counter
from typing import ClassVar, cast

from feat2vec.service.http.connection import Connection
from feat2vec.service.http.hot_routes import MAX_INLINE_BODY_BYTES, HotRoute
from feat2vec.service.http.middleware import RequestMiddleware
from feat2vec.service.search.steps import finished_together

MAX_TOGETHER = 16
"""More would hardly be quicker, and the first would wait longer."""

_ANSWER = (
    b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\ncontent-type: application/json\r\n"
    b"x-request-id: %b\r\n\r\n%b"
)


class ShortcutConnection(Connection):
    _route: HotRoute | None = None
    """That of the present request, for as long as it is held back from uvicorn."""
    _arrived: ClassVar[list[tuple["ShortcutConnection", HotRoute]]] = []
    """The complete requests of this turn, over all connections."""

    def on_message_begin(self) -> None:
        if self._route is not None:  # a pipelined request must not overtake
            self._answer_arrived()
            self._unset_keepalive_if_required()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._by_name, self._body = dict(self.headers), b""
        self._route = cast(RequestMiddleware, self.app).hot_routes.get(self.url.decode("latin-1"))
        if self._route is None or not self._is_plain():
            self._route = None
            super().on_headers_complete()

    def _is_plain(self) -> bool:
        parser, headers = self.parser, self._by_name
        return (
            parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (parser.should_upgrade() or self.expect_100_continue or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
            and b"host" in headers
            and len(headers) == len(self.headers)
            and 0 < int(headers.get(b"content-length", 0)) <= MAX_INLINE_BODY_BYTES
        )

    def on_body(self, body: bytes) -> None:
        if self._route is None:
            super().on_body(body)
        else:
            self._body += body

    def on_message_complete(self) -> None:
        if self._route is None:
            super().on_message_complete()
            return
        self._arrived.append((self, self._route))
        if len(self._arrived) == 1:
            self.loop.call_soon(self._answer_arrived)
        elif len(self._arrived) == MAX_TOGETHER:
            self._answer_arrived()

    def eof_received(self) -> None:
        self._answer_arrived()  # the transport closes next

    def shutdown(self) -> None:
        self._answer_arrived()
        if self._route is not None:  # uvicorn waits for the requests that it knows of
            self._pass_on()
        super().shutdown()

    def _answer_arrived(self) -> None:
        app, started = cast(RequestMiddleware, self.app), perf_counter()
        arrived = [
            (each, route) for each, route in self._arrived if not each.transport.is_closing()
        ]
        self._arrived.clear()
        contents = finished_together(
            [app.answer_at_once(route, each._by_name, each._body) for each, route in arrived]
        )
        defaults = b"".join([b"%b: %b\r\n" % each for each in self.server_state.default_headers])
        answered = []
        for (each, route), content in zip(arrived, contents):
            if content is None:
                each._pass_on()
                each.on_message_complete()
            else:
                each._route, request_id = None, app.request_id(each._by_name)
                each.transport.write(_ANSWER % (defaults, len(content), request_id, content))
                answered.append((each, route, request_id))
        for each, route, request_id in answered:
            each.on_response_complete()
            app.record(request_id, "POST", route.path, 200, started)

    def _pass_on(self) -> None:
        """Tells uvicorn what has arrived of the request that was held back."""
        self._route = None
        super().on_headers_complete()
        super().on_body(self._body)
