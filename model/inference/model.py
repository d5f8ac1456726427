"""A trained model: everything that serving needs, with no training code behind it."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput
from feat2vec.model.inference.head import Head
from feat2vec.model.inference.recommender import Recommender
from feat2vec.model.inference.table_model import StoredVectors, TableModel
from feat2vec.model.records import Record, Unknown
from feat2vec.model.schema import Schema


def _new_version() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass
class TrainedModel:
    schema: Schema
    tables: dict[str, TableModel]
    heads: dict[str, Head]
    recommenders: list[Recommender] = field(default_factory=list)
    """One for each of the schema's `interaction_groups`; none in a model of format 1."""
    report: dict[str, Any] = field(default_factory=dict)
    version: str = field(default_factory=_new_version)
    created: float = field(default_factory=lambda: datetime.now(UTC).timestamp())

    @cached_property
    def deep_fields(self) -> dict[str, str]:
        """The types of the fields, in any table, that run a network or decode an image."""
        return {
            name: field.type
            for table in self.tables.values()
            for name, field in table.encoding.table.stored.items()
            if name in table.deep_fields or field.is_image
        }

    def predict(
        self,
        table: str,
        records: Sequence[Record],
        stored: StoredVectors,
        unknown: list[Unknown] | None = None,
    ) -> Sequence[Any]:
        if table not in self.heads:
            raise BadInput(f"the table {table} has no `label` to predict", "table")
        own = self.tables[table]
        vectors = own.field_vectors(records, stored=stored, known_only=True, unknown=unknown)
        return self.heads[table].predict(dict(zip(own.names, vectors)))

    def table_models(self) -> dict[str, TableModel]:
        """All of them, the recommenders' too, under their prefixes in the model folder."""
        found = dict(self.tables)
        for number, recommender in enumerate(self.recommenders):
            found[f".{number}/items"] = recommender.items
            if recommender.users:
                found[f".{number}/users"] = recommender.users
            for name, context in recommender.contexts.items():
                found[f".{number}/contexts/{name}"] = context
        return found

    def arrays(self) -> dict[str, Floats]:
        """Every weight, under the name that it has in the model folder."""
        groups = {f"{name}/label": head.parameters for name, head in self.heads.items()}
        for number, recommender in enumerate(self.recommenders):
            groups[f".{number}/weights"] = recommender.parameters
        for prefix, table in self.table_models().items():
            groups[prefix] = {"embeddings": table.embeddings}
            groups[f"{prefix}/taste"] = table.taste
            for name, parameters in table.parameters.items():
                groups[f"{prefix}/{table.names.index(name)}"] = parameters
        return {f"{p}/{key}": array for p, group in groups.items() for key, array in group.items()}

    def check_finite(self) -> None:
        for name, array in self.arrays().items():
            if not np.isfinite(array).all():
                raise BadInput(f"the model {self.version} has non-finite weights in {name}")

    def warm_up(self) -> None:
        for table in self.table_models().values():
            table.warm_up()
