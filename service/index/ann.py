"""Nearest-neighbour search over fixed vectors, by the cheapest of a scan, HNSW and IVF.

Each finds candidates among quantised vectors, which are then scored in full precision. A scan is
exact, as it keeps every row that quantisation could have misplaced.
"""

import sys
import threading
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from feat2vec.model.arrays.files import map_arrays
from feat2vec.model.arrays.types import Floats, Ints, Mask

MAX_EXACT_ROWS = 10_000
"""Up to this many vectors, neither HNSW nor IVF is built."""
MIN_QUANTISED_SCAN = 200
"""Fewer rows than this, and eight for each result, are scored in full precision at once."""
HNSW_COST_PER_EF = 60
"""Cost of one unit of HNSW's efSearch, in rows scanned."""
IVF_FIXED_COST, IVF_COST_PER_ROW, IVF_COST_PER_CANDIDATE = 2000, 0.4, 20
"""Costs of an IVF search, in rows scanned."""
MIN_IVF_GAIN = 1.5
"""IVF must be this many times cheaper than a scan, which is exact."""
IVF_OVERSAMPLING = 3
"""IVF fetches this many times the candidates, as its 4-bit codes are coarser than HNSW's 8."""

SearchMode = Literal["in_distribution", "out_of_distribution", "exact"]
"""`in_distribution` queries resemble the indexed vectors (a whole record of the same table).
`out_of_distribution` ones (a partial record, a user) need a higher nprobe and cannot use HNSW."""
Ranked = tuple[Ints, Floats]
"""Rows, best first, and their scores."""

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
    """The rows that pass a filter."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))

    @cached_property
    def rows(self) -> Ints:
        return self.mask.nonzero()[0]


class Visible(NamedTuple):
    """Which rows a search may return: the `rankable` ones whose id's hash is not `excluded`."""

    rankable: Mask
    id_hashes: Ints
    excluded: Ints
    """Sorted."""


