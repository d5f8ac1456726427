"""Answers small requests to hot routes straight from the HTTP parser.

An ASGI task with its messages would take a fifth of such a request's time. Whatever is unusual
about a request, or makes it fail or wait, sends it the ordinary way instead.
"""

from typing import cast

from feat2vec.service.http.connection import Connection
from feat2vec.service.http.hot_routes import MAX_INLINE_BODY_BYTES, HotRoute
from feat2vec.service.http.middleware import RequestMiddleware

_ANSWER = (
    b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\ncontent-type: application/json\r\n"
    b"x-request-id: %b\r\n\r\n%b"
)


class ShortcutConnection(Connection):
    _route: HotRoute | None = None
    """That of the request which is being read, unless uvicorn has been told of it."""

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
        app, route = cast(RequestMiddleware, self.app), self._route
        if route is None or not (answer := app.answer_at_once(route, self._by_name, self._body)):
            self._pass_on()
            super().on_message_complete()
            return
        (request_id, content), self._route = answer, None
        defaults = b"".join([b"%b: %b\r\n" % each for each in self.server_state.default_headers])
        self.transport.write(_ANSWER % (defaults, len(content), request_id, content))
        self.on_response_complete()

    def shutdown(self) -> None:
        self._pass_on()  # uvicorn waits for the requests that it knows of
        super().shutdown()

    def _pass_on(self) -> None:
        """Tells uvicorn what has arrived of a request that was held back."""
        if self._route is not None:
            self._route = None
            super().on_headers_complete()
            super().on_body(self._body)
