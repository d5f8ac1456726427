"""Builds the network, initialises its weights, and picks an objective for each table."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded, Masks
from feat2vec.model.network.features import Matrix
from feat2vec.model.network.labels import describe_label
from feat2vec.model.network.network import Network
from feat2vec.model.network.sequences import Sequences
from feat2vec.model.network.towers import to_array
from feat2vec.model.schema import InteractionGroup, Schema
from feat2vec.model.training import field_weights, initialisation, taste
from feat2vec.model.training.agreement import measure_agreement
from feat2vec.model.training.objectives import Objective
from feat2vec.model.training.objectives.hidden_field import HiddenField
from feat2vec.model.training.objectives.interactions import Interactions, default_settings
from feat2vec.model.training.objectives.nce import Nce
from feat2vec.model.training.objectives.supervised import Supervised
from feat2vec.model.training.optimiser import Accumulators, LrScales
from feat2vec.model.training.own_values import favour_own_values
from feat2vec.model.training.popularity import fit_popularity
from feat2vec.model.training.tokenised import States, TokenisedData

WORD_VECTOR_LR_SCALE = 0.2
"""Lowers the learning rate of pretrained word vectors, which self-supervision would overwrite."""

Space = frozenset[str]
"""The names of tables that one fit trains together."""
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
        groups = schema.interaction_groups
        self.groups = {Space(group.tables): group for group in groups}
        self.sequences = {group: Sequences.of(group, data) for group in groups}
        self.network = Network(schema, encodings, labels, groups)
        self.lr_scales: LrScales = {}
        self.accumulators: Accumulators = {}
        for name in schema.tables:
            self._prepare_tower(name)
        for group, recommender in self.network.recommenders.items():
            recommender.settings = default_settings(self.sequences[group], group)
            for name, tower in recommender.towers:
                tower.noise = self.network.towers[name].noise
                field_weights.weigh_for_interactions(tower, data[name])
            fit_popularity(recommender, data[group.items], self.sequences[group].counts)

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

    @property
    def spaces(self) -> list[Space]:
        """In the order of training. Recommenders come last, as they start from the catalogues."""
        labelled = [name for name, table in self.schema.tables.items() if table.label]
        connected = dict.fromkeys(self.schema.connected_by(labelled).values())
        interactions = Space().union(*self.groups)
        return [*(space for space in connected if not space & interactions), *self.groups]

    def objectives(self, space: Space) -> list[Objective]:
        found: list[Objective] = []
        if group := self.groups.get(space):
            recommender = self.network.recommenders[group]
            found.append(Interactions(recommender, self.sequences[group], self.data))
        for name, table in self.schema.tables.items():
            if name not in space or not len(self.data[name]):
                continue
            if table.label:
                found.append(Supervised(self.network, name, self.data))
            elif not table.refs and self._can_self_supervise(name):
                found.append(self._self_supervised(name))
        return [objective for objective in found if len(objective.examples)]

    def start_recommender(self, group: InteractionGroup) -> None:
        """From the catalogues' towers, once those are trained."""
        recommender = self.network.recommenders[group]
        for name, tower in recommender.towers:
            likeness = self.network.towers[name]
            self.lr_scales |= initialisation.init_for_interactions(tower, self.data[name], likeness)

    def choices(self, items: str) -> Matrix | None:
        """Users by the records of the table `items`, with a one for each that they liked."""
        parts = [own.matrix() for group, own in self.sequences.items() if group.items == items]
        return sparse.vstack(parts, format="csr") if parts else None

    def finish(self) -> None:
        """The steps that follow the last fit."""
        towers = self.network.eval().towers
        for name in self.schema.tables_with_taste:
            taste.add_item_taste(towers[name], self.data[name], self.choices(name))
        for name, table in self.schema.tables.items():
            # A label's head was fitted to the rows as they are, and NCE stays as in the paper.
            if not (table.label or name in self.schema.labelled_targets or self._uses_nce(name)):
                favour_own_values(towers[name], self.data[name])
        for name in self.schema.tables_with_histories:
            histories = np.zeros((len(self.data[name]), self.schema.model.dim), np.float32)
            for group, sequences in self.sequences.items():
                if group.users == name and self.data[name].table.embedded:
                    items = self.data[group.items]
                    vectors = towers[group.items].all_records(items.bags, np.arange(len(items)))
                    histories += sequences.matrix() @ to_array(vectors)
            taste.add_user_taste(towers[name], self.data[name], histories)
        for name, tower in towers.items():
            field_weights.scale_unknown_tokens(tower, self.data[name])

    def _prepare_tower(self, name: str) -> None:
        tower, data = self.network.towers[name], self.data[name]
        if name in self.schema.labelled_targets:
            field_weights.weigh_for_interactions(tower, data)
            self.lr_scales |= initialisation.init_for_interactions(tower, data)
            return
        if data.table.label:
            field_weights.weigh_for_likeness(tower, {})
            self.lr_scales |= initialisation.init_for_label(tower, data)
        else:
            text_lifts: dict[str, float] = {}
            if len(data.table.embedded) > 1 and not data.table.refs:
                choices = self.choices(name)
                choosers = None if choices is None else choices.T.tocsr()
                text_lifts, tower.noise = measure_agreement(tower.encoding, data, choosers)
            field_weights.weigh_for_likeness(tower, text_lifts)
            self.lr_scales |= initialisation.init_for_likeness(tower, data, self._uses_nce(name))
        if data.table.id in tower.extractors:
            field_weights.weigh_id(tower, taste.OWN_TASTE_WEIGHT)

    def _uses_nce(self, name: str) -> bool:
        return self.schema.model.objective == "nce" and len(self.schema.tables[name].embedded) > 1

    def _can_self_supervise(self, name: str) -> bool:
        tower = self.network.towers[name]
        fields = [tower.encoding.fields[key] for key in tower.informative_fields]
        return len(fields) > 1 or any(field.is_multi_token for field in fields)

    def _self_supervised(self, name: str) -> Objective:
        """If labelled interactions train the table, it is left with the records that have none."""
        data, tower = self.data[name], self.network.towers[name]
        examples, is_auxiliary = np.arange(len(data)), name in self.schema.labelled_targets
        if is_auxiliary:
            examples = np.flatnonzero(data.bags[str(data.table.id)].lengths == 0)
        if self._uses_nce(name):
            return Nce(tower, data, examples, self.schema.model, is_auxiliary)
        return HiddenField(tower, data, examples, is_auxiliary)
