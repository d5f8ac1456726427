"""Which objectives train which tables, and from where their weights start."""

from typing import Any

import numpy as np
import torch

from feat2vec.model.extractors.cnn import Cnn
from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded, Masks
from feat2vec.model.network.labels import describe_label
from feat2vec.model.network.towers import Network
from feat2vec.model.schema import Schema
from feat2vec.model.training.field_weights import weigh_fields
from feat2vec.model.training.objectives import Objective
from feat2vec.model.training.objectives.hidden_field import HiddenField
from feat2vec.model.training.objectives.interactions import Interactions
from feat2vec.model.training.objectives.nce import Nce
from feat2vec.model.training.objectives.supervised import Supervised
from feat2vec.model.training.optimiser import Damping
from feat2vec.model.training.tokenised import States, TokenisedData

RARE, RARE_UNDER_LABEL = 5, 20
"""A token of n records takes n / (n + this) of a step. Else rare tokens memorise the records that
have interactions, and new records get nothing from them."""
QUIET_UNDER_LABEL, QUIET_UNDER_NCE = 0.2, 0.1
"""What is left of the random start is noise in every score."""
CNN_STEPS = 4.0
"""Under a label: its words' gradients have to pass through the filters."""
CORPUS_STEPS = 0.2
"""Without a label, steps are so long that they would undo vectors from a corpus."""

Space = frozenset[str]
Labels = dict[str, dict[str, Any]]


class Plan:
    def __init__(
        self,
        schema: Schema,
        encodings: dict[str, Encoding],
        labels: Labels,
        data: dict[str, Encoded],
    ) -> None:
        torch.default_generator.manual_seed(schema.model.seed)
        self.schema, self.data, self._labels = schema, data, labels
        self.network = Network(schema, encodings, labels)
        self.damping: Damping = {}
        for name, tower in self.network.towers.items():
            weigh_fields(tower, data[name])
            for field in data[name].table.embedded:
                self._set_initial_step_sizes(name, field)

    @classmethod
    def of(
        cls, material: TokenisedData, seen: Masks, states: States, labels: Labels | None = None
    ) -> "Plan":
        encodings = material.encodings(states)
        data = material.encoded(encodings, seen)
        labels = labels or {
            name: describe_label(name, own.table, own.rows.columns[own.table.label.field])
            for name, own in data.items()
            if own.table.label
        }
        plan = cls(material.schema, encodings, labels, data)
        for (name, field), vectors in material.word_vectors.items():
            rows = plan.network.towers[name].rows(field)
            vectors.write(encodings[name].encoders[field].entities, rows)
            if name not in labels:
                plan.damping[rows] = CORPUS_STEPS * plan.damping.get(rows, torch.ones(len(rows)))
        return plan

    def facts(self) -> dict[str, Any]:
        states = {name: tower.encoding.states for name, tower in self.network.towers.items()}
        return {
            "schema": self.schema.model_dump(mode="json"),
            "states": states,
            "labels": self._labels,
        }

    def objectives(self, space: Space) -> list[Objective]:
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
        return len(fields) > 1 or any(field.is_multi_token for field in fields)

    def _self_supervised(self, name: str) -> Objective:
        """Of a linked table, for the records that no interaction names."""
        data, tower = self.data[name], self.network.towers[name]
        ids = data.bags.get(str(data.table.id))
        examples = np.arange(len(data)) if ids is None else np.flatnonzero(ids.lengths == 0)
        if self.schema.model.objective == "nce" and len(data.table.embedded) > 1:
            return Nce(tower, data, examples, self.schema.model)
        return HiddenField(tower, data, examples)

    @torch.no_grad()
    def _set_initial_step_sizes(self, name: str, field: str) -> None:
        """Sets how large a table's rows start, and how long their steps are."""
        extractor, data = self.network.towers[name].extractors[field], self.data[name]
        if isinstance(extractor, Cnn) and data.table.label:
            self.damping[extractor.rows] = torch.full([extractor.size], CNN_STEPS)
            extractor.rows.mul_(QUIET_UNDER_LABEL)
        if not isinstance(extractor, RowSum):
            return
        if data.table.label or data.has_history:
            counts = torch.from_numpy(data.bags[field].counts(extractor.size))
            factors = counts / (counts + (RARE_UNDER_LABEL if data.table.label else RARE))
            self.damping[extractor.rows] = factors
            extractor.rows.mul_(factors[:, None] * (QUIET_UNDER_LABEL if data.table.label else 1))
        elif self.schema.model.objective == "nce":
            extractor.rows.mul_(QUIET_UNDER_NCE)