class Index:
    """Searches `vectors`, through the files beside `path` if there are any. With a `rotation`, IVF
    holds the vectors multiplied by it."""

    def __init__(
        self, vectors: Floats, path: Path | None = None, rotation: Floats | None = None
    ) -> None:
        from feat2vec.service.index import quantised, scoring

        self.vectors, self._rotation, self._scoring = vectors, rotation, scoring
        self._codes: quantised.Codes | None = None
        self._graph: quantised.Graph | None = None
        self._ivf: Any = None
        if path is None or len(vectors) < MIN_QUANTISED_SCAN:
            return
        if path.with_suffix(".codes").exists():
            self._codes = quantised.Codes(**map_arrays(path.with_suffix(".codes")))
        else:
            self._codes = quantised.Codes.of(vectors)
        if path.with_suffix(".lists").exists() and _may_load_faiss():
            self._params = SearchParams.load(path.with_suffix(".json"))
            self._ivf = _faiss().read_index(str(path.with_suffix(".lists")))
            self._list_cost = IVF_COST_PER_ROW * len(vectors) / self._ivf.nlist
            if path.with_suffix(".hnsw").exists():
                self._graph = quantised.Graph(**map_arrays(path.with_suffix(".hnsw")))

    @property
    def is_approximate(self) -> bool:
        return self._ivf is not None

    @cached_property
    def _all_rows(self) -> Ints:
        return np.arange(len(self.vectors))

    def scores(self, rows: Ints, query: Floats) -> Floats:
        return self._scoring.inner_products(self.vectors, rows, query)

    def best(self, rows: Ints, scores: Floats, k: int, visible: Visible) -> Ranked:
        """The best k of these rows, with ties by row."""
        return self._scoring.best(rows, scores, k, *visible)

    def top(
        self,
        query: Floats,
        k: int,
        selection: Selection | None,
        visible: Visible,
        mode: SearchMode = "out_of_distribution",
    ) -> Ranked:
        """About the best k rows, with ties by row."""
        candidates = k + k // 4 + 3 + len(visible.excluded)
        while self._ivf is not None and mode != "exact":
            if (found := self._search_then_filter(query, candidates, selection, mode)) is None:
                break
            rows, approximate = found
            rows, scores, is_enough = self._scoring.rescored(
                self.vectors, rows, approximate, query, k, *visible
            )
            if is_enough:
                return rows, scores
            candidates *= 4
        return self.scan(query, k, selection, visible)

    def scan(
        self,
        query: Floats,
        k: int,
        selection: Selection | None,
        visible: Visible,
        bonus: Floats | None = None,
    ) -> Ranked:
        """Exactly the best k rows, with ties by row. `bonus` is added to each row's score."""
        rows = self._all_rows if selection is None else selection.rows
        if self._codes and len(rows) > MIN_QUANTISED_SCAN + 8 * k:
            approximate, error = self._codes.scan(rows, query)
            if bonus is not None:
                approximate += bonus[rows]
            if len(leading := self.best(rows, approximate, k, visible)[1]) == k:
                kth = float(leading[-1])
                rows = rows[approximate >= kth - 2 * error - 1e-5 * (1 + abs(kth))]
        scores = self.scores(rows, query)
        return self.best(rows, scores if bonus is None else scores + bonus[rows], k, visible)

    def _search_then_filter(
        self, query: Floats, candidates: int, selection: Selection | None, mode: SearchMode
    ) -> Ranked | None:
        """Candidates with approximate scores, or None if a scan is cheaper. If too few pass the
        filter, its rows lie far from the query, and only a wider search has enough recall."""
        total = len(self.vectors)
        scan_cost = total if selection is None else selection.count
        if scan_cost <= 8 * candidates:
            return None
        fetched = candidates if selection is None else int(1.25 * candidates * total / scan_cost)
        while found := self._search(query, fetched, mode, scan_cost):
            rows, approximate, oversampling = found
            count = candidates * oversampling
            kept = slice(count) if selection is None else selection.mask[rows].nonzero()[0][:count]
            if len(passing := rows[kept]) == count:
                return passing, approximate[kept]
            fetched, scan_cost = 4 * fetched, scan_cost // 2
        return None

    def _search(
        self, query: Floats, count: int, mode: SearchMode, max_cost: int
    ) -> tuple[Ints, Floats, int] | None:
        """By HNSW or IVF, whichever is cheaper: at least `count` rows, their approximate scores,
        and how many of them to rescore in place of each candidate."""
        params, is_typical = self._params, mode == "in_distribution"
        # The parameters were tuned for about 15 candidates; more need a wider search.
        growth = (count / 15) ** 0.5 if count > 15 else 1
        nprobe = params.nprobe_in_distribution if is_typical else params.nprobe_out_of_distribution
        nprobe = int(nprobe * growth)
        fixed_cost = IVF_FIXED_COST + IVF_COST_PER_CANDIDATE * count
        ivf_cost = fixed_cost + nprobe * self._list_cost
        if is_typical and self._graph and self._codes and (tuned := params.ef_search):
            ef_search = max(tuned + count - 15, int(tuned * growth))
            if ef_search * HNSW_COST_PER_EF < min(ivf_cost, max_cost):
                return *self._graph.search(self._codes, query, ef_search), 1
        if ivf_cost * MIN_IVF_GAIN > max_cost:
            return None
        rows, approximate = self._search_ivf(query, count, nprobe)
        if params.nprobe_remote and approximate[0] < params.remote_score:
            nprobe = int(params.nprobe_remote * growth)
            if (fixed_cost + nprobe * self._list_cost) * MIN_IVF_GAIN > max_cost:
                return None
            rows, approximate = self._search_ivf(query, count, nprobe)
        return None if rows[-1] < 0 else (rows, approximate, IVF_OVERSAMPLING)

    def _search_ivf(self, query: Floats, candidates: int, nprobe: int) -> Ranked:
        rotated = query if self._rotation is None else query @ self._rotation
        k, pointer = IVF_OVERSAMPLING * candidates, _faiss().swig_ptr
        scores, rows = np.empty(k, np.float32), np.empty(k, np.int64)
        parameters = _ivf_parameters(nprobe)
        self._ivf.search_c(1, pointer(rotated), k, pointer(scores), pointer(rows), parameters)
        return rows, scores


def random_rotation(dim: int) -> Floats:
    """Spreads a column with a long tail, such as popularity, over all columns. Alone, its 16 levels
    in IVF would clip the few highest values, which belong to the likeliest results."""
    normal = np.random.default_rng(0).standard_normal((dim, dim))
    return np.ascontiguousarray(np.linalg.qr(normal)[0], np.float32)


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


@lru_cache(1024)
def _ivf_parameters(nprobe: int) -> Any:
    return _faiss().SearchParametersIVF(nprobe=nprobe)
