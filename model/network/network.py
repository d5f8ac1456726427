"""A whole model in torch: built new or from a saved model, and exported for serving."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.recommender import RecommenderNetwork
from feat2vec.model.network.towers import Tower
from feat2vec.model.schema import InteractionGroup, Schema


class Network(nn.Module):
    """A tower for each table, which gives likeness and labels, and a recommender for each group of
    interactions tables."""

    def __init__(
        self,
        schema: Schema,
        encodings: Mapping[str, Encoding],
        labels: Mapping[str, Any],
        groups: list[InteractionGroup],
    ) -> None:
        super().__init__()
        self.schema, dim = schema, schema.model.dim
        self.towers = {name: Tower(each, dim, labels.get(name)) for name, each in encodings.items()}
        self.recommenders = {group: RecommenderNetwork(group, encodings, dim) for group in groups}
        self._registered = nn.ModuleList([*self.towers.values(), *self.recommenders.values()])

    @classmethod
    def of(cls, model: TrainedModel) -> "Network":
        encodings = {name: table.encoding for name, table in model.tables.items()}
        labels = {name: head.state for name, head in model.heads.items()}
        network = cls(model.schema, encodings, labels, [each.group for each in model.recommenders])
        for name, tower in network.towers.items():
            tower.load(model.tables[name])
            for key, array in (model.heads[name].parameters if name in model.heads else {}).items():
                tower.head[key].data = torch.tensor(array)
        for recommender in model.recommenders:
            network.recommenders[recommender.group].load(recommender)
        return network.eval()

    def export(self) -> TrainedModel:
        tables = {name: tower.export() for name, tower in self.towers.items()}
        heads = {
            name: tower.export_head()
            for name, tower in self.towers.items()
            if tower.label is not None
        }
        recommenders = [recommender.export() for recommender in self.recommenders.values()]
        return TrainedModel(self.schema, tables, heads, recommenders)
