"""Imports that merge field by field and are staged, and what the checks keep about models."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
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
