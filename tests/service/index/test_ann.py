import sys
from types import ModuleType

import numpy as np
import pytest

from feat2vec.model.arrays.files import save_arrays
from feat2vec.model.inference.pooling import unit
from feat2vec.service.index import ann, ann_build

COUNT, DIM = 40_000, 24
RANDOM = np.random.default_rng(0)
CLUSTERS = RANDOM.integers(40, size=COUNT)
CENTRES = RANDOM.normal(size=(40, DIM))
VECTORS = unit(CENTRES[CLUSTERS] + 0.5 * RANDOM.normal(size=(COUNT, DIM))).astype(np.float32)
VECTORS[1000:1100] = VECTORS[7]
NEAR = unit(VECTORS[:100] + 0.05 * RANDOM.normal(size=(100, DIM))).astype(np.float32)
FAR = unit(RANDOM.normal(size=(400, DIM))).astype(np.float32)
MASKS = {"none": None}
for share in (0.5, 0.1, 0.025):
    MASKS |= {
        f"random {share}": RANDOM.random(COUNT) < share,
        f"clustered {share}": 40 * share > CLUSTERS,
    }


@pytest.fixture(scope="module", params=["graph", "lists"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "0.safetensors"
    save_arrays(path, {"vectors": VECTORS, "probes": FAR[100:]})
    ann_build.build(path, with_hnsw=request.param == "graph")
    return path


@pytest.fixture(scope="module")
def built(path):
    ann.use_one_thread()
    return ann.Index(VECTORS, path)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("queries", [NEAR, FAR[:100]], ids=["near", "far"])
@pytest.mark.parametrize("subindex_bytes", [0, ann.MAX_SUBINDEX_BYTES])
def test_recall_holds_under_any_filter(built, name, queries, subindex_bytes, monkeypatch):
    monkeypatch.setattr(ann, "MAX_SUBINDEX_BYTES", subindex_bytes)
    selection = None if MASKS[name] is None else ann.Selection(MASKS[name])
    allowed = np.arange(COUNT) if selection is None else selection.rows
    found, mode = [], "in_distribution" if queries is NEAR else "out_of_distribution"
    for query in queries:
        rows, scores = built.top(query, 10, selection, mode=mode)
        assert len(rows) == 10 and np.isin(rows, allowed).all()
        found.append(scores >= np.sort(VECTORS[allowed] @ query)[-10] - 1e-6)
    assert np.mean(found) >= 0.98


def test_ties_go_by_row_however_many_they_are(built):
    assert built.top(VECTORS[7], 5)[0].tolist() == [7, 1000, 1001, 1002, 1003]


def test_k_results_come_back_although_the_nearest_are_all_hidden(built):
    hidden = np.argsort(-VECTORS @ NEAR[0])[:500]
    rows, _ = built.top(NEAR[0], 10, visible=lambda rows: ~np.isin(rows, hidden))
    assert len(rows) == 10 and not np.isin(rows, hidden).any()


def test_faiss_stays_out_of_a_process_with_torch_on_macos(path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert ann.Index(VECTORS, path).is_approximate
    monkeypatch.setitem(sys.modules, "torch", ModuleType("torch"))
    monkeypatch.setitem(sys.modules, "faiss", None)  # makes importing it fail
    rows, _ = ann.Index(VECTORS, path).top(FAR[0], 10)
    assert rows.tolist() == np.argsort(-VECTORS @ FAR[0])[:10].tolist()


@pytest.mark.parametrize(("dim", "distinct"), [(2, 12_000), (7, 3), (300, 12_000)])
def test_any_length_and_any_repeats_can_be_indexed(tmp_path, dim, distinct):
    draw = np.random.default_rng(0)
    vectors = unit(draw.normal(size=(distinct, dim))).astype(np.float32)[
        np.arange(12_000) % distinct
    ]
    vectors[::5] = 0
    save_arrays(tmp_path / "0.safetensors", {"vectors": vectors, "probes": vectors[:0]})
    ann_build.build(tmp_path / "0.safetensors", with_hnsw=False)
    built = ann.Index(vectors, tmp_path / "0.safetensors")
    found = [built.top(q, 10)[1] >= np.sort(vectors @ q)[-10] - 1e-6 for q in vectors[1:400:5]]
    assert np.mean(found) >= 0.98
