"""Which objectives train which tables, and from where their weights start."""

import numpy as np
import torch

from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.schema import Schema
from feat2vec.model.training.data import Backbones, Dataset, Encoded, encode, fit_encodings
from feat2vec.model.training.field_weights import weigh_fields
from feat2vec.model.training.network import Network
from feat2vec.model.training.objectives import Objective
from feat2vec.model.training.objectives.hidden_field import HiddenField
from feat2vec.model.training.objectives.interactions import Interactions
from feat2vec.model.training.objectives.nce import Nce
from feat2vec.model.training.objectives.supervised import Supervised, describe_label
from feat2vec.model.training.optimiser import Damping

RARE, RARE_UNDER_LABEL = 5, 20
"""A token of n records takes n / (n + this) of a step. Else rare tokens memorise the records that
have interactions, and new records get nothing from them."""
QUIET_START = 0.2
"""Under a label, what is left of the random start is noise in every prediction."""


class Plan:
    def __init__(self, schema: Schema, dataset: Dataset, backbones: Backbones) -> None:
        torch.manual_seed(schema.model.seed)
        encodings = fit_encodings(schema, dataset, backbones)
        labels = {
            name: describe_label(name, table, dataset[name].columns[table.label.field])
            for name, table in schema.tables.items()
            if table.label
        }
        self.schema = schema
        self.data: dict[str, Encoded] = encode(encodings, dataset)
        self.network = Network(schema, encodings, labels)
        self.damping: Damping = {}
        for name, table in schema.tables.items():
            weigh_fields(self.network.towers[name], self.data[name])
            if self.data[name].has_history or table.label:
                self._hold_back_rare_tokens(name)

    def objectives(self, space: frozenset[str]) -> list[Objective]:
        found: list[Objective] = []
        for name, table in self.schema.tables.items():
            if name not in space or not len(self.data[name]):
                continue
            if table.label:
                found.append(Supervised(self.network, name, self.data))
            elif table.refs:
                found.append(Interactions(self.network, name, self.data))
            elif self._can_teach_itself(name):
                found.append(self._self_supervised(name))
        return [objective for objective in found if len(objective.examples)]

    def _can_teach_itself(self, name: str) -> bool:
        fields = list(self.schema.tables[name].embedded.values())
        is_divisible = bool(fields) and fields[0].type in ("text", "categories")
        return len(fields) > 1 or (is_divisible and fields[0].extractor != "pretrained")

    def _self_supervised(self, name: str) -> Objective:
        """Of a linked table, for the records that no interaction names."""
        data, tower = self.data[name], self.network.towers[name]
        ids = data.bags.get(str(data.table.id))
        examples = np.arange(len(data)) if ids is None else np.flatnonzero(ids.lengths == 0)
        objective: Objective = HiddenField(tower, data, examples)
        if self.schema.model.objective == "nce" and len(data.table.embedded) > 1:
            objective = Nce(tower, data, examples, self.schema.model)
        objective.is_minor = data.has_history
        return objective

    @torch.no_grad()
    def _hold_back_rare_tokens(self, name: str) -> None:
        tower, data = self.network.towers[name], self.data[name]
        for field in data.table.embedded:
            if isinstance(extractor := tower.extractors[field], RowSum):
                counts = np.bincount(data.bags[field].rows, minlength=extractor.size)
                factors = extractor.tensor(
                    (counts / (counts + (RARE_UNDER_LABEL if data.table.label else RARE))).astype(
                        np.float32
                    )
                )
                self.damping[extractor.rows] = factors
                extractor.rows.mul_(factors[:, None] * (QUIET_START if data.table.label else 1))
