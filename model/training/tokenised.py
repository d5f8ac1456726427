"""A dataset that is split into tokens once, and then encoded for the trial and the final fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.bags import Bags, offsets_of
from feat2vec.model.arrays.columns import CHUNK, chunked
from feat2vec.model.arrays.types import Ints
from feat2vec.model.fields import Field
from feat2vec.model.fields.encoders import Vocabulary
from feat2vec.model.inference.backbones import Backbone, FeatureCache
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded, Masks, keys_in, refs_of
from feat2vec.model.progress import tracked
from feat2vec.model.records import Dataset
from feat2vec.model.schema import Schema
from feat2vec.model.threads import adjust_threads
from feat2vec.model.training.word_vectors import WordVectors

MAX_NUMBERS = 1_000_000
"""The largest sample from which a number or date field's encoder is fitted."""
MAX_VECTORS = 20_000
"""The largest sample from which a vector or pretrained field's encoder is fitted."""
BACKBONE_CHUNK = 256
"""Small, as progress is shown and the thread count adjusted only between chunks."""

States = dict[str, dict[str, dict[str, Any]]]
"""The encoders' states, by table and field."""


class Tokens(NamedTuple):
    names: list[str]
    bags: Bags

    @classmethod
    def of(cls, field: Field, chunks: Iterable[Sequence[Any]]) -> "Tokens":
        numbers: dict[str, int] = defaultdict(count().__next__)

        def numbered(values: Sequence[Any]) -> Bags:
            split = [() if value is None else field.tokens(value) for value in values]
            rows = np.fromiter(map(numbers.__getitem__, chain.from_iterable(split)), np.int32)
            lengths = np.fromiter(map(len, split), np.int64, len(split))
            return Bags(rows, np.ones(len(rows), np.float32), offsets_of(lengths))

        bags = Bags.joined(map(numbered, chunks))
        return cls(list(numbers), bags)


class TokenisedData:
    def __init__(self, schema: Schema, dataset: Dataset, folder: Path, cache: FeatureCache) -> None:
        self.schema, self.dataset = schema, dataset
        self.everything: Masks = {name: np.ones(len(rows), bool) for name, rows in dataset.items()}
        self._refs = {n: refs_of(t, dataset[n], keys_in(dataset)) for n, t in schema.tables.items()}
        self._backbones: dict[str, dict[str, Backbone]] = {name: {} for name in schema.tables}
        self.word_vectors: dict[tuple[str, str], WordVectors] = {}
        self._tokens: dict[tuple[str, str], Tokens] = {}
        fields = {(n, key): f for n, t in schema.tables.items() for key, f in t.embedded.items()}
        for (name, key), field in fields.items():
            if field.word_vectors_path is not None:
                self.word_vectors[name, key] = WordVectors(field, folder, schema.model.dim)
            if backbone := Backbone.fetch(field, folder, cache):
                self._backbones[name][key] = backbone
        for (name, key), field in fields.items():
            if field.has_tokens:
                inputs = self._inputs(name, key, dataset[name].columns[key])
                self._tokens[name, key] = Tokens.of(field, inputs)

    def states(self, seen: Masks) -> States:
        """Fits the encoders on the `seen` rows only, so that held-out data does not leak."""
        states: States = {}
        for name, table in self.schema.tables.items():
            rows = np.flatnonzero(seen[name])
            states[name] = {key: self._state(name, key, rows) for key in table.embedded}
        for name, warm in self._named_by_interactions(seen).items():
            keys = self.dataset[name].keys.take(np.flatnonzero(seen[name])[warm])
            states[name][str(self.schema.tables[name].id)] = {"tokens": sorted(keys)}
        return states

    def encodings(self, states: States) -> dict[str, Encoding]:
        tables = self.schema.tables.items()
        return {
            name: Encoding(table, states[name], self._backbones[name]) for name, table in tables
        }

    def encoded(self, encodings: Mapping[str, Encoding], seen: Masks) -> dict[str, Encoded]:
        data = {name: self._without_bags(name, seen) for name in encodings}
        for name, own in data.items():
            for key, encoder in encodings[name].encoders.items():
                if tokens := self._tokens.get((name, key)):
                    assert isinstance(encoder, Vocabulary)
                    parts = tokens.bags.parts(np.flatnonzero(seen[name]))
                    own.bags[key] = Bags.joined(encoder.renumber(tokens.names, parts))
                else:
                    own.bags[key] = encodings[name].bags(
                        key, own.rows.columns.get(key, own.rows.keys)
                    )
        return data

    def _inputs(self, name: str, key: str, values: Sequence[Any]) -> Iterator[Sequence[Any]]:
        backbone = self._backbones[name].get(key)
        chunks = chunked(values, BACKBONE_CHUNK if backbone else CHUNK)
        for chunk in tracked(f"{name}.{key}", chunks, len(values)):
            adjust_threads()
            yield backbone.features(chunk, True) if backbone else chunk

    def _state(self, name: str, key: str, rows: Ints) -> dict[str, Any]:
        field = self.schema.tables[name].fields[key]
        if not field.has_tokens:
            column = self.dataset[name].columns[key].take(rows)
            present = np.flatnonzero(column.present)
            step = len(present) // (MAX_NUMBERS if field.ordered else MAX_VECTORS) + 1
            sample = self._inputs(name, key, column.take(present[::step]))
            return field.fit(list(chain.from_iterable(sample)))
        names, bags = self._tokens[name, key]
        counts = bags.counts(len(names), rows)
        state = field.vocabulary(names, counts, int(np.count_nonzero(bags.lengths[rows])))
        vectors = self.word_vectors.get((name, key))
        return vectors.extended(state) if vectors else state

    def _without_bags(self, name: str, seen: Masks) -> Encoded:
        table, refs = self.schema.tables[name], {}
        for ref, target in table.refs.items():
            renumbered = np.append(np.where(seen[target], np.cumsum(seen[target]) - 1, -1), -1)
            refs[ref] = renumbered[self._refs[name][ref][seen[name]]]
        return Encoded(table, self.dataset[name].where(seen[name]), {}, refs)

    def _named_by_interactions(self, seen: Masks) -> Masks:
        with_rows = self.schema.linked.difference(self.schema.tables_with_histories)
        warm = {name: np.zeros(np.count_nonzero(seen[name]), bool) for name in with_rows}
        for name, table in self.schema.tables.items():
            if table.refs:
                interactions = self._without_bags(name, seen)
                positive = interactions.positive_rows
                for ref, target in table.refs.items():
                    if target in warm:
                        warm[target][interactions.refs[ref][positive]] = True
        return warm
