"""Nearest neighbours among fixed vectors: exact when they are few, through FAISS when many.

FAISS proposes candidates from 8-bit codes, by its HNSW graph or by a scan, whichever is cheaper.
Their scores always come from the full vectors.
"""

import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import faiss
import numpy as np
import orjson

from feat2vec.model.bags import Floats, Ints, Mask
from feat2vec.model.folders import map_arrays

EXACT_ROWS = 10_000
"""Up to this many vectors, nothing is built."""
EXACT_SELECTION = 600
RECALL = 0.985
ROWS_PER_GRAPH_STEP = 150
"""A scan reads this many codes in the time that the graph takes for one unit of effort."""
MOST_PACKED_BYTES = 16 << 20


Approach = Literal["near", "far", "exact"]


class Effort(NamedTuple):
    """The graph's `efSearch` for ten neighbours, measured when it is built."""

    near: int
    """For a whole record of the same table."""
    far: int
    """For queries unlike any stored vector, such as a partial record or a user."""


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


class Index:
    def __init__(self, vectors: Floats, path: Path | None = None) -> None:
        self.vectors = vectors
        self._graph = self._codes = None
        if path is not None and path.with_suffix(".faiss").exists():
            self._codes = faiss.read_index(str(path.with_suffix(".faiss")), faiss.IO_FLAG_MMAP_IFC)
            if isinstance(self._codes, faiss.IndexHNSW):
                self._graph, self._codes = self._codes, faiss.downcast_index(self._codes.storage)
                self.effort = Effort(**orjson.loads(path.with_suffix(".json").read_bytes()))
            steps = faiss.vector_to_array(self._codes.sq.trained)[self._codes.d :] / 255
            self._blur = 2 * float(np.sqrt(np.mean(steps**2) / 12))  # twice a code's usual error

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
            self._codes is not None
            and approach != "exact"
            and count > max(EXACT_SELECTION, 8 * width)
        ):
            rows = self._walk(query, width, among, count, approach)
            if rows is None:
                rows = self._scan(query, width, among)
            if visible is not None:
                rows = visible(rows)
            if len(rows) > k:
                scores = np.vecdot(self.vectors.take(rows, axis=0), query)
                order = np.lexsort((rows, -scores))
                # If the codes cannot tell the k-th from the last, a better one may lie beyond.
                if scores[order[k - 1]] - scores[order[-1]] > self._blur:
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

    def _walk(
        self, query: Floats, width: int, among: Selection | None, count: int, approach: Approach
    ) -> Ints | None:
        """Filters the graph's own neighbours. If too few of them pass, the filter's records lie
        elsewhere, where a walk would miss most of them: then a scan has to answer."""
        if self._graph is None:
            return None
        asked = width if among is None else int(1.25 * width * len(self.vectors) / count)
        effort = self.effort.near if approach == "near" else self.effort.far
        steps = max(effort + asked - 15, int(effort * (asked / 15) ** 0.5))
        if steps * ROWS_PER_GRAPH_STEP > count:
            return None
        rows = _search(self._graph, query, asked, _graph_parameters(steps))
        if rows[-1] < 0:
            return None
        if among is not None:
            rows = rows[among.mask[rows]][:width]
        return rows if len(rows) == width else None

    def _scan(self, query: Floats, width: int, among: Selection | None) -> Ints:
        codes: Any = self._codes
        if among is None:
            return _search(codes, query, width)
        among.scans += 1
        if among.scans == 2 and among.count * codes.code_size <= MOST_PACKED_BYTES:
            among.packed = _subset(codes, among.rows)  # a filter that came twice will come again
        if among.packed is not None:
            return among.rows[_search(among.packed, query, width)]
        bits = np.packbits(among.mask, bitorder="little")
        selector = faiss.IDSelectorBitmap(bits)
        return _search(codes, query, width, faiss.SearchParameters(sel=selector))


def use_one_thread() -> None:
    """For the calling thread: one query is too little work to share out."""
    faiss.omp_set_num_threads(1)


def _search(index: Any, query: Floats, k: int, parameters: Any = None) -> Ints:
    scores, rows, pointer = np.empty(k, np.float32), np.empty(k, np.int64), faiss.swig_ptr
    index.search_c(1, pointer(query), k, pointer(scores), pointer(rows), parameters)
    return rows


@lru_cache(1024)
def _graph_parameters(effort: int) -> Any:
    return faiss.SearchParametersHNSW(efSearch=effort)


def _subset(codes: Any, rows: Ints) -> Any:
    subset = faiss.IndexScalarQuantizer(codes.d, codes.sq.qtype, codes.metric_type)
    subset.sq, subset.is_trained = codes.sq, True
    everything = faiss.rev_swig_ptr(codes.codes.data(), codes.codes.size())
    subset.add_sa_codes(everything.reshape(-1, codes.code_size).take(rows, axis=0))
    return subset


def build(path: Path, graph_from: int) -> None:
    """Writes the FAISS files beside a safetensors file of `vectors` and sample `probes`."""
    arrays = map_arrays(path)
    vectors = arrays["vectors"]
    has_graph = len(vectors) > graph_from
    index = faiss.index_factory(
        vectors.shape[1], "HNSW24,SQ8" if has_graph else "SQ8", faiss.METRIC_INNER_PRODUCT
    )
    index.train(vectors)
    if has_graph:
        index.hnsw.efConstruction = 160
    index.add(vectors)
    if has_graph:
        effort = _measure_effort(index, vectors, arrays["probes"])
        path.with_suffix(".json").write_bytes(orjson.dumps(effort._asdict()))
    faiss.write_index(index, str(path.with_suffix(".faiss")))


def _measure_effort(graph: Any, vectors: Floats, probes: Floats) -> Effort:
    def least_effort(queries: Floats, effort: int) -> int:
        queries = queries[queries.any(axis=1)]
        # Eleven, as a stored vector finds itself first, which says nothing about the graph.
        truth, _ = faiss.knn(queries, vectors, 11, faiss.METRIC_INNER_PRODUCT)
        while len(queries) and effort * ROWS_PER_GRAPH_STEP < len(vectors):
            _, rows = graph.search(queries, min(effort, 60), params=_graph_parameters(effort))
            scores = np.vecdot(vectors[rows], queries[:, None])
            found = ((scores >= truth[:, -1:] - 1e-6) & (rows >= 0)).sum(axis=1)
            if (np.minimum(found, 11).mean() - 1) / 10 >= RECALL:
                break
            effort = int(effort * 1.15)
        return effort

    near = least_effort(vectors[np.random.default_rng(0).choice(len(vectors), 1000)], 24)
    return Effort(near, least_effort(probes, near))


if __name__ == "__main__":
    for file, rows_for_graph in zip(sys.argv[1::2], sys.argv[2::2]):
        build(Path(file), int(rows_for_graph))
