"""Nearest neighbours among fixed vectors: exact when they are few, through FAISS when many.

FAISS proposes candidates from compressed codes, by whichever way is cheapest: a graph, the nearest
of its inverted lists, or a scan. Their scores always come from the full vectors.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import faiss
import numpy as np
import orjson

from feat2vec.model.arrays.types import Floats, Ints, Mask

EXACT_ROWS = 10_000
"""Up to this many vectors, nothing is built."""
EXACT_SELECTION = 600
ROWS_PER_GRAPH_STEP = 150
"""A scan reads this many codes in the time that the graph takes for one unit of effort."""
LISTS_OVERHEAD = 6000
"""And this many in the time that a search of the lists takes to start."""
COARSE = 3
"""So many times the candidates are taken from the lists, whose codes have four bits, not eight."""
MOST_PACKED_BYTES = 8 << 20

Approach = Literal["near", "far", "exact"]
"""`near` is for a whole record of the same table; `far` for queries unlike any stored vector,
such as a partial record or a user."""
Proposal = tuple[Ints, Floats]
"""Candidates, best first, and the scores that their codes give."""
Visible = Callable[[Ints], Mask]
"""Which of some rows may be returned."""


class Effort(NamedTuple):
    """What it takes to find ten neighbours, measured when the index is built."""

    graph_steps: int | None
    near_lists: int
    far_lists: int


class Selection:
    """The rows that pass a filter."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self.scans = 0
        self.packed: Any = None

    @cached_property
    def rows(self) -> Ints:
        return np.flatnonzero(self.mask)

    @cached_property
    def selector(self) -> Any:
        return faiss.IDSelectorBitmap(np.packbits(self.mask, bitorder="little"))


