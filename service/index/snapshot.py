"""The immutable state that a request reads. A write or a promotion creates a new snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from operator import itemgetter

import numpy as np
import orjson

from feat2vec.model.arrays.types import Floats, Ints, Mask
from feat2vec.model.errors import Conflict
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.records import Record, reread
from feat2vec.model.schema import Schema
from feat2vec.service.index.ann import SearchMode
from feat2vec.service.index.filters import Filter, Filters
from feat2vec.service.index.links import Links
from feat2vec.service.index.segment import Segment, cached_hashes, embed_segment
from feat2vec.service.store.catalogue import Change

Hit = tuple[float, str, Segment, int]
"""A score, an id, and the segment and row of its record."""


@dataclass(frozen=True)
class LiveSegment:
    """A segment with a mask that tombstones the rows deleted or overwritten since."""

    segment: Segment
    live: Mask
    rankable: Mask | None
    """Live rows with a non-zero vector. None if that is every row."""

    @classmethod
    def of(cls, segment: Segment, live: Mask | None = None) -> "LiveSegment":
        live = np.ones(len(segment), bool) if live is None else live
        rankable = live & segment.arrays["known"]
        return cls(segment, live, None if rankable.all() else rankable)

    def live_without(self, id_hashes: Ints) -> Mask:
        """A copy of `live` with these ids tombstoned."""
        live = self.live.copy()
        live[self.segment.find_all(id_hashes)] = False
        return live

    def top(
        self,
        query: Floats,
        k: int,
        where: Filter | None,
        excluded: Ints,
        mode: SearchMode,
    ) -> list[Hit]:
        segment, rankable = self.segment, self.rankable
        selection = None if where is None else segment.select(where.cache_key, where.predicate)
        excluded_rows = segment.find_all(excluded) if len(excluded) else excluded

        def is_visible(rows: Ints) -> Mask:
            if len(excluded_rows) <= 1:
                shown: Mask = rows != (excluded_rows[0] if len(excluded_rows) else -1)
            else:
                shown = np.isin(rows, excluded_rows, invert=True, kind="table")
            return shown if rankable is None else shown & rankable[rows]

        visible = is_visible if len(excluded_rows) or rankable is not None else None
        if segment.is_sorted:
            rows, scores = segment.index.top(query, k, selection, visible, len(excluded_rows), mode)
        else:
            rows, scores = segment.index.exact_candidates(query, k, selection, visible)
        found = rows.tolist()
        return list(zip(np.minimum(scores, 1).tolist(), segment.ids(found), repeat(segment), found))


@dataclass(frozen=True)
class View:
    """One search target (a table, or a field's entities): the base segment from the index files,
    and a recent segment with the writes since, which is searched by brute force."""

    base: LiveSegment
    recent: LiveSegment | None = None

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(part.live)) for part in (self.base, self.recent) if part)

    def find(self, key: str) -> tuple[Segment, int] | None:
        for part in (self.recent, self.base):
            if part and (row := part.segment.find(key)) is not None and part.live[row]:
                return part.segment, row
        return None

    def top(
        self, query: Floats, k: int, where: Filter | None, excluded: Ints, mode: SearchMode
    ) -> list[Hit]:
        hits = self.base.top(query, k, where, excluded, mode)
        if self.recent:
            hits += self.recent.top(query, k, where, excluded, mode)
            hits.sort(key=itemgetter(1))
            hits.sort(key=itemgetter(0), reverse=True)
        return hits[:k]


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
    links: Links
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

    def stored_vectors(self, table: str, keys: Sequence[str | None]) -> Floats:
        vectors = np.zeros((len(keys), self.model.schema.model.dim), np.float32)
        for position, key in enumerate(keys):
            if key is not None and (found := self.views[table].find(key)):
                vectors[position] = found[0].vectors[found[1]]
        return vectors

    def after(self, changes: Sequence[Change], revision: int) -> "Snapshot":
        """A new snapshot with these changes from the change feed applied."""
        by_table = defaultdict(list)
        for change in changes:
            by_table[change.table].append(change)
        views = self.views | {
            name: self._view_after(name, by_table[name]) for name in by_table.keys() & self.views
        }
        links = self.links.after(self.writable, changes, self.revision)
        backlog = self.backlog + len(changes)
        return replace(self, views=views, links=links, revision=revision, backlog=backlog)

    def _view_after(self, name: str, changes: list[Change]) -> View:
        view, table = self.views[name], self.schema.tables[name]
        touched = cached_hashes(change.key for change in changes)
        written = {change.key: change.data for change in changes if change.data is not None}
        records: list[Record] = [reread(table, orjson.loads(data)) for data in written.values()]
        documents = [data.encode() for data in written.values()]
        arrays = embed_segment(self.model, name, table, list(written), records, documents)
        if view.recent is None:
            recent = LiveSegment.of(Segment(arrays))
        else:
            live = np.append(view.recent.live_without(touched), np.ones(len(records), bool))
            recent = LiveSegment.of(view.recent.segment.extended(arrays), live)
        return View(LiveSegment.of(view.base.segment, view.base.live_without(touched)), recent)
