"""Runs on the connection that `feat2vec.service.database` hands in, inside its transaction."""

from alembic import context

from feat2vec.service.database import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
