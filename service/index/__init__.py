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

from feat2vec.model.bags import Floats, Ints, Mask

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
Proposal = tuple[Ints, float]
"""Candidates, and by how much their codes may have misjudged a score."""


class Effort(NamedTuple):
    """What it takes to find ten neighbours, measured when the index is built."""

    graph_steps: int | None
    near_lists: int
    far_lists: int
    list_error: float


class _Bytes:
    """FAISS's codes of eight bits, in a graph or in a row."""

    def __init__(self, index: Any, codes: Any) -> None:
        steps = faiss.vector_to_array(codes.sq.trained)[codes.d :] / 255
        self.index, self.blur = index, 2 * float(np.sqrt(np.mean(steps**2) / 12))

    @classmethod
    def of(cls, vectors: Floats) -> "_Bytes":
        index = faiss.index_factory(vectors.shape[1], "SQ8", faiss.METRIC_INNER_PRODUCT)
        index.train(vectors)
        index.add(vectors)
        return cls(index, index)


class Selection:
    """The rows that pass a filter."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self.scans = 0
        self.packed: _Bytes | None = None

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
        self._graph: _Bytes | None = None
        if path is not None and path.with_suffix(".lists").exists():
            self._effort = Effort(**orjson.loads(path.with_suffix(".json").read_bytes()))
            self._lists = faiss.read_index(str(path.with_suffix(".lists")))
            self._list_count = self._lists.nlist
            if self._effort.graph_steps is not None:
                graph = faiss.read_index(str(path.with_suffix(".graph")), faiss.IO_FLAG_MMAP_IFC)
                self._graph = _Bytes(graph, faiss.downcast_index(graph.storage))

    def top(
        self,
        query: Floats,
        k: int,
        among: Selection | None = None,
        visible: Callable[[Ints], Ints] | None = None,
        hidden: int = 0,
        approach: Approach = "far",
    ) -> tuple[Ints, Floats]:
        """The best k rows, best first and ties by row. `visible` drops rows that may not be
        returned; `hidden` guesses how many of the best it will drop."""
        count = len(self.vectors) if among is None else among.count
        width = k + k // 4 + 3 + hidden
        while (
            self._lists is not None
            and approach != "exact"
            and count > max(EXACT_SELECTION, 8 * width)
        ):
            rows, blur = self._nearby(query, width, among, approach) or self._scan(
                query, width, among
            )
            if visible is not None:
                rows = visible(rows)
            if len(rows) > k:
                scores = np.vecdot(self.vectors.take(rows, axis=0), query)
                order = np.lexsort((rows, -scores))
                # If the codes cannot tell the k-th from the last few, a better one may lie beyond.
                last = scores[-1 - (len(rows) - k) // 4 :].tolist()
                if scores[order[k - 1]] - sum(last) / len(last) > blur:
                    return rows[order[:k]], scores[order[:k]]
            width *= 4
        rows, scores = self.contenders(query, k, among, visible)
        order = np.argsort(-scores, kind="stable")[:k]
        return rows[order], scores[order]

    def contenders(
        self, query: Floats, k: int, among: Selection | None, visible: Callable[[Ints], Ints] | None
    ) -> tuple[Ints, Floats]:
        """By brute force, every row that scores as well as the k-th."""
        rows = np.arange(len(self.vectors)) if among is None else among.rows
        if visible is not None:
            rows = visible(rows)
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
        if (
            self._graph
            and approach == "near"
            and steps * ROWS_PER_GRAPH_STEP < min(lists_cost, scan_cost)
        ):
            rows = _search(self._graph.index, query, asked, graph_parameters(steps))
            blur = self._graph.blur
        elif lists_cost < scan_cost:
            rows = _search(self._lists, query, COARSE * asked, _list_parameters(probes))
            width, blur = COARSE * width, 2 * effort.list_error
        else:
            return None
        if rows[-1] < 0:
            return None
        if among is not None:
            rows = rows[among.mask[rows]][:width]
        return (rows, blur) if len(rows) == width else None

    def _scan(self, query: Floats, width: int, among: Selection | None) -> Proposal:
        parameters = faiss.SearchParametersIVF(nprobe=self._list_count)
        if among is not None:
            among.scans += 1
            if among.scans == 2 and self._can_pack(among):  # what came twice will come again
                among.packed = _Bytes.of(self.vectors.take(among.rows, axis=0))
            if among.packed is not None:
                return among.rows[_search(among.packed.index, query, width)], among.packed.blur
            parameters.sel = among.selector
        rows = _search(self._lists, query, COARSE * width, parameters)
        return rows[rows >= 0], 2 * self._effort.list_error

    def _can_pack(self, among: Selection) -> bool:
        return among.count * len(self.vectors.T) <= MOST_PACKED_BYTES


def use_one_thread() -> None:
    """For the calling thread: one query is too little work to share out."""
    faiss.omp_set_num_threads(1)


def _search(index: Any, query: Floats, k: int, parameters: Any = None) -> Ints:
    scores, rows, pointer = np.empty(k, np.float32), np.empty(k, np.int64), faiss.swig_ptr
    index.search_c(1, pointer(query), k, pointer(scores), pointer(rows), parameters)
    return rows


@lru_cache(1024)
def graph_parameters(steps: int) -> Any:
    return faiss.SearchParametersHNSW(efSearch=steps)


@lru_cache(1024)
def _list_parameters(probes: int) -> Any:
    return faiss.SearchParametersIVF(nprobe=probes)
