"""Searches one target: its base segment and its recent writes, less the rows that are deleted."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints, Mask
from feat2vec.service.index.ann import Ranked, SearchMode, Selection, Visible
from feat2vec.service.index.boosts import Bonus, Term
from feat2vec.service.index.filters import Filter, both
from feat2vec.service.index.segment import NONE, Segment

ROWS_SCORED_PER_RESULT = 100
"""A scan scores about so many rows in the time that HNSW or IVF takes for one more result."""

Hit = tuple[float, str, Segment, int]
"""A score, an id, and the segment and row of its record."""


class Search(NamedTuple):
    """Ids are hashes here."""

    vector: Floats | None
    """None ranks by the boosts alone."""
    mode: SearchMode = "out_of_distribution"
    where: Filter | None = None
    excluded: Ints = NONE
    """Sorted."""
    only: Ints | None = None
    """A few distinct ids to rank, in place of all."""
    boosts: Sequence[Term] = ()
    repeats: tuple[Ints, Floats] | None = None
    """A few distinct ids, and what each gains for having been had before."""


@dataclass(frozen=True)
class LiveSegment:
    """A segment with a mask that tombstones the rows deleted or overwritten since."""

    segment: Segment
    live: Mask
    rankable: Mask
    """Live rows of which something is known."""

    @classmethod
    def of(cls, segment: Segment, live: Mask | None = None) -> "LiveSegment":
        live = np.ones(len(segment), bool) if live is None else live
        return cls(segment, live, live & segment.known)

    def live_without(self, id_hashes: Ints) -> Mask:
        """A copy of `live` with these ids tombstoned."""
        live = self.live.copy()
        live[self.segment.find_all(id_hashes)] = False
        return live

    def locate(self, id_hashes: Ints) -> tuple[Ints, Ints]:
        """The positions of those ids that have a live row here, and those rows."""
        rows = self.segment.rows_of(id_hashes)
        found = (rows >= 0).nonzero()[0]
        found = found[self.live[rows[found]]]
        return found, rows[found]

    def top(self, search: Search, k: int) -> list[Hit]:
        """The best k in order. If the segment is not sorted, also all that tie with the last, as
        their ids decide among them."""
        segment, count = self.segment, k if self.segment.is_sorted else k + 1
        rows, scores = self._best(search, count)
        while len(rows) == count > k and scores[-1] == scores[k - 1]:
            rows, scores = self._best(search, count := 8 * count)
        found, values = rows.tolist(), scores.tolist()
        if found and values[0] > 1 and not search.boosts and segment.space is None:
            values = [min(value, 1.0) for value in values]  # rounding can take a cosine past 1
        return list(zip(values, segment.ids(found), repeat(segment), found))

    def _best(self, search: Search, k: int) -> Ranked:
        segment, vector = self.segment, search.vector
        index, selection = segment.index, self._select(search.where)
        visible = Visible(self.rankable, segment.hashes, search.excluded)
        bonus = Bonus.of(segment, search.boosts) if search.boosts else None
        if search.only is not None:
            rows = _selected(segment.find_all(search.only), selection)
            rows, scores = index.best(rows, self._scores(vector, bonus, rows), k, visible)
        elif vector is None:
            assert bonus is not None
            rows, scores = self._best_by_bonus(bonus, k, selection, visible)
        elif bonus is None:
            rows, scores = index.top(vector, k, selection, visible, search.mode)
        elif index.is_approximate and search.mode != "exact":
            rows, scores = self._best_boosted(search, vector, bonus, k, visible)
        else:
            rows, scores = index.scan(vector, k, selection, visible, bonus.values)
        if search.repeats is None:
            return rows, scores
        ids, gains = search.repeats
        at, again = self.locate(ids)
        is_allowed = np.ones(len(at), bool) if selection is None else selection.mask[again]
        if search.only is not None:
            is_allowed &= np.isin(ids[at], search.only)
        at, again = at[is_allowed], again[is_allowed]
        gained, others = self._scores(vector, bonus, again) + gains[at], ~np.isin(rows, again)
        rows, scores = np.append(rows[others], again), np.append(scores[others], gained)
        return index.best(rows, scores, k, visible)

    def _select(self, where: Filter | None) -> Selection | None:
        return None if where is None else self.segment.select(where.cache_key, where.predicate)

    def _scores(self, vector: Floats | None, bonus: Bonus | None, rows: Ints) -> Floats:
        scores = np.zeros(len(rows), np.float32) if bonus is None else bonus.values[rows]
        if vector is not None:
            scores += self.segment.index.scores(rows, vector)
        return scores

    def _best_by_bonus(
        self, bonus: Bonus, k: int, selection: Selection | None, visible: Visible
    ) -> Ranked:
        count = 4 * k
        while True:
            rows = _selected(bonus.order[:count], selection)
            rows, scores = self.segment.index.best(rows, bonus.values[rows], k, visible)
            if len(rows) == k or count >= len(self.segment):
                return rows, scores
            count *= 8

    def _best_boosted(
        self, search: Search, vector: Floats, bonus: Bonus, k: int, visible: Visible
    ) -> Ranked:
        """The threshold algorithm. A row that a search did not return scores less than its last
        result, so it needs a certain bonus to enter the top k. The next search is among the rows
        that have this bonus, or goes deeper if those are hardly fewer, until a scan is cheaper."""
        index, where, count, passed, rows = self.segment.index, search.where, 4 * k + 20, 0, NONE

        def best_with(more: Ints) -> Ranked:
            together = np.union1d(rows, more)
            return index.best(together, self._scores(vector, bonus, together), k, visible)

        while True:
            selection = self._select(where)
            found, plain = index.top(vector, count, selection, visible)
            rows, scores = best_with(found)
            if len(found) < count:
                return rows, scores
            too_low = bisect_right(bonus.levels, float(scores[-1] - plain[-1]))
            if too_low == len(bonus.levels):
                return rows, scores
            if too_low > passed:
                passed, where = too_low, both(search.where, bonus.above(bonus.levels[too_low - 1]))
                continue
            count *= 4
            if count * ROWS_SCORED_PER_RESULT > (selection.count if selection else len(self.live)):
                # Earlier finds may lie outside `selection`.
                return best_with(index.scan(vector, k, selection, visible, bonus.values)[0])


def _selected(rows: Ints, selection: Selection | None) -> Ints:
    return rows if selection is None else rows[selection.mask[rows]]


@dataclass(frozen=True)
class View:
    """One search target (a table, or a field's entities): the base segment from the index files,
    and a recent segment with the writes since, which is scanned."""

    base: LiveSegment
    recent: LiveSegment | None = None
    _spaces: dict[str, "View"] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(part.live)) for part in self.parts)

    @property
    def parts(self) -> list[LiveSegment]:
        return [self.recent, self.base] if self.recent else [self.base]

    def in_space(self, space: str) -> "View":
        """The same records, searched by other vectors."""
        if (view := self._spaces.get(space)) is None:
            *recent, base = (LiveSegment.of(p.segment.in_space(space), p.live) for p in self.parts)
            view = self._spaces[space] = View(base, recent[0] if recent else None)
        return view

    def find(self, key: str) -> tuple[Segment, int] | None:
        for part in (self.recent, self.base):
            if part and (row := part.segment.find(key)) is not None and part.live[row]:
                return part.segment, row
        return None

    def ids_of(self, id_hashes: Ints) -> dict[int, str]:
        """The ids of the live records with these hashes."""
        ids: dict[int, str] = {}
        for part in self.parts:
            found, rows = part.locate(id_hashes)
            ids |= zip(id_hashes[found].tolist(), part.segment.ids(rows.tolist()))
        return ids

    def vectors_of(
        self, id_hashes: Ints, base_rows: AnyArray | None = None
    ) -> tuple[Floats, Mask | None]:
        """These ids' vectors, and which of the ids exist, or None if all do. `base_rows` are their
        rows in the base segment, which saves looking for them."""
        base = self.base
        if base_rows is not None and (self.recent is None or base.live[base_rows].all()):
            return base.segment.vectors.take(base_rows, axis=0), None
        vectors = np.zeros((len(id_hashes), base.segment.vectors.shape[1]), np.float32)
        exists = np.zeros(len(id_hashes), bool)
        for part in self.parts:
            found, rows = part.locate(id_hashes)
            vectors[found], exists[found] = part.segment.vectors.take(rows, axis=0), True
        return vectors, None if exists.all() else exists

    def top(self, search: Search, k: int) -> list[Hit]:
        hits = self.base.top(search, k)
        if self.recent:
            hits += self.recent.top(search, k)
            hits.sort(key=itemgetter(1))
            hits.sort(key=itemgetter(0), reverse=True)
        return hits[:k]