class Index:
    def __init__(self, vectors: Floats, path: Path | None = None) -> None:
        self.vectors = vectors
        self._lists: Any = None
        self._graph: Any = None
        if path is not None and path.with_suffix(".lists").exists():
            self._effort = Effort(**orjson.loads(path.with_suffix(".json").read_bytes()))
            self._lists = faiss.read_index(str(path.with_suffix(".lists")))
            self._list_count = self._lists.nlist
            if self._effort.graph_steps is not None:
                self._graph = faiss.read_index(
                    str(path.with_suffix(".graph")), faiss.IO_FLAG_MMAP_IFC
                )

    def top(
        self,
        query: Floats,
        k: int,
        among: Selection | None = None,
        visible: Visible | None = None,
        hidden: int = 0,
        approach: Approach = "far",
    ) -> tuple[Ints, Floats]:
        """The best k rows, best first and ties by row. `hidden` guesses how many of the best
        are not visible."""
        count = len(self.vectors) if among is None else among.count
        width = k + k // 4 + 3 + hidden
        while (
            self._lists is not None
            and approach != "exact"
            and count > max(EXACT_SELECTION, 8 * width)
        ):
            nearby = self._nearby(query, width, among, approach)
            rows, guesses = nearby or self._scan(query, width, among)
            scores = np.vecdot(self.vectors.take(rows, axis=0), query)
            doubt = _best_beyond(scores, guesses) if len(rows) > k else np.inf
            if visible is not None:
                rows, scores = rows[shown := visible(rows)], scores[shown]
            best = np.lexsort((rows, -scores))[:k]
            if len(best) == k and scores[best[-1]] > doubt:
                return rows[best], scores[best]
            width *= 4
        rows, scores = self.contenders(query, k, among, visible)
        order = np.argsort(-scores, kind="stable")[:k]
        return rows[order], scores[order]

    def contenders(
        self, query: Floats, k: int, among: Selection | None, visible: Visible | None
    ) -> tuple[Ints, Floats]:
        """By brute force, every row that scores as well as the k-th."""
        rows = np.arange(len(self.vectors)) if among is None else among.rows
        if visible is not None:
            rows = rows[visible(rows)]
        if len(rows) * 4 < len(self.vectors):
            scores = np.vecdot(self.vectors.take(rows, axis=0), query)
        else:
            scores = np.vecdot(self.vectors, query)[rows]
        if len(rows) <= k:
            return rows, scores
        best = (scores >= np.partition(scores, -k)[-k]).nonzero()[0]
        return rows[best], scores[best]

    def _nearby(
        self, query: Floats, width: int, among: Selection | None, approach: Approach
    ) -> Proposal | None:
        """Filters the query's own neighbours. If too few of them pass, the filter's records lie
        elsewhere, where this would miss most of them: then a scan has to answer."""
        effort, total = self._effort, len(self.vectors)
        asked = width if among is None else int(1.25 * width * total / among.count)
        more = max(asked / 15, 1) ** 0.5
        probes = int((effort.near_lists if approach == "near" else effort.far_lists) * more)
        lists_cost = LISTS_OVERHEAD + total * probes / self._list_count + 60 * asked
        scan_cost = among.count if among and self._can_pack(among) else LISTS_OVERHEAD + total
        steps = max((least := effort.graph_steps or 0) + asked - 15, int(least * more))
        graph_cost = steps * ROWS_PER_GRAPH_STEP if self._graph and approach == "near" else np.inf
        if graph_cost < min(lists_cost, scan_cost):
            rows, guesses = _search(self._graph, query, asked, graph_parameters(steps))
        elif lists_cost < scan_cost:
            rows, guesses = _search(self._lists, query, COARSE * asked, _list_parameters(probes))
            width *= COARSE
        else:
            return None
        if rows[-1] < 0:
            return None
        if among is not None:
            passing = among.mask[rows].nonzero()[0][:width]
            rows, guesses = rows[passing], guesses[passing]
        return (rows, guesses) if len(rows) == width else None

    def _scan(self, query: Floats, width: int, among: Selection | None) -> Proposal:
        if among is not None:
            among.scans += 1
            if among.scans == 2 and self._can_pack(among):  # what came twice will come again
                packed = faiss.index_factory(len(query), "SQ8", faiss.METRIC_INNER_PRODUCT)
                packed.train(vectors := self.vectors.take(among.rows, axis=0))
                packed.add(vectors)
                among.packed = packed
            if among.packed is not None:
                rows, guesses = _search(among.packed, query, width)
                return among.rows[rows], guesses
        every_list = faiss.SearchParametersIVF(
            nprobe=self._list_count, sel=among and among.selector
        )
        rows, guesses = _search(self._lists, query, COARSE * width, every_list)
        return rows[rows >= 0], guesses[rows >= 0]

    def _can_pack(self, among: Selection) -> bool:
        return among.count * len(self.vectors.T) <= MOST_PACKED_BYTES


def _best_beyond(scores: Floats, guesses: Floats) -> float:
    """The score that a row which was not proposed might have: that of the last few that were, and
    as much again as their codes have erred."""
    errors, last = (scores - guesses).tolist(), scores[-1 - len(scores) // 8 :].tolist()
    return float(sum(last) / len(last) + (max(errors) - min(errors)) / 2 + 1e-6)


def use_one_thread() -> None:
    """For the calling thread: one query is too little work to share out."""
    faiss.omp_set_num_threads(1)


def _search(index: Any, query: Floats, k: int, parameters: Any = None) -> Proposal:
    scores, rows, pointer = np.empty(k, np.float32), np.empty(k, np.int64), faiss.swig_ptr
    index.search_c(1, pointer(query), k, pointer(scores), pointer(rows), parameters)
    return rows, scores


@lru_cache(1024)
def graph_parameters(steps: int) -> Any:
    return faiss.SearchParametersHNSW(efSearch=steps)


@lru_cache(1024)
def _list_parameters(probes: int) -> Any:
    return faiss.SearchParametersIVF(nprobe=probes)
