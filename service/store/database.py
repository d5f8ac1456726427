"""Connections and transactions on SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.model.sources.typed import database_url
from feat2vec.service.store.tables import HEAD

if TYPE_CHECKING:
    from alembic.config import Config

WRITE_LOCK = 0xFEA72
"""The key of the PostgreSQL advisory lock that serialises writers."""


class Database:
    def __init__(self, url: str | Path) -> None:
        try:
            if isinstance(url, Path):
                address = sa.URL.create("sqlite", database=str(url))
            else:
                address = sa.make_url(database_url(url))
            self.is_sqlite = address.get_backend_name() == "sqlite"
            if not self.is_sqlite and address.get_backend_name() != "postgresql":
                raise ValueError(address.get_backend_name())
            self.engine = _sqlite(address) if self.is_sqlite else _postgresql(address)
        except (sa.exc.ArgumentError, ValueError, ImportError):
            raise BadInput("the database URL must look like postgresql://user@host/name") from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", "too many requests wait for it")).partition("\n")[0]
            raise Unavailable(f"the database failed: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that excludes other writers, so that revisions commit in order."""
        with self.reading() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITE_LOCK})")
            yield connection
            connection.commit()

    def migrate(self) -> None:
        with self.reading() as connection:
            if sa.inspect(connection).has_table("alembic_version"):
                found = connection.exec_driver_sql("SELECT version_num FROM alembic_version")
                if found.scalar() == HEAD:
                    return
        from alembic import command, util

        with self.writing() as connection:
            try:
                command.upgrade(alembic_config(connection), "head")
            except util.CommandError as error:
                raise BadInput("the database is from a newer feat2vec: upgrade") from error


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "feat2vec.migrations:")
    return config


def _sqlite(address: sa.URL) -> sa.Engine:
    options = {"timeout": 60, "isolation_level": None}
    engine = sa.create_engine(address, connect_args=options, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 67108864"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(address: sa.URL) -> sa.Engine:
    # Without these, a database that vanishes holds a request for many minutes.
    timeouts = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
    options = {name: value for name, value in timeouts.items() if name not in address.query}
    return sa.create_engine(
        address,
        connect_args=options,
        pool_pre_ping=True,
        hide_parameters=True,
        # At a stricter level, a writer would miss commits made while it waited for the write lock.
        isolation_level="READ COMMITTED",
    )
