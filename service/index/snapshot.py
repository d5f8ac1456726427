"""All that a request reads. It never changes: a write or a promotion makes the next one."""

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
from feat2vec.service.index.ann import Approach
from feat2vec.service.index.filters import Filter, Filters
from feat2vec.service.index.links import Links
from feat2vec.service.index.segment import Segment, hashes, segment_arrays
from feat2vec.service.store.catalogue import Change

Hit = tuple[float, str, Segment, int]
"""A score, an id, and the segment and row of its record."""


@dataclass(frozen=True)
class Part:
    """A segment less the rows that were deleted or written again."""

    segment: Segment
    current: Mask
    rankable: Mask | None
    """Current, and with something known. None if that is every row."""

    @classmethod
    def of(cls, segment: Segment, current: Mask | None = None) -> "Part":
        current = np.ones(len(segment), bool) if current is None else current
        rankable = current & segment.arrays["known"]
        return cls(segment, current, None if rankable.all() else rankable)

    def current_without(self, id_hashes: Ints) -> Mask:
        current = self.current.copy()
        current[self.segment.find_all(id_hashes)] = False
        return current

    def top(
        self,
        query: Floats,
        k: int,
        where: Filter | None,
        banned: Ints,
        approach: Approach,
    ) -> list[Hit]:
        segment, rankable = self.segment, self.rankable
        among = None if where is None else segment.select(where.name, where.test)
        banned_rows = segment.find_all(banned) if len(banned) else banned

        def is_visible(rows: Ints) -> Mask:
            if len(banned_rows) <= 1:
                shown: Mask = rows != (banned_rows[0] if len(banned_rows) else -1)
            else:
                shown = np.isin(rows, banned_rows, invert=True, kind="table")
            return shown if rankable is None else shown & rankable[rows]

        visible = is_visible if len(banned_rows) or rankable is not None else None
        if segment.is_sorted:
            rows, scores = segment.index.top(query, k, among, visible, len(banned_rows), approach)
        else:
            rows, scores = segment.index.contenders(query, k, among, visible)
        found = rows.tolist()
        return list(zip(np.minimum(scores, 1).tolist(), segment.ids(found), repeat(segment), found))


@dataclass(frozen=True)
class View:
    """One table, or one field's entities: a base in the order of its ids, and later writes."""

    base: Part
    recent: Part | None = None

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(part.current)) for part in (self.base, self.recent) if part)

    def find(self, key: str) -> tuple[Segment, int] | None:
        for part in (self.recent, self.base):
            if part and (row := part.segment.find(key)) is not None and part.current[row]:
                return part.segment, row
        return None

    def top(
        self, query: Floats, k: int, where: Filter | None, banned: Ints, approach: Approach
    ) -> list[Hit]:
        hits = self.base.top(query, k, where, banned, approach)
        if self.recent:
            hits += self.recent.top(query, k, where, banned, approach)
            hits.sort(key=itemgetter(1))
            hits.sort(key=itemgetter(0), reverse=True)
        return hits[:k]


@dataclass(frozen=True)
class Snapshot:
    model: TrainedModel
    schema: Schema
    """For queries: the model's, with what only the last import knows."""
    writable: Schema
    """For writes: the last import's, with what only the model knows."""
    views: dict[str, View]
    """By table, and by `table.field` for entities."""
    filters: dict[str, Filters]
    links: Links
    revision: int
    backlog: int = 0
    """How many changes a compaction would fold into the base."""

    @cached_property
    def largest(self) -> int:
        """The most rows that one search may have to scan."""
        return max((len(view.base.segment) for view in self.views.values()), default=0)

    def expect(self, model: str | None) -> None:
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
        touched = hashes(change.key for change in changes)
        written = {change.key: change.data for change in changes if change.data is not None}
        records: list[Record] = [reread(table, orjson.loads(data)) for data in written.values()]
        vectors = self.model.tables[name].embed(
            [record | {str(table.id): key} for key, record in zip(written, records)], remember=True
        )
        documents = [data.encode() for data in written.values()]
        arrays = segment_arrays(list(written), vectors, table.stored, records, documents)
        if view.recent is None:
            recent = Part.of(Segment(arrays))
        else:
            current = np.append(view.recent.current_without(touched), np.ones(len(records), bool))
            recent = Part.of(view.recent.segment.extended(arrays), current)
        return View(Part.of(view.base.segment, view.base.current_without(touched)), recent)
