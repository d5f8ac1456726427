"""The SQL tables, and transactions on SQLite and PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.model.sources.typed import database_url

if TYPE_CHECKING:
    from alembic.config import Config

HEAD = "1"
"""The newest migration's id. A database that has it is opened without importing Alembic (slow)."""
WRITE_LOCK = 0xFEA72
"""The key of the PostgreSQL advisory lock that serialises writers."""

metadata = sa.MetaData()
_Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _index_where_set(column: str) -> sa.Index:
    is_set = sa.text(f"{column} IS NOT NULL")
    return sa.Index(f"records_by_{column}", column, sqlite_where=is_set, postgresql_where=is_set)


state = sa.Table(
    "state",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("revision", sa.BigInteger, nullable=False),  # counts writes made over HTTP
    sa.Column("import_id", sa.Text, nullable=False),  # new with each import that changes anything
    sa.Column("schema", sa.Text),
    sa.Column("served", sa.Text),
)
records = sa.Table(
    "records",
    metadata,
    sa.Column("table_name", _Key, primary_key=True),
    sa.Column("key", _Key, primary_key=True),  # for an interaction, starts with its first ref
    sa.Column("data", sa.Text),  # JSON; null is the tombstone of an HTTP DELETE
    sa.Column("second_ref", _Key),
    sa.Column("source_digest", sa.BigInteger),  # hash of the source's row at the last import
    sa.Column("revision", sa.BigInteger),  # null if last written by an import
    sa.Column("written_at", sa.Double),
    sa.Column("erased_revision", sa.BigInteger),  # the last DELETE, even if a PUT followed
    sa.Column("erased_at", sa.Double),
    _index_where_set("revision"),
    _index_where_set("second_ref"),
    sqlite_with_rowid=False,
)
models = sa.Table(
    "models",
    metadata,
    sa.Column("version", sa.Text, primary_key=True),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("scores", sa.JSON, nullable=False),
    sa.Column("promotion", sa.Integer),  # promotion order; null if unpromoted or rolled back
)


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


def upsert(
    connection: sa.Connection,
    columns: tuple[str, ...],
    rows: Iterable[Sequence[Any]],
    unless_newer_than: int | None = None,
) -> None:
    """Inserts or updates rows, whose keys must be distinct. Uses plain SQL on tuples, which is
    several times faster than SQLAlchemy statements on dicts."""
    is_sqlite = connection.dialect.name == "sqlite"
    statement = _upsert_statement(is_sqlite, columns, unless_newer_than)
    for chunk in chunked(rows, 5000):
        connection.exec_driver_sql(statement, chunk if is_sqlite else tuple(map(list, zip(*chunk))))


def _upsert_statement(is_sqlite: bool, columns: tuple[str, ...], revision: int | None) -> str:
    if is_sqlite:
        values = f"VALUES ({', '.join('?' * len(columns))})"
    else:
        types = {sa.BigInteger: "int8", sa.Double: "float8", sa.Text: "text"}
        arrays = (f"%b::{types[type(records.c[name].type)]}[]" for name in columns)
        values = f"SELECT * FROM unnest({', '.join(arrays)})"
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns[2:])
    condition = "" if revision is None else f" WHERE coalesce(records.revision, 0) <= {revision:d}"
    return (
        f"INSERT INTO records ({', '.join(columns)}) {values} "
        f"ON CONFLICT (table_name, key) DO UPDATE SET {changes}{condition}"
    )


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
