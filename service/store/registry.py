"""Which models exist, and which one is served."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from feat2vec.model.errors import BadInput, NotFound, show
from feat2vec.model.inference.model import TrainedModel
from feat2vec.service.store.database import Database
from feat2vec.service.store.tables import models, state

Scores = dict[str, dict[str, float]]
"""For each task, the model's lead (`value`) over its `baseline`, and their standard errors."""


class Entry(NamedTuple):
    version: str
    created: float
    scores: Scores
    promotion: int | None
    revision: int
    """That of the records that the model was trained on."""
    refused: bool
    """Whether the model check held it back, and it has not been promoted since."""


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database

    def entries(self) -> list[Entry]:
        query = sa.select(*models.c[Entry._fields]).order_by("created")
        with self._database.reading() as connection:
            return list(map(Entry._make, connection.execute(query)))

    def history(self) -> list[Entry]:
        """The served model, then those that rollbacks would return to."""
        promoted = (entry for entry in self.entries() if entry.promotion)
        return sorted(promoted, key=lambda entry: entry.promotion or 0, reverse=True)

    def get(self, version: str) -> Entry:
        for entry in self.entries():
            if entry.version == version:
                return entry
        raise NotFound(f"no model {show(version)}: see `feat2vec models list`")

    def unregister(self, version: str) -> None:
        with self._database.writing() as connection:
            if connection.scalar(sa.select(state.c.served)) == version:
                raise BadInput(f"{version} was promoted in the meantime")
            connection.execute(models.delete().where(models.c.version == version))


def register(connection: sa.Connection, model: TrainedModel, revision: int, refused: bool) -> None:
    entry = Entry(model.version, model.created, model.report["scores"], None, revision, refused)
    connection.execute(models.insert().values(entry._asdict()))


def promote(connection: sa.Connection, version: str) -> None:
    last: Any = connection.scalar(sa.select(sa.func.max(models.c.promotion))) or 0
    if not _set_promotion(connection, version, last + 1):
        raise NotFound(f"the model {version} was pruned in the meantime")
    connection.execute(state.update().values(served=version))


def roll_back(connection: sa.Connection, served: str, previous: str) -> None:
    _set_promotion(connection, served, None)
    promote(connection, previous)


def _set_promotion(connection: sa.Connection, version: str, promotion: int | None) -> bool:
    update = models.update().where(models.c.version == version)
    return connection.execute(update.values(promotion=promotion, refused=False)).rowcount > 0
