"""The trained part of one table: how its values become rows, and those rows' vectors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feat2vec.model.backbones import Backbone
from feat2vec.model.bags import Bag, Bags, Floats
from feat2vec.model.batching import Batcher
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.fields import Field
from feat2vec.model.fields.category import Category
from feat2vec.model.fields.encoders import Vocabulary
from feat2vec.model.pooling import parts, unit
from feat2vec.model.records import Record
from feat2vec.model.schema import Table

ENTRIES_AT_ONCE = 1 << 14

StoredVectors = Callable[[str, Sequence[str | None]], Floats]
"""The vectors of a table's records by id, with zeros for unknown ones: a `ref`'s extractor."""


class Encoding:
    """A table's encoders, by field. A linked table's id is one more field."""

    def __init__(
        self, table: Table, states: dict[str, dict[str, Any]], backbones: dict[str, Backbone]
    ) -> None:
        self.table, self.states, self.backbones = table, states, backbones
        self.fields = {name: self.field(table, name) for name in states}
        self.encoders = {name: self.fields[name].encoder(states[name]) for name in states}

    @staticmethod
    def field(table: Table, name: str) -> Field:
        return Category() if name == table.id else table.stored[name]

    def inputs(self, name: str, values: Sequence[Any], remember: bool = True) -> Sequence[Any]:
        backbone = self.backbones.get(name)
        return values if backbone is None else backbone.features(values, remember)

    def bags(self, name: str, values: Sequence[Any], remember: bool = True) -> Bags:
        return self.encoders[name].bags(self.inputs(name, values, remember))


@dataclass
class TableModel:
    encoding: Encoding
    embeddings: Floats
    """The rows of all fields whose extractor is a weighted sum, one field after another."""
    field_weights: dict[str, float]
    slack: float
    """In pooling: with some, a field whose values are all rare counts for less."""
    parameters: dict[str, dict[str, Floats]]
    """Those of each deep extractor."""

    @cached_property
    def names(self) -> list[str]:
        return [*self.encoding.fields, *self.encoding.table.refs]

    @cached_property
    def starts(self) -> dict[str, int]:
        """Where each field's rows begin in `embeddings`."""
        sizes = {n: e.size for n, e in self.encoding.encoders.items() if n not in self.parameters}
        return dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist()))

    @cached_property
    def networks(self) -> dict[str, Batcher[Bag]]:
        if not self.parameters:
            return {}
        from feat2vec.model.extractors import restore

        fields, encoders, dim = self.encoding.fields, self.encoding.encoders, self.dim
        return {
            name: restore(fields[name].extractor, encoders[name].size, dim, parameters)
            for name, parameters in self.parameters.items()
        }

    @cached_property
    def deep_fields(self) -> frozenset[str]:
        return frozenset([*self.parameters, *self.encoding.backbones])

    @cached_property
    def _weights(self) -> Floats:
        return np.array([self.field_weights[name] for name in self.names], np.float32)

    @property
    def dim(self) -> int:
        return int(self.embeddings.shape[1])

    def rows_of(self, name: str) -> Floats:
        return self.embeddings[self.starts[name] :][: self.encoding.encoders[name].size]

    def parts(self, field_vectors: Floats, factors: Mapping[str, float] | None = None) -> Floats:
        weights = self._weights * self._factors(factors) if factors else self._weights
        return parts(field_vectors, weights, self.slack)

    def _factors(self, factors: Mapping[str, float]) -> Floats:
        for name in factors.keys() - self.field_weights.keys():
            problem = f"{show(name)} is not embedded; these are: {listed(self.names)}"
            raise BadInput(f"field_weights: {problem}", name)
        return np.array([factors.get(n, 1) for n in self.names], np.float32)

    def embed(
        self, records: Sequence[Record], remember: bool = False, stored: StoredVectors | None = None
    ) -> Floats:
        """Unit vectors of parsed records; zero for a record with nothing known."""
        vectors = np.zeros((len(records), self.dim), np.float32)
        for start in range(0, len(records), 128):
            fields = self.field_vectors(records[start : start + 128], remember, stored)
            vectors[start : start + 128] = unit(self.parts(fields).sum(0))
        return vectors

    def field_vectors(
        self, records: Sequence[Record], remember: bool = False, stored: StoredVectors | None = None
    ) -> Floats:
        """Shaped (fields, records, dim), with zeros for what is missing or unknown."""
        rows: list[int] = []
        weights: list[float] = []
        offsets, slots, deep = [], [], {}
        slot, encoding, starts = 0, self.encoding, self.starts
        for position, (name, encoder) in enumerate(encoding.encoders.items()):
            values: Sequence[Any] = [record.get(name) for record in records]
            if name in self.deep_fields:
                values = encoding.inputs(name, values, remember)
            start = starts.get(name)
            if start is None:
                deep[position] = self.networks[name](encoder.encode_all(values))
                slot += len(records)
                continue
            for value in values:
                if value is not None:
                    bag_rows, bag_weights = encoder.encode(value)
                    if bag_rows:
                        slots.append(slot)
                        offsets.append(len(rows))
                        rows += [row + start for row in bag_rows]
                        weights += bag_weights
                slot += 1
        vectors = np.zeros((len(self.names), len(records), self.dim), np.float32)
        if slots:
            vectors.reshape(-1, self.dim)[slots] = self._sums(rows, weights, offsets)
        for position, output in deep.items():
            vectors[position] = output
        if stored is not None:
            for position, (name, target) in enumerate(
                encoding.table.refs.items(), len(encoding.fields)
            ):
                vectors[position] = stored(target, [record.get(name) for record in records])
        return vectors

    def _sums(self, rows: list[int], weights: list[float], offsets: list[int]) -> Floats:
        """Each bag is added up by itself, so a vector does not depend on its batch."""
        if len(rows) > ENTRIES_AT_ONCE and len(offsets) > 1:
            half = len(offsets) // 2
            cut = offsets[half]
            later = [offset - cut for offset in offsets[half:]]
            first = self._sums(rows[:cut], weights[:cut], offsets[:half])
            return np.concatenate([first, self._sums(rows[cut:], weights[cut:], later)])
        gathered = self.embeddings.take(rows, axis=0)
        gathered *= np.array(weights, np.float32)[:, None]
        return np.add.reduceat(gathered, offsets)

    def unknown(self, record: Record) -> dict[str, list[str]]:
        """The values that training never saw. A new id is no such thing."""
        encoders, id_name = self.encoding.encoders, self.encoding.table.id
        return {
            name: values
            for name, value in record.items()
            if name in encoders and name != id_name and (values := encoders[name].unknown(value))
        }

    def entity_vectors(self, name: str) -> Floats:
        encoder = self.encoding.encoders[name]
        if name in self.networks:
            each = encoder.entity_bags()
            batches = (each[start : start + 1024] for start in range(0, len(each), 1024))
            return unit(np.concatenate([self.networks[name](batch) for batch in batches]))
        if isinstance(encoder, Vocabulary):
            return unit(self.rows_of(name))
        bags = Bags.of(encoder.entity_bags())
        rows = (bags.rows + self.starts[name]).tolist()
        return unit(self._sums(rows, bags.weights.tolist(), bags.offsets[:-1].tolist()))
