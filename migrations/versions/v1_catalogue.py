"""The catalogue and the model registry."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    state = op.create_table(
        "state",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("import_id", sa.Text, nullable=False),
        sa.Column("schema", sa.Text),
        sa.Column("served", sa.Text),
    )
    op.bulk_insert(state, [{"id": 1, "revision": 0, "import_id": ""}])
    op.create_table(
        "records",
        sa.Column("table_name", key, primary_key=True),
        sa.Column("key", key, primary_key=True),
        sa.Column("data", sa.Text),
        sa.Column("second_ref", key),
        sa.Column("source_digest", sa.BigInteger),
        sa.Column("revision", sa.BigInteger),
        sa.Column("written_at", sa.Double),
        sa.Column("erased_revision", sa.BigInteger),
        sa.Column("erased_at", sa.Double),
        sqlite_with_rowid=False,
    )
    for column in ("revision", "second_ref"):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"records_by_{column}",
            "records",
            [column],
            sqlite_where=is_set,
            postgresql_where=is_set,
        )
    op.create_table(
        "models",
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("scores", sa.JSON, nullable=False),
        sa.Column("promotion", sa.Integer),
    )
