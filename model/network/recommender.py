"""The torch form of `inference/recommender.py`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from feat2vec.model.arrays.types import AnyArray, Floats
from feat2vec.model.inference.recommender import (
    POOL_SLACK,
    Recommender,
    RecommenderSettings,
    combine,
    decays_of,
)
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.normalise import normalise
from feat2vec.model.network.scan import decayed_sums
from feat2vec.model.network.sequences import Queries
from feat2vec.model.network.towers import Tower, to_array, total
from feat2vec.model.schema import InteractionGroup

HIDDEN_PER_DIM = 2
HIDDEN_DROPOUT = 0.2
SIDE_DROPOUT = 0.2
"""The chance that training hides a query's attributes or context, as requests may lack them."""
DISLIKE_GAIN = -0.5


class RecommenderNetwork(nn.Module):
    settings: RecommenderSettings

    def __init__(
        self, group: InteractionGroup, encodings: Mapping[str, Encoding], dim: int
    ) -> None:
        super().__init__()
        self.group, self._decays = group, decays_of(group)
        self.items = Tower(encodings[group.items], dim)
        users = encodings[group.users].without_id()
        self.users = Tower(users, dim) if users.fields else None
        self.contexts = {n: Tower(encodings[n], dim) for n in group.tables if encodings[n].fields}
        self._registered = nn.ModuleList(self.contexts.values())
        attributes = encodings[group.items].table.embedded
        rows = sum(encodings[group.items].encoders[name].size for name in attributes)
        self.set_popularity(np.zeros((rows, 1), np.float32), 0)

        inputs = len(self._decays) + group.is_timed + bool(self.users) + bool(self.contexts)
        hidden = HIDDEN_PER_DIM * dim
        self.weights = nn.ParameterDict(
            {
                "gains": torch.tensor([[1, DISLIKE_GAIN]] * len(group.tables)),
                "mix": torch.full([inputs], 1 / inputs),
                "hidden": torch.randn(inputs * dim, hidden) * (3 * inputs * dim) ** -0.5,
                "hidden_bias": torch.zeros(hidden),
                "output": torch.randn(hidden, dim) * 0.1 * (3 * hidden) ** -0.5,
                "output_bias": torch.zeros(dim),
            }
        )

    @property
    def towers(self) -> list[tuple[str, Tower]]:
        """Each with the name of its table."""
        users = [(self.group.users, self.users)] if self.users else []
        return [(self.group.items, self.items), *users, *self.contexts.items()]

    def user_vectors(self, queries: Queries, items: torch.Tensor, users: Encoded) -> torch.Tensor:
        """Unit vectors. `items` has a row for each event of `queries.history`."""
        events = queries.history.events
        gain = self.tensor(2 * events.tables.astype(np.int64) + (events.weights < 0))
        # Only the gains' ratios matter. Left free, the first would drift, and could change sign.
        first, others = self.weights["gains"].flatten().split([1, 2 * len(self.group.tables) - 1])
        gains = torch.cat([first.detach(), others]).index_select(0, gain)
        weighted = items * (gains * self.tensor(self.settings.strengths(events)))[:, None]
        ends = np.maximum(queries.ends - 1, 0)
        sums = items.new_zeros(len(ends), len(self._decays), items.shape[1])
        if len(items):
            sums = decayed_sums(weighted, queries.history.starts, self._decays, ends)
        pools = normalise(sums, POOL_SLACK, self.tensor(queries.has_history)[:, None, None])
        others = [pools[:, -1] * self.tensor(queries.is_open)[:, None]] * self.group.is_timed
        if self.users:
            others.append(self._side(self.users.records(users.take(queries.users))))
        if self.contexts:
            contexts = (
                self.contexts[name].records(bags) for name, bags in queries.contexts.items()
            )
            others.append(self._side(total(contexts)))
        inputs = torch.cat([pools, *(other[:, None] for other in others)], 1) if others else pools
        return normalise(combine(inputs, dict(self.weights), self._dropout))

    def set_popularity(self, rows: Floats, bias: float) -> None:
        """The linear model of a new item's log popularity, which is solved and not trained."""
        self._popularity = {
            "popularity": np.asarray(rows, np.float32),
            "popularity_bias": np.array([bias], np.float32),
        }

    def _side(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors * (torch.rand_like(vectors[:, :1]) >= SIDE_DROPOUT * self.training)

    def _dropout(self, hidden: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return hidden
        return hidden * torch.rand_like(hidden).ge_(HIDDEN_DROPOUT).div_(1 - HIDDEN_DROPOUT)

    def tensor(self, array: AnyArray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.weights["mix"].device)

    def load(self, trained: Recommender) -> None:
        self.items.load(trained.items)
        if self.users and trained.users:
            self.users.load(trained.users)
        for name, tower in self.contexts.items():
            tower.load(trained.contexts[name])
        self.weights.load_state_dict({k: torch.tensor(trained.parameters[k]) for k in self.weights})
        self._popularity = {key: trained.parameters[key] for key in self._popularity}
        self.settings = trained.settings

    def export_weights(self) -> dict[str, Floats]:
        return {key: to_array(value) for key, value in self.weights.items()} | self._popularity

    def export(self) -> Recommender:
        return Recommender(
            self.group,
            self.items.export(),
            self.users.export() if self.users else None,
            {name: tower.export() for name, tower in self.contexts.items()},
            self.export_weights(),
            self.settings,
        )
