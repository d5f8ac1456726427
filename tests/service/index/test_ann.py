import numpy as np
import pytest

import feat2vec
from feat2vec.model.arrays.files import save_arrays
from feat2vec.model.inference.pooling import unit
from feat2vec.service.index import ann, ann_build
from tests import data
from tests.programs import Site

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
def built(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "0.safetensors"
    save_arrays(path, {"vectors": VECTORS, "probes": FAR[100:]})
    ann_build.build(path, with_hnsw=request.param == "graph")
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


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One of its users has had too many items to test each search's candidates against."""
    heavy = [{"user": "heavy", "item": f"i{number}"} for number in range(0, 12_000, 3)]
    site = Site(tmp_path_factory.mktemp("large"))
    site.fill(data.items(12_000), data.likes(300, 12_000) + heavy, model="epochs = 1").train()
    assert len(list(site.home.indexes.glob("*/*/*.graph"))) == 1
    assert len(list(site.home.indexes.glob("*/*/recommending-*.lists"))) == 1
    with feat2vec.Client(site.serve().url) as client:
        yield client
    site.close()


def recall(ask, queries):
    found, truth = ask(queries), ask([query | {"exact": True} for query in queries])
    return np.mean([hit in best for hits, best in zip(found, truth) for hit in hits])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter": {"in_stock": True}},
        {"boost": [{"field": "price", "add": 0.1}]},
        {"boost": [{"field": "added", "add": -1}], "filter": {"in_stock": True}},
        {"boost": [{"filter": {"brand": "brand1x1"}, "add": 0.5}]},
        {
            "boost": [
                {"field": "$popularity", "add": 0.2},
                {"filter": {"in_stock": True}, "add": -0.1},
            ]
        },
    ],
)
def test_a_large_table_is_indexed_and_searched_through_the_product(large, options):
    records = [{"table": "items", "record": data.item(n)} | options for n in range(20_000, 20_050)]
    assert recall(large.similar_batch, records) >= 0.98
    assert recall(large.recommend_batch, [{"user": f"u{n}"} | options for n in range(50)]) >= 0.98


def test_a_long_history_is_excluded_up_to_its_last_click(large):
    for _ in range(3):
        results = large.recommend(user="heavy", k=100)
        assert len(results) == 100 and all(int(result["id"][1:]) % 3 for result in results)
        clicked = results[0]["id"]
        large.upsert("likes", [{"user": "heavy", "item": clicked}])
        assert not large.recommend(user="heavy", filter={"id": clicked})
        assert large.recommend(user="heavy", filter={"id": clicked}, only_seen=True)
    assert recall(large.recommend_batch, [{"user": "heavy"}] * 3) >= 0.9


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
