"""Nearest-neighbour search over fixed vectors: brute force for few, FAISS for many.

FAISS finds candidates from quantised vectors by the cheapest of HNSW, IVF and a full scan. The
candidates are then rescored with the full-precision vectors.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from feat2vec.model.arrays.types import Floats, Ints, Mask

MAX_EXACT_ROWS = 10_000
"""Up to this many vectors, no FAISS index is built and search is brute force."""
MAX_EXACT_SELECTION = 600
"""A filter that passes at most this many rows is searched by brute force."""
HNSW_COST_PER_EF = 150
"""Cost of one unit of HNSW's efSearch, in rows scanned."""
IVF_FIXED_COST = 6000
"""Fixed cost of an IVF search, in rows scanned."""
IVF_OVERSAMPLING = 3
"""IVF fetches this many times the candidates, as its 4-bit codes are coarser than HNSW's 8."""
MAX_SUBINDEX_BYTES = 8 << 20
"""Size limit of the 8-bit index that is cached for the rows of one recurring filter."""

SearchMode = Literal["in_distribution", "out_of_distribution", "exact"]
"""`in_distribution` queries resemble the indexed vectors (a whole record of the same table).
`out_of_distribution` ones (a partial record, a user) need a higher nprobe and cannot use HNSW."""
Candidates = tuple[Ints, Floats]
"""Rows, best first, and their approximate scores from the quantised vectors."""
Visible = Callable[[Ints], Mask]
"""Maps rows to a mask of those that may be returned (not deleted, not excluded)."""

_thread = threading.local()

_STORED_KEYS = ("graph_steps", "near_lists", "far_lists", "remote_score", "remote_lists")
"""The JSON keys of `SearchParams` in index files. Saved models hold them, so they cannot change."""


class SearchParams(NamedTuple):
    """The efSearch and nprobe that reach the target recall@10, tuned when the index is built.
    `ef_search` is None if there is no HNSW index."""

    ef_search: int | None
    nprobe_in_distribution: int
    nprobe_out_of_distribution: int
    remote_score: float = 0
    """A query whose best match scores less, such as a difference of two records, is remote. Its
    neighbours are spread over many lists."""
    nprobe_remote: int = 0

    @classmethod
    def load(cls, path: Path) -> "SearchParams":
        stored = orjson.loads(path.read_bytes())
        return cls(*(stored[key] for key in _STORED_KEYS if key in stored))

    def save(self, path: Path) -> None:
        path.write_bytes(orjson.dumps(dict(zip(_STORED_KEYS, self))))


