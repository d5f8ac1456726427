"""The torch form of `inference/table_model.py`."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import nn

from feat2vec.model import extractors
from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Arrays, Floats, Ints
from feat2vec.model.extractors import Extractor
from feat2vec.model.extractors.cnn import Cnn
from feat2vec.model.extractors.sums import Linear, RowSum
from feat2vec.model.fields.base import WEIGHTED_SUMS
from feat2vec.model.fields.encoders import Bins
from feat2vec.model.fields.spelling import hash_table
from feat2vec.model.inference.head import Head
from feat2vec.model.inference.table_model import Encoding, TableModel
from feat2vec.model.network.head import new_head
from feat2vec.model.network.normalise import normalise

INITIAL_BIN_SMOOTHING = 0.15
"""Neighbouring bins start alike, so that they stay close where data is sparse."""


class Tower(nn.Module):
    """One table's extractors and, if it has a label, the parameters of its head."""

    def __init__(self, encoding: Encoding, dim: int, label: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.encoding, self.dim, self.label = encoding, dim, label
        self.extractors: dict[str, Extractor] = {
            name: extractors.build(field.extractor, encoding.encoders[name], dim)
            for name, field in encoding.fields.items()
        }
        self._registered = nn.ModuleList(self.extractors.values())
        self.head = new_head(encoding.table, dim, label) if label else nn.ParameterDict()
        self.intercept = nn.Parameter(torch.zeros(()))  # of the NCE objective's score
        self.field_weights: dict[str, float] = {}
        self.slack: dict[str, float] = {}
        self.unknown_scales: dict[str, float] = {}
        self.taste: Arrays = {}
        self.noise: frozenset[str] = frozenset()
        """The fields that agree with no other (`training/agreement.py`)."""
        for name, encoder in encoding.encoders.items():
            if isinstance(encoder, Bins) and encoder.size:
                rows = self.rows(name).data
                rows.copy_(torch.from_numpy(encoder.smoothing(INITIAL_BIN_SMOOTHING)) @ rows)
            if encoding.fields[name].is_frozen:
                self.rows(name).requires_grad_(False)

    @property
    def informative_fields(self) -> list[str]:
        return [name for name in self.encoding.table.embedded if name not in self.noise]

    def rows(self, name: str) -> nn.Parameter:
        extractor = self.extractors[name]
        assert isinstance(extractor, RowSum | Linear | Cnn)
        return extractor.rows

    def fields(self, bags: Mapping[str, Bags]) -> dict[str, torch.Tensor]:
        return {n: self.extractors[n].vectors(bags[n]) for n in bags if n in self.extractors}

    def parts(
        self, bags: Mapping[str, Bags], id_dropout: float | torch.Tensor = 0
    ) -> dict[str, torch.Tensor]:
        """Each field's normalised, weighted vector. `id_dropout` is the chance of zeroing a
        record's id embedding, so that its attributes learn to represent it alone."""
        fields, id_name = self.fields(bags), str(self.encoding.table.id)
        weights: dict[str, Any] = dict(self.field_weights)
        if id_name in fields and len(fields) > 1 and torch.as_tensor(id_dropout).any():
            weights[id_name] *= torch.rand_like(fields[id_name][:, :1]) >= id_dropout
        return {
            name: normalise(vectors, self.slack.get(name, 0), weights[name])
            for name, vectors in fields.items()
        }

    def records(
        self, bags: Mapping[str, Bags], id_dropout: float | torch.Tensor = 0
    ) -> torch.Tensor:
        return normalise(total(self.parts(bags, id_dropout).values()))

    @torch.no_grad()
    def all_records(self, bags: Mapping[str, Bags], positions: Ints) -> torch.Tensor:
        chunks = np.array_split(positions, len(positions) // 4096 + 1)
        return torch.cat([self.records({n: b.take(c) for n, b in bags.items()}) for c in chunks])

    def load(self, table: TableModel) -> None:
        self.field_weights, self.slack, self.taste = table.field_weights, table.slack, table.taste
        for field, extractor in self.extractors.items():
            saved = table.parameters.get(field) or {"rows": table.rows_of(field)}
            extractor.load_state_dict({key: torch.tensor(array) for key, array in saved.items()})

    def remove_taste(self) -> None:
        """Restores the attributes' rows as the catalogue alone trained them."""
        for position, name in enumerate(self.extractors):
            if (added := self.taste.get(str(position))) is not None:
                to_array(self.rows(name))[:] -= added @ self.taste["axes"]
        self.taste = {key: array for key, array in self.taste.items() if key == "axes"}

    def export(self) -> TableModel:
        sums, deep = [np.zeros((0, self.dim), np.float32)], {}
        for name, extractor in self.extractors.items():
            if self.encoding.fields[name].extractor in WEIGHTED_SUMS:
                sums.append(to_array(self.rows(name)))
            else:
                deep[name] = {key: to_array(value) for key, value in extractor.state_dict().items()}
        if self.unknown_scales:
            sums.append(hash_table(self.dim))
        return TableModel(
            self.encoding,
            np.concatenate(sums),
            self.field_weights,
            self.slack,
            deep,
            self.unknown_scales,
            self.taste,
        )

    def export_head(self) -> Head:
        parameters = {key: to_array(value) for key, value in self.head.items()}
        return Head(self.encoding.table, self.label or {}, parameters)


def total(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    first, *others = tensors
    return reduce(torch.Tensor.add_, others[1:], first + others[0]) if others else first


def to_array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
