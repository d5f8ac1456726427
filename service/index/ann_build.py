"""Writes the FAISS files beside a safetensors file of `vectors` and sample `probes`, and measures
how hard each has to be searched."""

import math
import sys
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import orjson

from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.files import map_arrays
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.service.index.ann import ROWS_PER_GRAPH_STEP, Effort, graph_parameters

GRAPH_RECALL, LISTS_RECALL = 0.985, 0.992
"""The lists' coarse codes lose a little more."""
STORED_PROBES = 600
NEIGHBOURS = 11
"""A stored vector finds itself first, which says nothing about the index."""


def build(path: Path, has_graph: bool) -> None:
    arrays, random = map_arrays(path), np.random.default_rng(0)
    vectors = arrays["vectors"]
    near, far = (
        queries[queries.any(axis=1)]
        for queries in (vectors[random.choice(len(vectors), STORED_PROBES)], arrays["probes"])
    )
    scores, truth = faiss.knn(
        np.vstack([near, far]), vectors, NEIGHBOURS, faiss.METRIC_INNER_PRODUCT
    )
    lists = _lists(vectors, random)
    faiss.write_index(lists, str(path.with_suffix(".lists")))
    steps = None
    if has_graph:
        graph = _graph(vectors)
        faiss.write_index(graph, str(path.with_suffix(".graph")))
        steps = _least_steps(graph, vectors, near, scores[: len(near), -1:])
    probes = _least_probes(lists, near, vectors[truth[: len(near)]])
    far_probes = max(_least_probes(lists, far, vectors[truth[len(near) :]]), probes)
    effort = Effort(steps, probes, far_probes)
    path.with_suffix(".json").write_bytes(orjson.dumps(effort._asdict()))


def _lists(vectors: Floats, random: np.random.Generator) -> Any:
    """Clusters, in which four bits say how each number differs from the centre's."""
    count, dim = math.isqrt(len(vectors)), vectors.shape[1]
    lists = faiss.index_factory(dim, f"IVF{count},PQ{dim}x4fsr", faiss.METRIC_INNER_PRODUCT)
    lists.cp.niter, lists.pq.cp.niter = 10, 10
    lists.train(vectors[np.sort(random.choice(len(vectors), 40 * count, replace=False))])
    for part in slices(len(vectors), 1 << 16):
        lists.add(vectors[part])
    return lists


def _graph(vectors: Floats) -> Any:
    graph = faiss.index_factory(vectors.shape[1], "HNSW24,SQ8", faiss.METRIC_INNER_PRODUCT)
    graph.hnsw.efConstruction = 160
    graph.train(vectors)
    graph.add(vectors)
    return graph


def _least_probes(lists: Any, queries: Floats, neighbours: Floats) -> int:
    """So many of a query's nearest lists hold nearly all of its true neighbours."""
    if not len(queries):
        return 1
    homes: Ints = lists.quantizer.assign(neighbours[:, 1:].reshape(-1, lists.d), 1)
    nearness = queries @ lists.quantizer.reconstruct_n().T
    of_home = np.take_along_axis(nearness, homes.reshape(len(queries), -1), axis=1)
    places = (nearness[:, None] >= of_home[..., None]).sum(axis=2)
    return int(np.quantile(places, LISTS_RECALL)) + 1


def _least_steps(graph: Any, vectors: Floats, queries: Floats, least_scores: Floats) -> int:
    steps = 24
    while len(queries) and steps * ROWS_PER_GRAPH_STEP < len(vectors):
        _, rows = graph.search(queries, min(steps, 60), params=graph_parameters(steps))
        scores = np.vecdot(vectors[rows], queries[:, None])
        found = ((scores >= least_scores - 1e-6) & (rows >= 0)).sum(axis=1)
        if (np.minimum(found, NEIGHBOURS).mean() - 1) / (NEIGHBOURS - 1) >= GRAPH_RECALL:
            break
        steps = int(steps * 1.15)
    return steps


if __name__ == "__main__":
    for file, wants_graph in zip(sys.argv[1::2], sys.argv[2::2]):
        build(Path(file), wants_graph == "True")
