"""Builds the network, initialises its weights, and picks an objective for each table."""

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
from feat2vec.model.training.optimiser import LrScales
from feat2vec.model.training.tokenised import States, TokenisedData

RARE_COUNT = 5
"""A token that occurs n times has its learning rate scaled by n / (n + this). Otherwise rare
tokens overfit the records that have interactions, and do not generalise to new ones."""
SUPERVISED_RARE_COUNT = 20
"""Replaces RARE_COUNT in a table with a label."""
SUPERVISED_INIT_SCALE = 0.2
"""Shrinks the random initial embeddings, which would otherwise remain as noise in predictions."""
NCE_INIT_SCALE = 0.1
"""Shrinks the random initial embeddings under the NCE objective, to reduce noise in scores."""
CNN_LR_SCALE = 4.0
"""Raises a supervised CNN's word learning rate, as those gradients pass through the filters."""
WORD_VECTOR_LR_SCALE = 0.2
"""Lowers the learning rate of pretrained word vectors, which self-supervision would overwrite."""

Space = frozenset[str]
"""The names of tables that share a vector space, and so are trained together."""
Labels = dict[str, dict[str, Any]]


class Plan:
    """An initialised network, its encoded training data and its per-row learning-rate scales."""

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
        self.lr_scales: LrScales = {}
        for name, tower in self.network.towers.items():
            weigh_fields(tower, data[name])
            for field in data[name].table.embedded:
                self._scale_embeddings(name, field)

    @classmethod
    def of(
        cls, tokenised: TokenisedData, seen: Masks, states: States, labels: Labels | None = None
    ) -> "Plan":
        encodings = tokenised.encodings(states)
        data = tokenised.encoded(encodings, seen)
        labels = labels or {
            name: describe_label(name, own.table, own.rows.columns[own.table.label.field])
            for name, own in data.items()
            if own.table.label
        }
        plan = cls(tokenised.schema, encodings, labels, data)
        for (name, field), vectors in tokenised.word_vectors.items():
            rows = plan.network.towers[name].rows(field)
            vectors.write(encodings[name].encoders[field].entities, rows)
            if name not in labels:
                plan.lr_scales[rows] = WORD_VECTOR_LR_SCALE * plan.lr_scales.get(
                    rows, torch.ones(len(rows))
                )
        return plan

    def metadata(self) -> dict[str, Any]:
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
            elif self._can_self_supervise(name):
                found.append(self._self_supervised(name))
        return [objective for objective in found if len(objective.examples)]

    def _can_self_supervise(self, name: str) -> bool:
        fields = list(self.schema.tables[name].embedded.values())
        return len(fields) > 1 or any(field.is_multi_token for field in fields)

    def _self_supervised(self, name: str) -> Objective:
        """If interactions refer to the table, only records without any are training examples."""
        data, tower = self.data[name], self.network.towers[name]
        ids = data.bags.get(str(data.table.id))
        examples = np.arange(len(data)) if ids is None else np.flatnonzero(ids.lengths == 0)
        if self.schema.model.objective == "nce" and len(data.table.embedded) > 1:
            return Nce(tower, data, examples, self.schema.model)
        return HiddenField(tower, data, examples)

    @torch.no_grad()
    def _scale_embeddings(self, name: str, field: str) -> None:
        """Scales the initial values and the per-row learning rates of a field's embeddings."""
        extractor, data = self.network.towers[name].extractors[field], self.data[name]
        if isinstance(extractor, Cnn) and data.table.label:
            self.lr_scales[extractor.rows] = torch.full([extractor.size], CNN_LR_SCALE)
            extractor.rows.mul_(SUPERVISED_INIT_SCALE)
        if not isinstance(extractor, RowSum):
            return
        if data.table.label or data.has_history:
            counts = torch.from_numpy(data.bags[field].counts(extractor.size))
            factors = counts / (
                counts + (SUPERVISED_RARE_COUNT if data.table.label else RARE_COUNT)
            )
            self.lr_scales[extractor.rows] = factors
            extractor.rows.mul_(
                factors[:, None] * (SUPERVISED_INIT_SCALE if data.table.label else 1)
            )
        elif self.schema.model.objective == "nce":
            extractor.rows.mul_(NCE_INIT_SCALE)
