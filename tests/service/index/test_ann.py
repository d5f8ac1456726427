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
ALL = ann.Visible(np.ones(COUNT, bool), np.arange(COUNT), np.zeros(0, np.int64))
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
def test_recall_holds_under_any_filter(built, name, queries):
    selection = None if MASKS[name] is None else ann.Selection(MASKS[name])
    allowed = np.arange(COUNT) if selection is None else selection.rows
    found, mode = [], "in_distribution" if queries is NEAR else "out_of_distribution"
    for query in queries:
        rows, scores = built.top(query, 10, selection, ALL, mode)
        assert len(rows) == 10 and np.isin(rows, allowed).all()
        found.append(scores >= np.sort(VECTORS[allowed] @ query)[-10] - 1e-6)
    assert np.mean(found) >= 0.98


@pytest.mark.parametrize("seed", range(20))
def test_a_scan_of_quantised_vectors_is_exact(seed, tmp_path):
    """An outlier makes the codes coarse, and near copies differ by less than one step."""
    draw = np.random.default_rng(seed)
    count, dim, k = 3000, int(draw.choice([2, 7, 130, 1500])), int(draw.choice([1, 10, 100]))
    vectors = draw.normal(size=(30, dim))[draw.integers(30, size=count)]
    vectors = (vectors + 0.01 * draw.normal(size=(count, dim))).astype(np.float32)
    vectors[0] *= draw.choice([1, 50])
    query = draw.normal(size=dim).astype(np.float32)
    bonus = (draw.choice([0, 0.1, 1e6]) * (draw.random(count) < 0.5)).astype(np.float32)
    selection = ann.Selection(draw.random(count) < 0.8)
    visible = ann.Visible(draw.random(count) < 0.9, np.arange(count), np.arange(0, count, 7))
    index = ann.Index(vectors, tmp_path / "0.safetensors")
    rows = np.setdiff1d(np.flatnonzero(selection.mask & visible.rankable), visible.excluded)
    scores = index.scores(rows, query)
    np.testing.assert_allclose(scores, vectors[rows] @ query, rtol=1e-4, atol=1e-3)
    expected = rows[np.argsort(-(scores + bonus[rows]), kind="stable")[:k]]
    assert index.scan(query, k, selection, visible, bonus)[0].tolist() == expected.tolist()


def test_ties_go_by_row_however_many_they_are(built):
    assert built.top(VECTORS[7], 5, None, ALL)[0].tolist() == [7, 1000, 1001, 1002, 1003]


def test_k_results_come_back_although_the_nearest_are_all_hidden(built):
    hidden = np.argsort(-VECTORS @ NEAR[0])[:500]
    rows, _ = built.top(NEAR[0], 10, None, ALL._replace(excluded=np.sort(hidden)))
    assert len(rows) == 10 and not np.isin(rows, hidden).any()


def test_faiss_stays_out_of_a_process_with_torch_on_macos(path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert ann.Index(VECTORS, path).is_approximate
    monkeypatch.setitem(sys.modules, "torch", ModuleType("torch"))
    monkeypatch.setitem(sys.modules, "faiss", None)  # makes importing it fail
    rows, _ = ann.Index(VECTORS, path).top(FAR[0], 10, None, ALL)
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
    found = [
        built.top(query, 10, None, ALL)[1] >= np.sort(vectors @ query)[-10] - 1e-6
        for query in vectors[1:400:5]
    ]
    assert np.mean(found) >= 0.98
