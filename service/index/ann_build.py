"""Builds IVF and HNSW for a segment file with FAISS, and tunes their nprobe and efSearch.

The file holds `vectors`, sample queries under `probes`, and perhaps a `rotation`. The results are
written beside it: `.codes` (8-bit vectors), `.lists` (IVF), `.hnsw` and `.json` (the tuned
parameters).
"""

import math
import sys
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.files import map_arrays, save_arrays
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.inference.pooling import unit
from feat2vec.model.progress import report_loop, tracked
from feat2vec.model.threads import adjust_threads, using_free_cores
from feat2vec.service.index.ann import HNSW_COST_PER_EF, SearchParams
from feat2vec.service.index.quantised import Codes, Graph

HNSW_RECALL, IVF_RECALL = 0.992, 0.992
"""Target recall@10. New records are harder for HNSW than the indexed ones that tune it, and IVF's
4-bit codes lose some more after tuning."""
REMOTE_RECALL = 0.997
"""The codes lose most for remote queries, whose scores lie close together."""
SAMPLED_VECTORS = 600
"""How many indexed vectors serve as in-distribution queries for tuning."""
REMOTE_QUERIES = 200
"""How many differences of two neighbours, the hardest queries, tune the nprobe of remote ones."""
REMOTE_SHARE, DETECTED_SHARE = 0.05, 0.95
"""At least this share of the probes count as remote, and this share of the differences."""
NEIGHBOURS = 11
"""Ten, plus one because an indexed vector always finds itself."""


def build(path: Path, with_hnsw: bool) -> None:
    arrays, random = map_arrays(path), np.random.default_rng(0)
    vectors, probes = arrays["vectors"], arrays["probes"]
    codes = Codes.of(vectors)
    save_arrays(path.with_suffix(".codes"), codes._asdict())
    if "rotation" in arrays:
        assert not with_hnsw, "only searches of IVF rotate their query"
        vectors, probes = vectors @ arrays["rotation"], probes @ arrays["rotation"]
    # Queries from inside the distribution of the indexed vectors, and from outside it.
    inside, outside = (
        queries[queries.any(axis=1)]
        for queries in (vectors[random.choice(len(vectors), SAMPLED_VECTORS)], probes)
    )
    report_loop("preparing an index")
    adjust_threads()
    scores, truth = faiss.knn(
        np.vstack([inside, outside]), vectors, NEIGHBOURS, faiss.METRIC_INNER_PRODUCT
    )
    ivf = _build_ivf(vectors, random)
    faiss.write_index(ivf, str(path.with_suffix(".lists")))
    ef_search = None
    if with_hnsw:
        graph = _build_hnsw(vectors)
        save_arrays(path.with_suffix(".hnsw"), graph._asdict())
        ef_search = _tune_ef_search(graph, codes, vectors, inside, scores[: len(inside), -1])
    nprobe = _tune_nprobe(ivf, inside, vectors[truth[: len(inside)]])
    nprobe_outside = max(_tune_nprobe(ivf, outside, vectors[truth[len(inside) :]]), nprobe)
    params = SearchParams(ef_search, nprobe, nprobe_outside)
    if "rotation" not in arrays and len(outside):  # users' queries have no common scale
        remote = (inside - vectors[truth[: len(inside), -1]])[:REMOTE_QUERIES]
        remote = unit(remote[remote.any(axis=1)])
        best, nearest = faiss.knn(remote, vectors, NEIGHBOURS, faiss.METRIC_INNER_PRODUCT)
        if (wider := _tune_nprobe(ivf, remote, vectors[nearest], REMOTE_RECALL)) > nprobe_outside:
            of_probes = np.quantile(scores[len(inside) :, 0], REMOTE_SHARE)
            score = float(max(of_probes, np.quantile(best[:, 0], DETECTED_SHARE)))
            params = params._replace(remote_score=score, nprobe_remote=wider)
    params.save(path.with_suffix(".json"))


def _build_ivf(vectors: Floats, random: np.random.Generator) -> Any:
    """IVF with √n lists and 4-bit fast-scan product quantisation of the residuals."""
    nlist, dim = math.isqrt(len(vectors)), vectors.shape[1]
    ivf = faiss.index_factory(dim, f"IVF{nlist},PQ{dim}x4fsr", faiss.METRIC_INNER_PRODUCT)
    ivf.cp.niter, ivf.pq.cp.niter = 10, 10
    adjust_threads()
    ivf.train(vectors[np.sort(random.choice(len(vectors), 40 * nlist, replace=False))])
    _add(ivf, vectors, "IVF")
    return ivf


def _build_hnsw(vectors: Floats) -> Graph:
    index = faiss.index_factory(vectors.shape[1], "HNSW24", faiss.METRIC_INNER_PRODUCT)
    hnsw = index.hnsw
    hnsw.efConstruction = 160
    _add(index, vectors, "HNSW")
    level_starts = faiss.vector_to_array(hnsw.cum_nneighbor_per_level)[: hnsw.max_level + 2]
    return Graph(
        faiss.vector_to_array(hnsw.neighbors),
        faiss.vector_to_array(hnsw.offsets).astype(np.int64),
        level_starts.astype(np.int64),
        np.array([hnsw.entry_point]),
    )


def _add(index: Any, vectors: Floats, title: str) -> None:
    parts = (vectors[part] for part in slices(len(vectors), max(len(vectors) // 32, 8192)))
    for part in tracked(title, parts, len(vectors)):
        adjust_threads()
        index.add(part)


def _tune_nprobe(ivf: Any, queries: Floats, neighbours: Floats, recall: float = IVF_RECALL) -> int:
    """An nprobe whose lists hold this share of the true neighbours, with one list to spare."""
    if not len(queries):
        return 1
    true_lists: Ints = ivf.quantizer.assign(neighbours[:, 1:].reshape(-1, ivf.d), 1)
    centroid_scores = queries @ ivf.quantizer.reconstruct_n().T
    true_list_scores = np.take_along_axis(
        centroid_scores, true_lists.reshape(len(queries), -1), axis=1
    )
    ranks = (centroid_scores[:, None] >= true_list_scores[..., None]).sum(axis=2)
    return int(np.quantile(ranks, recall)) + 1


def _tune_ef_search(
    graph: Graph, codes: Codes, vectors: Floats, queries: Floats, kth_scores: Floats
) -> int:
    """Raises efSearch until it reaches `HNSW_RECALL`, or costs as much as a full scan."""
    ef_search = 32
    while len(queries) and ef_search * HNSW_COST_PER_EF < len(vectors):
        found = [
            np.sum(vectors[graph.search(codes, query, ef_search)[0][:60]] @ query >= kth - 1e-6)
            for query, kth in zip(queries, kth_scores)
        ]
        if (np.minimum(found, NEIGHBOURS).mean() - 1) / (NEIGHBOURS - 1) >= HNSW_RECALL:
            break
        ef_search = int(ef_search * 1.15)
    return ef_search


if __name__ == "__main__":
    with using_free_cores(faiss.omp_get_max_threads(), faiss.omp_set_num_threads):
        for file, with_hnsw in zip(sys.argv[1::2], sys.argv[2::2]):
            build(Path(file), with_hnsw == "True")
