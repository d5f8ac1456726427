"""What search, filters and writes promise, on a server with each kind of index.

Every answer must hold the right number of allowed records, with their true scores and in order.
Only whether they are the very best may depend on the index.
"""

import random
import shutil
from itertools import count, pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings

import feat2vec
from feat2vec.service.index import ann, build, versions
from tests import data
from tests.programs import Site
from tests.service.index.reference import FILTERS, Reference

COUNT, SELLER = 12_000, 1_768_907_725_507_217_401
MIN_RECALL = {"exact": 1, "ivf": 0.98, "hnsw": 0.98}
FAISS_FILES = {"exact": set(), "ivf": {".lists"}, "hnsw": {".lists", ".hnsw"}}


def item(number):
    """A fifth of the values are missing. The sellers' numbers are all the same as floats."""
    draw, whole = random.Random(-number), data.item(number) | {"seller": SELLER + number % 7}
    return {k: v for k, v in whole.items() if k in ("id", "title") or draw.random() < 0.8}


def unsaved(number):
    return {key: value for key, value in data.item(number).items() if key != "id"}


TWIN = unsaved(50_000)
ITEMS = [*map(item, range(COUNT)), *(TWIN | {"id": f"twin{n:02}"} for n in range(0, 60, 2))]
_numbers = count(COUNT)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One of its users has had too many items to test each search's candidates against."""
    heavy = [{"user": "heavy", "item": f"i{number}"} for number in range(0, COUNT, 3)]
    site = Site(tmp_path_factory.mktemp("large"))
    config = site.fill(ITEMS, data.likes(300, COUNT) + heavy, "epochs = 1").folder / "feat2vec.toml"
    seller = 'seller = { type = "number", embed = false }\nin_stock = '
    config.write_text(config.read_text().replace("in_stock = ", seller))
    site.version = site.train()
    site.close()
    return site