class Selection:
    """The rows that pass a filter, with cached structures for searching only those."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self.scans: Counter[Index] = Counter()
        self.subindexes: dict[Index, Any] = {}

    @cached_property
    def rows(self) -> Ints:
        return np.flatnonzero(self.mask)

    @cached_property
    def selector(self) -> Any:
        return _faiss().IDSelectorBitmap(np.packbits(self.mask, bitorder="little"))


class Index:
    """Searches `vectors`, through the FAISS files beside `path` if there are any. With a
    `rotation`, IVF holds the vectors multiplied by it."""

    def __init__(
        self, vectors: Floats, path: Path | None = None, rotation: Floats | None = None
    ) -> None:
        self.vectors, self._rotation = vectors, rotation
        self._ivf: Any = None
        self._hnsw: Any = None
        if path is not None and path.with_suffix(".lists").exists() and _may_load_faiss():
            faiss = _faiss()
            self._params = SearchParams.load(path.with_suffix(".json"))
            self._ivf = faiss.read_index(str(path.with_suffix(".lists")))
            self._nlist = self._ivf.nlist
            if self._params.ef_search is not None:
                self._hnsw = faiss.read_index(
                    str(path.with_suffix(".graph")), faiss.IO_FLAG_MMAP_IFC
                )

    @property
    def is_approximate(self) -> bool:
        return self._ivf is not None

    def top(
        self,
        query: Floats,
        k: int,
        selection: Selection | None = None,
        visible: Visible | None = None,
        expected_hidden: int = 0,
        mode: SearchMode = "out_of_distribution",
    ) -> tuple[Ints, Floats]:
        """The best k rows and their scores, best first and ties by row. `expected_hidden` estimates
        how many top rows `visible` will reject, so that enough are fetched at once."""
        count = len(self.vectors) if selection is None else selection.count
        candidates = k + k // 4 + 3 + expected_hidden
        while (
            self._ivf is not None
            and mode != "exact"
            and count > max(MAX_EXACT_SELECTION, 8 * candidates)
        ):
            found = self._search_then_filter(query, candidates, selection, mode)
            rows, approximate = found or self._scan(query, candidates, selection)
            scores = np.vecdot(self.vectors.take(rows, axis=0), query)
            bound = _unseen_score_bound(scores, approximate) if len(rows) > k else np.inf
            if visible is not None:
                rows, scores = rows[shown := visible(rows)], scores[shown]
            best = np.lexsort((rows, -scores))[:k]
            if len(best) == k and scores[best[-1]] > bound:
                return rows[best], scores[best]
            candidates *= 4
        rows, scores = self.exact_candidates(query, k, selection, visible, expected_hidden)
        order = np.argsort(-scores, kind="stable")[:k]
        return rows[order], scores[order]

    def exact_candidates(
        self,
        query: Floats,
        k: int,
        selection: Selection | None,
        visible: Visible | None,
        expected_hidden: int = 0,
        bonus: Floats | None = None,
    ) -> tuple[Ints, Floats]:
        """By brute force, at least the best k rows and all that tie with the k-th, in the order of
        rows. `bonus` is added to each row's score."""
        chosen = slice(None) if selection is None else selection.rows
        if selection is not None and selection.count * 4 < len(self.vectors):
            scores = np.vecdot(self.vectors.take(selection.rows, axis=0), query)
        else:
            scores = np.vecdot(self.vectors, query)[chosen]
        if bonus is not None:
            scores += bonus[chosen]
        count = k + expected_hidden
        while True:
            best = best_with_ties(scores, count)
            rows = best if selection is None else selection.rows[best]
            if visible is not None:
                rows, best = rows[shown := visible(rows)], best[shown]
            if len(rows) >= k or count >= len(scores):
                return rows, scores[best]
            count *= 8

    def _search_then_filter(
        self, query: Floats, candidates: int, selection: Selection | None, mode: SearchMode
    ) -> Candidates | None:
        """Searches HNSW or IVF, then applies the filter. Returns None if a scan is cheaper, or if
        too few candidates pass: the filter's rows then lie far from the query, and recall would be
        low."""
        params, total = self._params, len(self.vectors)
        fetched = (
            candidates if selection is None else int(1.25 * candidates * total / selection.count)
        )
        # The parameters were tuned for about 15 candidates; more need a wider search.
        growth = max(fetched / 15, 1) ** 0.5
        is_typical = mode == "in_distribution"
        nprobe = params.nprobe_in_distribution if is_typical else params.nprobe_out_of_distribution
        nprobe = int(nprobe * growth)
        ivf_cost = IVF_FIXED_COST + total * nprobe / self._nlist + 60 * fetched
        scan_cost = (
            selection.count
            if selection and self._fits_subindex(selection)
            else IVF_FIXED_COST + total
        )
        ef_search = max((tuned := params.ef_search or 0) + fetched - 15, int(tuned * growth))
        hnsw_cost = ef_search * HNSW_COST_PER_EF if self._hnsw and is_typical else np.inf
        if hnsw_cost < min(ivf_cost, scan_cost):
            rows, approximate = _search(self._hnsw, query, fetched, hnsw_parameters(ef_search))
        elif ivf_cost < scan_cost:
            rows, approximate = self._search_ivf(query, fetched, _ivf_parameters(nprobe))
            if params.nprobe_remote and approximate[0] < params.remote_score:
                wider = _ivf_parameters(int(params.nprobe_remote * growth))
                rows, approximate = self._search_ivf(query, fetched, wider)
            candidates *= IVF_OVERSAMPLING
        else:
            return None
        if rows[-1] < 0:
            return None
        if selection is not None:
            passing = selection.mask[rows].nonzero()[0][:candidates]
            rows, approximate = rows[passing], approximate[passing]
        return (rows, approximate) if len(rows) == candidates else None

    def _scan(self, query: Floats, candidates: int, selection: Selection | None) -> Candidates:
        """Scores the quantised vector of every selected row."""
        faiss = _faiss()
        if selection is not None:
            selection.scans[self] += 1
            # A filter that is used twice is likely to recur, so give its rows their own index.
            if selection.scans[self] == 2 and self._fits_subindex(selection):
                vectors = _padded(self.vectors.take(selection.rows, axis=0))
                subindex = faiss.index_factory(vectors.shape[1], "SQ8", faiss.METRIC_INNER_PRODUCT)
                subindex.train(vectors)
                subindex.add(vectors)
                selection.subindexes[self] = subindex
            if self in selection.subindexes:
                rows, approximate = _search(selection.subindexes[self], _padded(query), candidates)
                return selection.rows[rows], approximate
        all_lists = faiss.SearchParametersIVF(
            nprobe=self._nlist, sel=selection and selection.selector
        )
        rows, approximate = self._search_ivf(query, candidates, all_lists)
        return rows[rows >= 0], approximate[rows >= 0]

    def _search_ivf(self, query: Floats, candidates: int, parameters: Any) -> Candidates:
        rotated = query if self._rotation is None else query @ self._rotation
        return _search(self._ivf, rotated, IVF_OVERSAMPLING * candidates, parameters)

    def _fits_subindex(self, selection: Selection) -> bool:
        return selection.count * len(self.vectors.T) <= MAX_SUBINDEX_BYTES


