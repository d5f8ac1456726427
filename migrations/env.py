"""Runs inside the transaction of the connection that `Database.migrate` passes in."""

from alembic import context

from feat2vec.service.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
