"""Connections and transactions on SQLite and PostgreSQL."""

import threading
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.model.sources.typed import database_url
from feat2vec.service.store import project_schema
from feat2vec.service.store.tables import HEAD

if TYPE_CHECKING:
    from alembic.config import Config

WRITE_LOCK = 0xFEA72
"""With a hash of the schema's name, the key of the advisory lock that serialises writers."""
MAX_WRITERS = 4
"""So many of a process's connections may wait for the write lock. The rest are left for reads."""


class Timeouts(NamedTuple):
    """In seconds."""

    lock: float
    probe: float
    """For PostgreSQL to answer a second connection, while a statement is silent."""


COMMAND_TIMEOUTS = Timeouts(lock=600, probe=30)
REQUEST_TIMEOUTS = Timeouts(lock=10, probe=3)


class Unreachable(Unavailable):
    """PostgreSQL is down or frozen, as opposed to answering with an error."""


class Database:
    def __init__(
        self, url: str | Path, schema: str = "", timeouts: Timeouts = COMMAND_TIMEOUTS
    ) -> None:
        self._schema = project_schema.checked_name(schema or project_schema.DEFAULT)
        self._timeouts, self._writers = timeouts, threading.Semaphore(MAX_WRITERS)
        try:
            if isinstance(url, Path):
                address = sa.URL.create("sqlite", database=str(url))
            else:
                address = sa.make_url(database_url(url))
            self.is_sqlite = address.get_backend_name() == "sqlite"
            if not self.is_sqlite and address.drivername != "postgresql+psycopg":
                raise ValueError(address.drivername)
            self.engine = self._sqlite(address) if self.is_sqlite else self._postgresql(address)
        except (sa.exc.ArgumentError, ValueError, ImportError):
            raise BadInput("the database URL must look like postgresql://user@host/name") from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        connection = None
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.TimeoutError:
            raise Unavailable("the database failed: too many requests wait for it") from None
        except sa.exc.NoResultFound:
            raise Unavailable("the database is incomplete, as during a restore") from None
        except sa.exc.DBAPIError as error:
            is_down = not self.is_sqlite and (connection is None or error.connection_invalidated)
            cause = str(error.orig).partition("\n")[0]
            kind = Unreachable if is_down else Unavailable
            raise kind(f"the database failed: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that excludes other writers, so that revisions commit in order."""
        if not self._writers.acquire(timeout=self._timeouts.lock):
            raise Unavailable("the database failed: too many writes wait for it")
        try:
            with self.reading() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    key = WRITE_LOCK << 32 | zlib.crc32(self._schema.encode())
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({key})")
                yield connection
                connection.commit()
        finally:
            self._writers.release()

    def migrate(self, local_models: Collection[str] = ()) -> None:
        """`local_models` are the versions in the home, by which its old tables are recognised."""
        with self.reading() as connection:
            if _revision(connection) == HEAD and (
                self.is_sqlite or project_schema.is_ready(connection, self._schema, local_models)
            ):
                return
            if self.is_sqlite and _revision(connection) == "1":
                # Without `secure_delete`, that release left deleted records in free pages.
                connection.exec_driver_sql("VACUUM")
        with self.writing() as connection:
            if not self.is_sqlite:
                project_schema.prepare(connection, self._schema, local_models)
                self._begin(connection)
            if _revision(connection) != HEAD:
                _upgrade(connection)

    def _sqlite(self, address: sa.URL) -> sa.Engine:
        options = {"timeout": self._timeouts.lock, "isolation_level": None}
        engine = sa.create_engine(address, connect_args=options, hide_parameters=True)

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            for pragma in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "journal_size_limit = 67108864",
                "secure_delete = ON",
            ):
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def _postgresql(self, address: sa.URL) -> sa.Engine:
        from feat2vec.service.store import postgresql  # psycopg is slow to import

        engine = postgresql.create_engine(address, self._timeouts.probe)
        sa.event.listen(engine, "begin", self._begin)
        return engine

    def _begin(self, connection: sa.Connection) -> None:
        """Settings last for one transaction, as PgBouncer lends the session to others after it."""
        connection.exec_driver_sql(
            f'SET LOCAL search_path = "{self._schema}", pg_temp;'
            f"SET LOCAL lock_timeout = {self._timeouts.lock * 1000:.0f}"
        )


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "feat2vec.migrations:")
    return config


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command, util

    try:
        command.upgrade(alembic_config(connection), "head")
    except util.CommandError as error:
        raise BadInput("the database is from a newer feat2vec: upgrade") from error
