"""The SQL tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from feat2vec.model.arrays.columns import chunked

HEAD = "2"
"""The newest migration's id. A database that has it is opened without importing Alembic (slow)."""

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
    sa.Column(
        "revision", sa.BigInteger, nullable=False, server_default="0"
    ),  # of its training data
    sa.Column("refused", sa.Boolean, nullable=False, server_default=sa.false()),
)
stamps = sa.Table(
    "stamps",  # a ring buffer: see timeline.py
    metadata,
    sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("stamp", sa.Text, nullable=False),
)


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
