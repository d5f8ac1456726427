"""uvicorn's HTTP protocol, with limits on clients that neither send nor read."""

import asyncio
import resource
from operator import attrgetter
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CHECK_SECONDS = 5.0
MAX_STALLED_CHECKS = 3
MIN_PROGRESS_BYTES = 1024
"""A client that moves less than this from one check to the next has stalled."""
CONNECTIONS_SHARE = 0.8
"""Of the limit on open files. The rest is for the database and the index."""


class _Corked:
    """A transport that sends an answer's head and body together. A load balancer that has passed
    on the head can no longer retry, should this process be killed before the body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._parts.append(data)
        if data.startswith(b"HTTP/1.1 100 "):  # the client waits for this to send its body
            self.flush()

    def flush(self) -> None:
        if self._parts:
            parts, self._parts = self._parts, []
            self._transport.writelines(parts)

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """uvicorn itself only times out a connection that is idle after an answer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._make_room()
        super().connection_made(transport)
        self._received = self._unsent = self._stalled_checks = self._requests = 0
        self._opened_at, self._corked = self.loop.time(), _Corked(transport)
        self._timer = self.loop.call_later(CHECK_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._received += len(data)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.cycle.transport = cast(asyncio.Transport, self._corked)

    def on_response_complete(self) -> None:
        self._corked.flush()
        self._requests += 1
        super().on_response_complete()

    @property
    def _is_unused(self) -> bool:
        """Whether closing it would cut off no request that has fully arrived, and no answer."""
        cycle = self.cycle
        is_working = cycle and not cycle.response_complete and not cycle.more_body
        return not is_working and not self.transport.get_write_buffer_size()

    def _check(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        is_waiting = unsent or (self._is_unused and self.timeout_keep_alive_task is None)
        moved = abs(self._unsent - unsent) if unsent else self._received
        is_stalled = is_waiting and moved < MIN_PROGRESS_BYTES and not self._requests
        self._stalled_checks = self._stalled_checks + 1 if is_stalled else 0
        self._received, self._requests, self._unsent = 0, 0, unsent
        if self._stalled_checks < MAX_STALLED_CHECKS:
            self._timer = self.loop.call_later(CHECK_SECONDS, self._check)
        else:
            self.transport.abort()

    def _make_room(self) -> None:
        """Near the limit on open files, closes the unused connection that is the oldest."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if 0 < CONNECTIONS_SHARE * limit < len(self.connections):
            unused = (c for c in self.connections if isinstance(c, Connection) and c._is_unused)
            if oldest := min(unused, key=attrgetter("_opened_at"), default=None):
                self.connections.discard(oldest)
                oldest.transport.abort()
