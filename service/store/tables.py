"""The SQL tables."""

import sqlalchemy as sa

HEAD = "2"
"""The newest migration's id. A database that has it is opened without importing Alembic (slow)."""

metadata = sa.MetaData()
_Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def table_of_rows(name: str, metadata: sa.MetaData, *indexed: str) -> sa.Table:
    """`Row` in rows.py explains the columns. In SQLite, purge.py may add `_2` to index names."""
    conditions = {column: sa.text(f"{column} IS NOT NULL") for column in indexed}
    return sa.Table(
        name,
        metadata,
        sa.Column("table_name", _Key, primary_key=True),
        sa.Column("key", _Key, primary_key=True),
        sa.Column("data", sa.Text),
        sa.Column("second_ref", _Key),
        sa.Column("source_digest", sa.BigInteger),
        sa.Column("source_file", sa.BigInteger),
        sa.Column("writes", sa.Text),
        sa.Column("revision", sa.BigInteger),
        sa.Column("written_at", sa.Double),
        sa.Column("erased_revision", sa.BigInteger),
        sa.Column("erased_at", sa.Double),
        sa.Column("restored_at", sa.Double),
        *(
            sa.Index(f"{name}_by_{column}", column, sqlite_where=is_set, postgresql_where=is_set)
            for column, is_set in conditions.items()
        ),
        sqlite_with_rowid=False,
    )


state = sa.Table(
    "state",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("revision", sa.BigInteger, nullable=False),  # counts writes made over HTTP
    sa.Column("import_id", sa.Text, nullable=False),  # new with each import that changes anything
    sa.Column("schema", sa.Text),
    sa.Column("served", sa.Text),
    sa.Column("staged_for", sa.Text),  # once this equals import_id, the rows of `staged` count
    # The revision at which the last import was planned.
    sa.Column("imported_revision", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("exported", sa.JSON),  # by table, the time of the export that the last import read
    sa.Column("purged_revision", sa.BigInteger, nullable=False, server_default="0"),  # see purge.py
)
records = table_of_rows("records", metadata, "revision", "second_ref", "erased_revision")
staged = table_of_rows("staged", metadata, "revision")  # see staging.py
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