def random_rotation(dim: int) -> Floats:
    """Spreads a column with a long tail, such as popularity, over all columns. Alone, its 16 levels
    in IVF would clip the few highest values, which belong to the likeliest results."""
    normal = np.random.default_rng(0).standard_normal((dim, dim))
    return np.ascontiguousarray(np.linalg.qr(normal)[0], np.float32)


def best_with_ties(scores: Floats, k: int) -> Ints:
    """The positions of the k highest scores, and of all that tie with the k-th."""
    if len(scores) <= k:
        return np.arange(len(scores))
    return np.asarray((scores >= np.partition(scores, -k)[-k]).nonzero()[0])


def _padded(vectors: Floats) -> Floats:
    """FAISS scans 8-bit codes many times faster if their length is a multiple of 8."""
    if not (missing := -vectors.shape[-1] % 8):
        return vectors
    return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], missing), np.float32)], axis=-1)


def _unseen_score_bound(scores: Floats, approximate: Floats) -> float:
    """Estimates the best true score of any row outside the candidates: the mean score of the last
    candidates plus the quantisation error seen. A k-th result below it means: search wider."""
    errors, last = (scores - approximate).tolist(), scores[-1 - len(scores) // 8 :].tolist()
    return float(sum(last) / len(last) + (max(errors) - min(errors)) / 2 + 1e-6)


def use_one_thread() -> None:
    """Turns off FAISS's OpenMP in the calling thread: one query is too small to parallelise."""
    _thread.is_serial = True


def _may_load_faiss() -> bool:
    """On macOS, FAISS and torch each bring an OpenMP library, and the two crash in one process."""
    return sys.platform != "darwin" or "torch" not in sys.modules


def _faiss() -> Any:
    """Imported on first use, so that a process which only trains never loads it."""
    import faiss

    if getattr(_thread, "is_serial", False):
        faiss.omp_set_num_threads(1)
    return faiss


def _search(index: Any, query: Floats, k: int, parameters: Any = None) -> Candidates:
    scores, rows, pointer = np.empty(k, np.float32), np.empty(k, np.int64), _faiss().swig_ptr
    index.search_c(1, pointer(query), k, pointer(scores), pointer(rows), parameters)
    return rows, scores


@lru_cache(1024)
def hnsw_parameters(ef_search: int) -> Any:
    return _faiss().SearchParametersHNSW(efSearch=ef_search)


@lru_cache(1024)
def _ivf_parameters(nprobe: int) -> Any:
    return _faiss().SearchParametersIVF(nprobe=nprobe)
