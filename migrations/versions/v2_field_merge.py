"""Imports that merge field by field and are staged, and what the checks keep about models."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("state", sa.Column("staged_for", sa.Text))
    op.add_column("state", sa.Column("exported", sa.JSON))
    for name in ("imported_revision", "purged_revision"):
        op.add_column("state", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    _extend_records()
    _create_staged()
    op.add_column(
        "models", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0")
    )
    op.add_column(
        "models", sa.Column("refused", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "stamps",
        sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("stamp", sa.Text, nullable=False),
    )


def _extend_records() -> None:
    """A null in `writes` makes all of a written record's fields count as written."""
    op.add_column("records", sa.Column("source_file", sa.BigInteger))
    op.add_column("records", sa.Column("writes", sa.Text))
    op.add_column("records", sa.Column("restored_at", sa.Double))
    _index_where_set("records", "erased_revision")
    # When the PUT came that followed a DELETE is not known, and it was no earlier than this.
    op.execute(
        "UPDATE records SET restored_at = erased_at "
        "WHERE erased_revision IS NOT NULL AND data IS NOT NULL"
    )


def _create_staged() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "staged",
        sa.Column("table_name", key, primary_key=True),
        sa.Column("key", key, primary_key=True),
        sa.Column("data", sa.Text),
        sa.Column("second_ref", key),
        sa.Column("source_digest", sa.BigInteger),
        sa.Column("source_file", sa.BigInteger),
        sa.Column("writes", sa.Text),
        sa.Column("revision", sa.BigInteger),
        sa.Column("written_at", sa.Double),
        sa.Column("erased_revision", sa.BigInteger),
        sa.Column("erased_at", sa.Double),
        sa.Column("restored_at", sa.Double),
        sqlite_with_rowid=False,
    )
    _index_where_set("staged", "revision")


def _index_where_set(table: str, column: str) -> None:
    is_set = sa.text(f"{column} IS NOT NULL")
    op.create_index(
        f"{table}_by_{column}", table, [column], sqlite_where=is_set, postgresql_where=is_set
    )
