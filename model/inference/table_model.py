"""One table's trained model: encodes its records and embeds them, without torch where it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, product
from typing import TYPE_CHECKING, Any

import numpy as np

from feat2vec.model.arrays.bags import Bag, Bags
from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Arrays, Floats
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.fields import Field
from feat2vec.model.fields.category import Category
from feat2vec.model.fields.encoders import Vocabulary
from feat2vec.model.inference.backbones import Backbone
from feat2vec.model.inference.batching import Batcher
from feat2vec.model.inference.pooling import unit
from feat2vec.model.records import Record, Unknown
from feat2vec.model.schema import Table

if TYPE_CHECKING:
    from feat2vec.model.inference.row_sums import RowSums

StoredVectors = Callable[[str, Sequence[str | None]], Floats]
"""Looks up stored vectors by table and ids, with zeros for unknown ids. Used for `ref` fields."""


class Encoding:
    """A table's encoders, by field. The id is one more field if training gives it rows."""

    def __init__(
        self, table: Table, states: dict[str, dict[str, Any]], backbones: dict[str, Backbone]
    ) -> None:
        self.table, self.states, self.backbones = table, states, backbones
        self.fields = {name: self.field(table, name) for name in states}
        self.encoders = {name: self.fields[name].encoder(states[name]) for name in states}

    @staticmethod
    def field(table: Table, name: str) -> Field:
        return Category() if name == table.id else table.stored[name]

    def without_id(self) -> "Encoding":
        if self.table.id not in self.states:
            return self
        states = {name: state for name, state in self.states.items() if name != self.table.id}
        return Encoding(self.table, states, self.backbones)

    def inputs(self, name: str, values: Sequence[Any], remember: bool = True) -> Sequence[Any]:
        backbone = self.backbones.get(name)
        return values if backbone is None else backbone.features(values, remember)

    def bags(self, name: str, values: Sequence[Any], remember: bool = True) -> Bags:
        chunks = (self.inputs(name, chunk, remember) for chunk in chunked(values))
        return Bags.joined(map(self.encoders[name].bags, chunks))


