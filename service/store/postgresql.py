"""Connections to PostgreSQL that work through PgBouncer, and do not hang if the server does."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.abc import PQGen

Result = TypeVar("Result")

PROBE_AFTER_SECONDS = 2.0
"""How long a statement may be silent before a second connection checks that the server lives."""
_SOCKET_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 10}


class _Connection(psycopg.Connection[Any]):
    """TCP's timeouts miss a frozen server, as its kernel still acknowledges packets. A limit on
    each statement would also end slow ones, such as the erasure of a bestseller."""

    patience = PROBE_AFTER_SECONDS
    is_alive: Callable[[], bool] = staticmethod(lambda: False)
    """Asked after each `patience` seconds of silence. False ends the connection."""

    def wait(self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        try:
            return super().wait(self._watched(gen), *arguments, **options)
        except TimeoutError:
            self.pgconn.finish()
            raise psycopg.errors.ConnectionTimeout("it does not answer") from None

    def _watched(self, gen: PQGen[Result]) -> PQGen[Result]:
        """psycopg resumes a waiting operation ten times a second, also if nothing is ready."""
        try:
            awaited, heard_at = next(gen), time.monotonic()
            while True:
                ready = yield awaited
                if ready:
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self.patience:
                    if not self.is_alive():
                        raise TimeoutError
                    heard_at = time.monotonic()
                awaited = gen.send(ready)
        except StopIteration as finished:
            result: Result = finished.value
            return result


def create_engine(address: sa.URL, probe_seconds: float) -> sa.Engine:
    options = {name: value for name, value in _SOCKET_TIMEOUTS.items() if name not in address.query}
    engine = sa.create_engine(
        address,
        # PgBouncer's next transaction may run in a session without the prepared statement.
        connect_args=options | {"prepare_threshold": None},
        pool_pre_ping=True,
        hide_parameters=True,
        # At a stricter level, a writer would miss commits made while it waited for the write lock.
        isolation_level="READ COMMITTED",
    )

    @sa.event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, arguments: Any, parameters: Any) -> _Connection:
        open_connection = partial(_Connection.connect, *arguments, **parameters)
        connection = open_connection()
        connection.is_alive = partial(_answers, open_connection, probe_seconds)
        return connection

    return engine


def _answers(open_connection: Callable[..., _Connection], seconds: float) -> bool:
    try:
        with closing(open_connection(autocommit=True, connect_timeout=int(seconds))) as probe:
            probe.patience = seconds
            probe.execute("SELECT 1")
    except psycopg.OperationalError as error:  # "too many clients" is an answer, too
        return not isinstance(error, psycopg.errors.ConnectionTimeout)
    return True
