"""The torch form of a model: built new or from a saved model, and exported for serving."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import nn

from feat2vec.model import extractors
from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.extractors import Extractor
from feat2vec.model.extractors.cnn import Cnn
from feat2vec.model.extractors.sums import Linear, RowSum
from feat2vec.model.fields.base import WEIGHTED_SUMS
from feat2vec.model.fields.encoders import Bins
from feat2vec.model.inference.head import Head, inputs_of
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.table_model import Encoding, TableModel
from feat2vec.model.network.normalise import normalise
from feat2vec.model.schema import Schema


class Tower(nn.Module):
    """One table's extractors and, if it has a label, the parameters of its head."""

    def __init__(self, encoding: Encoding, dim: int, label: dict[str, Any] | None) -> None:
        super().__init__()
        self.encoding, self.dim, self.label = encoding, dim, label
        self.extractors: dict[str, Extractor] = {
            name: extractors.build(field.extractor, encoding.encoders[name], dim)
            for name, field in encoding.fields.items()
        }
        self._registered = nn.ModuleList(self.extractors.values())
        self.head = nn.ParameterDict(_head(len(inputs_of(encoding.table)), dim, label))
        self.intercept = nn.Parameter(torch.zeros(()))  # of the NCE objective's score
        self.field_weights: dict[str, float] = {}
        self.slack = 0.0
        for name, encoder in encoding.encoders.items():
            if isinstance(encoder, Bins) and encoder.size:
                _init_smooth(self.rows(name))
            if encoding.fields[name].is_frozen:
                self.rows(name).requires_grad_(False)

    def rows(self, name: str) -> nn.Parameter:
        extractor = self.extractors[name]
        assert isinstance(extractor, RowSum | Linear | Cnn)
        return extractor.rows

    def fields(self, bags: Mapping[str, Bags]) -> dict[str, torch.Tensor]:
        return {name: self.extractors[name].vectors(bags[name]) for name in bags}

    def parts(self, bags: Mapping[str, Bags], id_dropout: float = 0) -> dict[str, torch.Tensor]:
        """Each field's normalised, weighted vector. `id_dropout` is the probability of zeroing a
        record's id embedding, so that its attributes learn to represent it alone."""
        fields, id_name = self.fields(bags), str(self.encoding.table.id)
        weights: dict[str, Any] = dict(self.field_weights)
        if id_dropout and id_name in fields and len(fields) > 1:
            weights[id_name] *= torch.rand_like(fields[id_name][:, :1]) >= id_dropout
        return {
            name: normalise(vectors, self.slack, weights[name]) for name, vectors in fields.items()
        }

    def records(self, bags: Mapping[str, Bags], id_dropout: float = 0) -> torch.Tensor:
        return normalise(total(self.parts(bags, id_dropout).values()))

    @torch.no_grad()
    def all_records(self, bags: Mapping[str, Bags], positions: Ints) -> torch.Tensor:
        chunks = np.array_split(positions, len(positions) // 4096 + 1)
        return torch.cat([self.records({n: b.take(c) for n, b in bags.items()}) for c in chunks])

    def export(self) -> TableModel:
        sums, deep = [np.zeros((0, self.dim), np.float32)], {}
        for name, extractor in self.extractors.items():
            if self.encoding.fields[name].extractor in WEIGHTED_SUMS:
                sums.append(_array(self.rows(name)))
            else:
                deep[name] = {key: _array(value) for key, value in extractor.state_dict().items()}
        return TableModel(self.encoding, np.concatenate(sums), self.field_weights, self.slack, deep)

    def export_head(self) -> Head:
        parameters = {key: _array(value) for key, value in self.head.items()}
        return Head(self.encoding.table, self.label or {}, parameters)


class Network(nn.Module):
    def __init__(
        self, schema: Schema, encodings: Mapping[str, Encoding], labels: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.schema = schema
        self.towers = {
            name: Tower(encoding, schema.model.dim, labels.get(name))
            for name, encoding in encodings.items()
        }
        self._registered = nn.ModuleList(self.towers.values())

    @classmethod
    def of(cls, model: TrainedModel) -> "Network":
        encodings = {name: table.encoding for name, table in model.tables.items()}
        network = cls(model.schema, encodings, {n: head.state for n, head in model.heads.items()})
        for name, tower in network.towers.items():
            table = model.tables[name]
            tower.field_weights, tower.slack = table.field_weights, table.slack
            for field, extractor in tower.extractors.items():
                saved = table.parameters.get(field) or {"rows": table.rows_of(field)}
                extractor.load_state_dict({key: torch.tensor(a) for key, a in saved.items()})
            for key, array in (model.heads[name].parameters if name in model.heads else {}).items():
                tower.head[key].data = torch.tensor(array)
        return network.eval()

    def export(self) -> TrainedModel:
        tables = {name: tower.export() for name, tower in self.towers.items()}
        heads = {
            name: tower.export_head()
            for name, tower in self.towers.items()
            if tower.label is not None
        }
        return TrainedModel(self.schema, tables, heads)


def total(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    first, *others = tensors
    return reduce(torch.Tensor.add_, others[1:], first + others[0]) if others else first


def _head(inputs: int, dim: int, label: dict[str, Any] | None) -> dict[str, torch.Tensor]:
    if label is None:
        return {}
    head = {"gains": torch.ones(inputs), "bias": torch.tensor(label["prior"])}
    if "classes" in label:
        classes = torch.randn(len(label["classes"]), dim) / dim**0.5
        return head | {"linear": torch.ones(inputs, dim), "classes": classes}
    return head | {"linear": torch.randn(inputs, dim) / dim**0.5}


@torch.no_grad()
def _init_smooth(rows: torch.Tensor) -> None:
    """Initialises neighbouring bins alike, so that they stay close where data is sparse."""
    steps = torch.linspace(0, 1, len(rows))
    blend = normalise(torch.exp(-(((steps[:, None] - steps) / 0.15) ** 2)))
    rows.copy_(blend @ rows)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