@dataclass
class TableModel:
    encoding: Encoding
    embeddings: Floats
    """The rows of all fields whose extractor is a weighted sum, one field after another. If there
    are `unknown_scales`, the hash table of `fields/spelling.py` follows."""
    field_weights: dict[str, float]
    """A table of users has one for its id, but no id rows: the id stands for the user's history."""
    slack: dict[str, float]
    """By field, added to squared lengths in pooling, so that unusually short vectors count less."""
    parameters: dict[str, dict[str, Floats]]
    """The weights of each torch extractor (`cnn`, `mlp` or custom), by field."""
    unknown_scales: dict[str, float] = field(default_factory=dict)
    """For each field that embeds unknown tokens, the length of such a token's vector."""
    taste: Arrays = field(default_factory=dict)
    """What interactions added to the rows (`training/taste.py`). Only a warm start reads it."""

    def __post_init__(self) -> None:
        encoders, table = self.encoding.encoders, self.encoding.table
        self.uses_history = table.id in self.field_weights and table.id not in encoders
        self.names = [*encoders, *table.refs, *[str(table.id)] * self.uses_history]
        sizes = {name: encoders[name].size for name in encoders if name not in self.parameters}
        self._starts = dict(zip(sizes, accumulate(sizes.values(), initial=0)))
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._weights = np.array([self.field_weights[name] for name in self.names], np.float32)
        self._slack = np.array([self.slack.get(name, 0) for name in self.names], np.float32)

    @cached_property
    def row_sums(self) -> "RowSums":
        from feat2vec.model.inference.row_sums import BagField, RowSums
        from feat2vec.model.inference.token_sums import TokenField

        encoding, tokens, bags = self.encoding, [], []
        for position, (name, encoder) in enumerate(encoding.encoders.items()):
            start = self._starts.get(name)
            # Ids are looked up in their vocabulary's dict, from which an erasure takes them.
            if isinstance(encoder, Vocabulary) and name != encoding.table.id:
                length = self.unknown_scales.get(name, 0)
                tokens.append(
                    TokenField(name, position, encoding.fields[name], encoder, start, length)
                )
            elif start is not None:
                bags.append(BagField(name, position, encoder, start))
        return RowSums(self.embeddings, len(self.names), tokens, bags)

    @cached_property
    def networks(self) -> dict[str, Batcher[Bag]]:
        if not self.parameters:
            return {}
        from feat2vec.model.extractors import restore

        fields, encoders, dim = self.encoding.fields, self.encoding.encoders, self.dim
        return {
            name: Batcher(
                restore(fields[name].extractor, encoders[name], dim, parameters), max_batch=128
            )
            for name, parameters in self.parameters.items()
        }

    @cached_property
    def deep_fields(self) -> frozenset[str]:
        return frozenset([*self.parameters, *self.encoding.backbones])

    @property
    def dim(self) -> int:
        return int(self.embeddings.shape[1])

    def rows_of(self, name: str) -> Floats:
        return self.embeddings[self._starts[name] :][: self.encoding.encoders[name].size]

    def _factors(self, factors: Mapping[str, float]) -> Floats:
        for name in factors.keys() - self.field_weights.keys():
            problem = f"{show(name)} is not embedded; these are: {listed(self.names)}"
            raise BadInput(f"field_weights: {problem}", name)
        return np.array([factors.get(name, 1) for name in self.names], np.float32)

    def embed(
        self,
        records: Sequence[Record],
        remember: bool = False,
        stored: StoredVectors | None = None,
        histories: Floats | None = None,
        unknown: list[Unknown] | None = None,
    ) -> Floats:
        """Unit vectors of parsed records; zero for a record with nothing to go by.

        If the table `uses_history`, `histories` holds each user's mean item vector. `unknown` is
        extended by what the method of that name gives for each record, at no further cost.
        """
        vectors = np.zeros((len(records), self.dim), np.float32)
        for part in slices(len(records), 128):
            fields = self._field_vectors(records[part], remember, stored, unknown)
            if histories is not None:
                fields[:, -1] = histories[part]
            vectors[part] = self.row_sums.pool(fields, self._weights, self._slack)
        return vectors

    def embed_with_shares(
        self,
        record: Record,
        factors: Mapping[str, float] | None = None,
        stored: StoredVectors | None = None,
        history: Floats | None = None,
        unknown: list[Unknown] | None = None,
    ) -> tuple[Floats, Floats]:
        """One record's vector, as `embed` gives it, and a row for each field's share of it.

        `factors` multiply the field weights.
        """
        fields = self._field_vectors([record], False, stored, unknown)
        if history is not None:
            fields[0, -1] = history
        weights = self._weights * self._factors(factors) if factors else self._weights
        return self.row_sums.pool(fields, weights, self._slack)[0], fields[0]

    def field_vectors(
        self,
        records: Sequence[Record],
        remember: bool = False,
        stored: StoredVectors | None = None,
        known_only: bool = False,
        unknown: list[Unknown] | None = None,
    ) -> Floats:
        """Shaped (fields, records, dim), with zeros for what is missing."""
        return self._field_vectors(records, remember, stored, unknown, known_only).swapaxes(0, 1)

    def _field_vectors(
        self,
        records: Sequence[Record],
        remember: bool,
        stored: StoredVectors | None,
        unknown: list[Unknown] | None,
        known_only: bool = False,
    ) -> Floats:
        """Shaped (records, fields, dim)."""
        encoding, positions = self.encoding, self._positions
        for name in encoding.backbones:
            features = encoding.inputs(name, [record.get(name) for record in records], remember)
            records = [record | {name: each} for record, each in zip(records, features)]
        vectors, missed = self.row_sums(records, known_only)
        if unknown is not None:
            for name, own in product(encoding.backbones, missed):
                own.pop(name, None)  # these tokens are a tagger's, not the client's
            unknown += missed
        for name, network in self.networks.items():
            bags = encoding.encoders[name].encode_all([record.get(name) for record in records])
            vectors[:, positions[name]] += network(bags)
        if stored is not None:
            for name, target in encoding.table.refs.items():
                vectors[:, positions[name]] = stored(target, [r.get(name) for r in records])
        return vectors

    def unknown(self, record: Record) -> Unknown:
        """The record's out-of-vocabulary values, by field. A new id is not reported."""
        own = {name: value for name, value in record.items() if name not in self.encoding.backbones}
        return self.row_sums([own], known_only=True)[1][0]

    def warm_up(self) -> None:
        """Loads and builds now all that the first request would wait for."""
        _ = self.networks, self.row_sums
        if ids := self.encoding.encoders.get(self.encoding.table.id or ""):
            ids.encode("")
        for backbone in self.encoding.backbones.values():
            backbone.load()

    def entity_vectors(self, name: str) -> Floats:
        encoder = self.encoding.encoders[name]
        if name in self.networks:
            each = encoder.entity_bags()
            batches = (each[start : start + 1024] for start in range(0, len(each), 1024))
            return unit(np.concatenate([self.networks[name](batch) for batch in batches]))
        if isinstance(encoder, Vocabulary):
            return unit(self.rows_of(name))
        rows = self.rows_of(name)
        return unit(
            np.array([np.array(w, np.float32) @ rows[list(r)] for r, w in encoder.entity_bags()])
        )
