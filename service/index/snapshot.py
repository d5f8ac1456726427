"""The immutable state that a request reads. A write or a promotion creates a new snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import orjson

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Arrays, Floats
from feat2vec.model.errors import Conflict
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.records import Record, Unknown, reread
from feat2vec.model.schema import Schema
from feat2vec.service.index.erasure import forget
from feat2vec.service.index.filters import Filters
from feat2vec.service.index.histories import Histories, History, Relation
from feat2vec.service.index.interactions import Interactions, is_erasure
from feat2vec.service.index.segment import Segment, cached_hashes, segment_arrays
from feat2vec.service.index.view import LiveSegment, View
from feat2vec.service.store.catalogue import Change


@dataclass(frozen=True)
class Snapshot:
    model: TrainedModel
    schema: Schema
    """Validates queries: the model's schema, plus fields that only the last import has."""
    writable: Schema
    """Validates writes: the last import's schema, plus what only the model has."""
    views: dict[str, View]
    """By target: a table's name, or `table.field` for entities."""
    filters: dict[str, Filters]
    relations: list[Relation]
    interactions: Interactions
    histories: dict[Relation, Histories]
    revision: int
    backlog: int = 0
    """Changes applied since the index files were built. Compaction resets it."""

    @cached_property
    def largest(self) -> int:
        """The most rows that one search may have to scan."""
        return max((len(view.base.segment) for view in self.views.values()), default=0)

    def expect(self, model: str | None) -> None:
        """Raises `Conflict` if the request names another model than the served one."""
        if model is not None and model != self.model.version:
            raise Conflict(f"the model served is {self.model.version}", "model")

    def table_named(self, name: str | None, records: Iterable[Record]) -> str:
        keys = (
            {key for record in records for key in record}
            if name is None and len(self.schema.tables) > 1
            else ()
        )
        return self.schema.table_named(name, keys)

    def stored_record(self, table: str, key: str) -> Record | None:
        """As the model reads it, with its id."""
        if table not in self.views or (found := self.views[table].find(key)) is None:
            return None
        spec = self.schema.tables[table]
        return reread(spec, found[0].record(found[1])) | {str(spec.id): key}

    def stored_vectors(self, table: str, keys: Sequence[str | None]) -> Floats:
        """Likeness vectors by id. A user's is made of their history as it is now."""
        if self.model.tables[table].uses_history:
            id_name = str(self.schema.tables[table].id)
            records = [(self.stored_record(table, k) or {id_name: k}) if k else {} for k in keys]
            return self.embed(table, records)
        vectors = np.zeros((len(keys), self.model.schema.model.dim), np.float32)
        for position, key in enumerate(keys):
            if key is not None and (found := self.views[table].find(key)):
                vectors[position] = found[0].vectors[found[1]]
        return vectors

    def history(self, relation: Relation, user: str, items: View) -> History:
        """`items` is the view of the relation's items, in the space whose vectors are wanted."""
        return self.histories[relation].latest(fingerprint(user), self.interactions, items)

    def liked(self, table: str, records: Sequence[Record]) -> Floats | None:
        """For each user, the weighted sum of the likeness vectors of what they liked. None if the
        table's vectors are not made of histories."""
        if not self.model.tables[table].uses_history:
            return None
        sums = np.zeros((len(records), self.model.schema.model.dim), np.float32)
        keys = [record.get(str(self.schema.tables[table].id)) for record in records]
        for relation in self.relations:
            if relation.users == table and relation.recommender:
                for position, key in enumerate(keys):
                    if key is not None:
                        events, vectors = self.history(relation, key, self.views[relation.items])
                        sums[position] += relation.strengths(events) @ vectors
        return sums

    def embed(
        self,
        table: str,
        records: Sequence[Record],
        remember: bool = False,
        unknown: list[Unknown] | None = None,
    ) -> Floats:
        model, histories = self.model.tables[table], self.liked(table, records)
        return model.embed(records, remember, self.stored_vectors, histories, unknown)

    def segment_arrays(
        self, name: str, ids: Sequence[str], records: Sequence[Record], documents: Sequence[bytes]
    ) -> Arrays:
        """Embeds records of a table into a segment's arrays. `documents` is their JSON."""
        table = self.schema.tables[name]
        vectors = self.embed(name, self._with_ids(name, ids, records), remember=True)
        arrays = segment_arrays(ids, vectors, table.stored, records, documents)
        for relation in self.relations:
            if relation.users == name and relation.recommender and relation.recommender.users:
                arrays[relation.attributes_key] = relation.recommender.users.embed(records, True)
        return arrays

    def space_arrays(
        self, relation: Relation, ids: Sequence[str], records: Sequence[Record], counts: Floats
    ) -> Arrays:
        """The vectors by which these items are recommended, and which of them can be."""
        assert relation.recommender
        with_ids = self._with_ids(relation.items, ids, records)
        vectors = relation.recommender.item_vectors(with_ids, counts)
        has_taste = vectors[:, : self.model.schema.model.dim].any(axis=1)
        return {"vectors": vectors, "known": has_taste | (counts > 0)}

    def _with_ids(self, table: str, ids: Sequence[str], records: Sequence[Record]) -> list[Record]:
        id_name = str(self.schema.tables[table].id)
        return [record | {id_name: key} for key, record in zip(ids, records)]

    def after(self, changes: Sequence[Change], revision: int) -> "Snapshot":
        """A new snapshot with these changes from the change feed applied."""
        by_table = defaultdict(list)
        for change in changes:
            by_table[change.table].append(change)
        forget(self.model, ((c.table, c.key) for c in changes if is_erasure(c, self.revision)))
        interactions, erased_rows = self.interactions.after(changes, self.revision)
        backlog = self.backlog + len(changes) + erased_rows
        later = replace(
            self,
            views=dict(self.views),
            interactions=interactions,
            revision=revision,
            backlog=backlog,
        )
        for name in users_last(self.model, by_table.keys() & self.views):
            later.views[name] = later._view_after(name, by_table[name], self.revision)
        return later

    def _view_after(self, name: str, changes: list[Change], since: int) -> View:
        view, table = self.views[name], self.schema.tables[name]
        touched = cached_hashes(change.key for change in changes)
        written = {change.key: change.data for change in changes if change.data is not None}
        records: list[Record] = [reread(table, orjson.loads(data)) for data in written.values()]
        ids, documents = list(written), [data.encode() for data in written.values()]
        arrays = self.segment_arrays(name, ids, records, documents)
        for relation in self.relations:
            if relation.items == name:
                erased = {change.key for change in changes if is_erasure(change, since)}
                places = (None if key in erased else view.find(key) for key in ids)
                kept = [at[0].arrays[relation.counts_key][at[1]] if at else 0 for at in places]
                arrays[relation.counts_key] = counts = np.array(kept, np.float32)
                if relation.recommender:
                    own = self.space_arrays(relation, ids, records, counts)
                    arrays |= {f"{relation.name}/{key}": array for key, array in own.items()}
        if view.recent is None:
            recent = LiveSegment.of(Segment(arrays))
        else:
            live = np.append(view.recent.live_without(touched), np.ones(len(records), bool))
            recent = LiveSegment.of(view.recent.segment.extended(arrays), live)
        return View(LiveSegment.of(view.base.segment, view.base.live_without(touched)), recent)


def users_last(model: TrainedModel, tables: Iterable[str]) -> list[str]:
    """The order in which to embed tables, as a user's vector is made of items' vectors."""
    return sorted(tables, key=lambda name: model.tables[name].uses_history)