@pytest.fixture(scope="module", params=MIN_RECALL)
def shop(request, trained, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp(request.param), request.param
    shutil.copytree(trained.home.path, folder / "home")
    site = Site(folder)
    if kind != "hnsw":
        shutil.rmtree(site.home.indexes / trained.version)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(build, "MAX_HNSW_ROWS", 0)
            if kind == "exact":
                patch.setattr(ann, "MAX_EXACT_ROWS", 2 * COUNT)
            versions.rebuild(site.home, trained.version)
    suffixes = {path.suffix for path in site.home.indexes.glob("*/*/*")}
    assert suffixes & FAISS_FILES["hnsw"] == FAISS_FILES[kind]
    assert any(site.home.indexes.glob("*/*/recommending-*.lists")) == (kind != "exact")
    reference = Reference(feat2vec.load(site.home.models / trained.version), ITEMS)
    try:
        with feat2vec.Client(site.serve().url) as client:
            yield Shop(client, reference, MIN_RECALL[kind])
    finally:
        site.close()


class Shop:
    """A server beside the reference. Writes go to both, so tests may run in any order."""

    def __init__(self, client, reference, min_recall):
        self.client, self.reference, self.min_recall = client, reference, min_recall

    def results(self, **query):
        return self.client.similar(table="items", **query)

    def ids(self, **query):
        return [result["id"] for result in self.results(**query)]

    def put(self, records):
        self.client.upsert("items", records)
        self.reference.write(records)

    def patch(self, changes):
        self.client.patch_many("items", changes)
        self.reference.write([self.reference.records[each["id"]] | each for each in changes])

    def delete(self, keys):
        self.client.delete_many("items", keys)
        self.reference.write(deleted=keys)

    def are_best(self, queries):
        """Checks what holds on any index, and says of each result whether it is among the best."""
        answers = self.client.similar_batch([{"table": "items"} | query for query in queries])
        found = []
        for query, results in zip(queries, answers, strict=True):
            scores = self.reference.scores(query)
            best = scores[self.reference.best(query, scores)]
            rows = [self.reference.rows[result["id"]] for result in results]
            assert len(rows) == len(set(rows)) == len(best), query
            assert np.allclose([r["score"] for r in results], scores[rows], atol=1e-5), query
            keys = [(-result["score"], result["id"]) for result in results]
            assert all(first < second for first, second in pairwise(keys)), query
            found += [score >= best[-1] - 1e-5 for score in scores[rows]]
        return found

    def check(self, queries):
        assert np.mean(self.are_best(queries)) >= self.min_recall

    def queries(self, number=20, **options):
        """Stored, new and partial records, which an index may each search in its own way."""
        stored = random.Random(0).sample(self.reference.ids[: COUNT // 2], number)
        new = [unsaved(60_000 + n) for n in range(number)]
        partial = [{"brand": record["brand"], "title": record["title"]} for record in new[::2]]
        forms = [{"id": key} for key in stored] + [{"record": each} for each in new + partial]
        return [form | options for form in forms]


def test_every_form_of_query(shop):
    draw, keys = np.random.default_rng(0), shop.reference.ids
    shop.check(shop.queries())
    shop.check([{"vector": (1e30 * draw.normal(size=32)).tolist()} for _ in range(100)])
    shop.check(
        [{"positive": [keys[n], unsaved(n)], "negative": [keys[-n - 1]]} for n in range(50, 100)]
    )
    shop.check([{"positive": [unsaved(n)], "negative": [unsaved(n + 6)]} for n in range(100)])
    assert all(shop.are_best(shop.queries(5, exact=True)))


@pytest.mark.parametrize(
    "options",
    [
        {"k": 100},
        {"k": 1000},
        {"offset": 20},
        {"min_score": 0.8},
        {"filter": {"in_stock": True}},
        {"filter": {"tags": {"$in": ["tag1x1", "tag1x2"]}}},
        {"filter": {"price": {"$lt": 20}}, "k": 30},
        {"group_by": "brand", "group_size": 2},
        {"group_by": "tags", "filter": {"tags": {"$exists": True}}},
        {"boost": [{"field": "price", "add": 0.1}]},
        {"boost": [{"field": "price", "add": -1}], "filter": {"in_stock": True}},
        {"boost": [{"filter": {"brand": "brand1x1"}, "add": 0.5}], "offset": 5},
    ],
    ids=str,
)
def test_ranking_keys(shop, options):
    shop.check(shop.queries(2 if options.get("k") == 1000 else 20, **options))


def test_a_filter_returns_exactly_the_records_that_match(shop):
    found = []

    @settings(max_examples=100)
    @given(FILTERS)
    def search(expression):
        assume(str(expression).count("$") < 8)  # deeper ones may be past the limit
        query = {"record": unsaved(len(str(expression))), "filter": expression}
        found.extend(shop.are_best([query, query]))  # a repeated filter gets an index of its own
        assert all(shop.are_best([query | {"k": 300, "exact": True}]))

    search()
    assert np.mean(found) >= shop.min_recall


def test_filter_values_are_read_like_a_files(shop):
    def ids(expression):
        return shop.ids(record=TWIN, k=100, exact=True, filter=expression)

    clean = {"price": {"$lt": 70.5}, "added": {"$gte": "2011-03-15"}, "in_stock": True}
    typed = {"price": {"$lt": "70,5"}, "added": {"$gte": "15 March 2011"}, "in_stock": "yes"}
    assert ids(typed) == ids(clean) != []
    assert ids({"price": {"$not": {"$lt": 50}}}) == ids({"$not": {"price": {"$lt": 50}}})


def test_numbers_of_nineteen_digits_stay_apart(shop):
    shop.put([new := item(next(_numbers)) | {"seller": SELLER - 1}])
    assert shop.ids(record=TWIN, filter={"seller": str(SELLER - 1)}) == [new["id"]]
    (found,) = shop.results(record=TWIN, filter={"seller": {"$lt": SELLER}}, include=["record"])
    assert found["record"] == new
    for condition in (SELLER + 3, {"$gt": SELLER + 4}, {"$nin": [SELLER, SELLER + 1]}):
        shop.check(shop.queries(10, filter={"seller": condition}))
    sold = {"seller": {"$exists": True}}
    assert len(shop.ids(record=TWIN, filter=sold, group_by="seller")) == 8


def test_exclude_and_min_score_cut_a_ranking(shop):
    first = shop.results(record=unsaved(5), k=500, exact=True)
    shop.check(shop.queries(exclude=[result["id"] for result in first] + [404]))
    shop.check([{"record": unsaved(5), "exclude": [r["id"] for r in first], "k": 100}])
    assert shop.results(record=unsaved(5), min_score=first[3]["score"], exact=True) == first[:4]


def test_a_copy_reaches_a_min_score_of_one(shop):
    shop.put(records := [data.item(next(_numbers)) for _ in range(20)])
    records += [shop.reference.records[key] for key in shop.reference.ids[:1000:10]]
    vectors = [shop.reference.vectors[shop.reference.rows[each["id"]]] for each in records]
    queries = [{"table": "items", "vector": vector, "min_score": 1} for vector in vectors]
    answers = shop.client.similar_batch(queries)
    found = [{"id": r["id"], "score": 1} in results for r, results in zip(records, answers)]
    assert np.mean(found) >= shop.min_recall


def test_ties_go_by_id_across_old_and_new_records(shop):
    shop.put([TWIN | {"id": key} for key in ("twin03", "twin99", "twin01")])
    assert shop.ids(record=TWIN, k=5) == [f"twin0{number}" for number in range(5)]
    assert shop.ids(record=TWIN, offset=31, k=2) == ["twin58", "twin99"]


def test_diversity_spreads_the_results_and_gets_past_copies(shop):
    def likeness(keys):
        vectors = shop.reference.vectors[[shop.reference.rows[key] for key in keys]]
        return np.mean(vectors @ vectors.T)

    plain, varied = shop.ids(record=unsaved(5)), shop.ids(record=unsaved(5), diversity=0.7)
    assert (varied[0], len(set(varied))) == (plain[0], 10)
    assert likeness(varied) < likeness(plain) - 0.01
    assert [key for key in shop.ids(record=TWIN, diversity=0.3) if "twin" in key] == ["twin00"]


def test_writes_show_at_once_in_every_kind_of_search(shop):
    """They hit the queries' own best results, and filters that are cached already."""
    kinds = [
        {},
        {"filter": {"in_stock": True}},
        {"filter": {"price": {"$lt": 20}}, "boost": [{"field": "price", "add": 0.1}]},
        {"group_by": "brand"},
    ]
    queries = [{"record": unsaved(70_000 + n)} | kind for n in range(12) for kind in kinds]

    def leaders():
        answers = shop.client.similar_batch([{"table": "items", "k": 3} | q for q in queries])
        keys = {result["id"] for results in answers for result in results}
        return sorted(key for key in keys if "twin" not in key)

    shop.delete(deleted := leaders())
    shop.check(queries)
    shop.put([query["record"] | {"id": f"i{next(_numbers)}"} for query in queries[::4]])
    shop.check(queries)
    shop.patch([{"id": key, "in_stock": False, "price": 19} for key in leaders()])
    shop.check(queries)
    shop.put([item(80_000 + n) | {"id": key} for n, key in enumerate(leaders())])
    shop.check(queries)
    shop.put([item(int(key[1:])) for key in deleted] + [{"id": "zero", "in_stock": True}])
    shop.check(queries)


def test_k_results_come_back_when_all_the_nearest_are_deleted(shop):
    nearest = [key for key in shop.ids(record=unsaved(4), k=400, exact=True) if "twin" not in key]
    records = [shop.reference.records[key] for key in nearest]
    shop.delete(nearest)
    shop.check([{"record": unsaved(4), "k": k} for k in (1, 10, 100)])
    shop.put(records)


def recall(ask, queries):
    found, truth = ask(queries), ask([query | {"exact": True} for query in queries])
    assert list(map(len, found)) == list(map(len, truth))
    return np.mean([hit in best for hits, best in zip(found, truth) for hit in hits])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter": {"in_stock": True}},
        {"group_by": "brand"},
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
    ids=str,
)
def test_recommendations_are_those_of_brute_force(shop, options):
    queries = [{"user": f"u{number}"} | options for number in range(50)]
    assert recall(shop.client.recommend_batch, queries) >= shop.min_recall


def test_a_long_history_is_excluded_up_to_its_last_click(shop):
    client, had = shop.client, {f"i{n}" for n in range(0, COUNT, 3)} - shop.reference.erased
    for _ in range(3):
        results = client.recommend(user="heavy", k=100)
        assert len(results) == 100 and not had & {result["id"] for result in results}
        had.add(clicked := results[0]["id"])
        client.upsert("likes", [{"user": "heavy", "item": clicked}])
        assert not client.recommend(user="heavy", filter={"id": clicked})
        assert client.recommend(user="heavy", filter={"id": clicked}, only_seen=True)
    assert recall(client.recommend_batch, [{"user": "heavy", "k": 100}]) >= shop.min_recall
