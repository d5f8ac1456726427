"""Alembic revisions of the catalogue's database."""
