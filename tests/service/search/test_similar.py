import numpy as np
import pytest

import feat2vec
from tests import data

ITEMS = {item["id"]: item for item in data.items()}
NEW = {key: value for key, value in data.item(1001).items() if key != "id"}


@pytest.fixture(scope="module")
def vectors(shop):
    rows = shop.ask("POST", "/embed", {"records": list(ITEMS.values())})["data"]
    return dict(zip(ITEMS, np.array([row["embedding"] for row in rows], np.float32)))


def test_embed_gives_the_vector_that_is_searched_and_that_python_gives(shop, shop_site, vectors):
    for result in shop.results(id="i0", k=20, include=["embedding", "record"]):
        assert np.array_equal(np.float32(result["embedding"]), vectors[result["id"]])
        assert result["record"] == ITEMS[result["id"]]
        assert result["score"] == pytest.approx(vectors["i0"] @ vectors[result["id"]], abs=1e-6)
    model = feat2vec.load(next(shop_site.home.models.iterdir()))
    assert np.array_equal(model.embed([ITEMS["i7"]])[0], vectors["i7"])
    assert feat2vec.train(shop_site.folder / "feat2vec.toml").similar(id="i7") == shop.results(
        id="i7"
    )
    assert np.linalg.norm(vectors["i7"]) == pytest.approx(1, abs=1e-6)


def test_unknown_and_missing_values(shop):
    records = [
        {"brand": "brand0x0"},
        {"brand": "brand0x0", "tags": [], "title": "", "price": None},
        {"brand": "novel"},
        {"tags": [], "in_stock": True},
    ]
    plain, padded, novel, empty = shop.ask("POST", "/embed", {"records": records})["data"]
    assert padded == plain | {"index": 1}
    assert novel["unknown"] == {"brand": ["novel"]}
    assert np.linalg.norm(novel["embedding"]) == pytest.approx(1, abs=1e-6)
    assert empty == {"index": 3, "embedding": None, "unknown": {}}
    assert shop.ask("POST", "/similar", {"record": records[2]})["unknown"] == {"brand": ["novel"]}
    assert "knows none" in shop.ask("POST", "/similar", {"record": records[3]}, 422)["message"]


def test_one_negative_does_not_outweigh_ten_positives(shop):
    positive = [f"i{number}" for number in range(0, 60, data.AISLES)]
    assert set(map(data.aisle, shop.ids(positive=positive, negative=["i60"]))) == {0}


def test_a_k_beyond_the_table_gives_all_of_it(shop):
    assert len(shop.ids(id="i5", k=1000)) == 299
    assert len(shop.ids(id="i5", k=100, group_by="brand", group_size=2)) == 2 * 24


def test_field_weights_multiply_the_models_own(shop):
    silenced = dict.fromkeys(["title", "tags", "price", "added"], 0)
    assert shop.ids(record=NEW, field_weights=silenced) == shop.ids(record={"brand": NEW["brand"]})
    plain, doubled = (
        shop.results(id="i5", k=1, filter={"id": "i11"}, include=["explanation"], field_weights=w)[
            0
        ]["explanation"]
        for w in ({}, {"brand": 2})
    )
    assert doubled["brand"] / doubled["tags"] == pytest.approx(
        2 * plain["brand"] / plain["tags"], rel=1e-4
    )


@pytest.mark.parametrize(
    "query",
    [
        {"id": "i5"},
        {"record": NEW, "target": "items.tags"},
        {"positive": ["i1", NEW], "negative": ["i2"]},
    ],
)
def test_explanations_sum_to_the_score(shop, query):
    results = shop.results(**query, include=["explanation"])
    assert [result["id"] for result in results] == shop.ids(**query)
    for result in results:
        assert sum(result["explanation"].values()) == pytest.approx(result["score"], abs=1e-5)


def test_diversity_gets_past_fifty_copies_of_the_best():
    copies = [data.item(5) | {"id": f"copy{number}"} for number in range(50)]
    model = feat2vec.train(data.catalogue([*data.items(100), *copies], epochs=2))
    found = [result["id"] for result in model.similar(id="i5", diversity=1)]
    assert len(found) == 10 and sum(key.startswith("copy") for key in found) == 1


def test_a_batch_answers_like_single_queries(shop):
    queries = [{"id": "i1"}, {"record": NEW, "target": "items.price", "k": 2}]
    answer = shop.ask("POST", "/similar/batch", {"queries": queries})
    assert [row["results"] for row in answer["data"]] == [shop.results(**q) for q in queries]
    error = shop.ask("POST", "/similar/batch", {"queries": [{"id": "i1"}, {"id": "x"}]}, 404)
    assert error["message"].startswith("query 1")


def test_info(shop):
    info = shop.ask("GET", "/info")
    assert (info["dim"], info["tables"]["items"]["records"]) == (32, 300)
    assert (info["targets"]["items.brand"], info["limits"]["records"]) == (24, 1000)
    assert shop.http.head("/readyz").is_success
    assert shop.ids(id="i1", model=info["model"])


def nested(depth):
    return {"price": 1} if depth == 1 else {"$not": nested(depth - 1)}


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/similar", {"id": "nothing"}, 404, "id"),
        ("/similar", {"id": "i1", "table": "nothing"}, 404, "table"),
        ("/similar", {"id": "i1", "target": "nothing"}, 404, "target"),
        ("/similar", {"id": "i1", "model": "older"}, 409, "model"),
        ("/similar/batch", {"queries": [{"id": "i1", "model": "older"}]}, 409, "model"),
        ("/similar", {}, 422, None),
        ("/similar", {"id": "i1", "record": NEW}, 422, None),
        ("/similar", {"id": "i1", "top": 3}, 422, "top"),
        ("/similar", {"id": "i1", "k": 1001}, 422, "k"),
        ("/similar", {"id": {"brand": "brand0x0"}}, 422, "id"),
        ("/similar", {"id": "i1", "target": "items.in_stock"}, 422, "target"),
        ("/similar", {"id": "i1", "target": "items.tags", "filter": {"price": 1}}, 422, "target"),
        ("/similar", {"id": "i1", "field_weights": {"colour": 2}}, 422, "colour"),
        ("/similar", {"id": "i1", "group_by": "colour"}, 422, "colour"),
        ("/similar", {"id": "i1", "filter": {"colour": "red"}}, 422, "colour"),
        ("/similar", {"id": "i1", "filter": {"price": {"$near": 1}}}, 422, "price"),
        ("/similar", {"id": "i1", "filter": {"price": "cheap"}}, 422, "price"),
        ("/similar", {"id": "i1", "filter": {"brand": {"$gt": "a"}}}, 422, "brand"),
        ("/similar", {"vector": [1, 2]}, 422, "vector"),
        ("/similar", {"vector": [0] * 32}, 422, "vector"),
        ("/similar", {"positive": ["i1"], "negative": ["i1"]}, 422, "negative"),
        ("/embed", {"records": [{"colour": "red"}]}, 422, "colour"),
        ("/embed", {"records": [{"price": "cheap"}]}, 422, "price"),
        ("/embed", {"records": [{"title": "a\0"}]}, 422, "title"),
        ("/predict", {"records": [NEW]}, 422, "table"),
        ("/embed", {"records": [{}] * 1001}, 413, "records"),
        ("/embed", {"records": [{"title": "x" * 100_001}]}, 413, "title"),
        ("/embed", {"records": [{"title": "x" * (17 << 20)}]}, 413, None),
        ("/similar", {"id": "x" * 257}, 413, "id"),
        ("/similar", {"id": "i1", "exclude": ["x"] * 10_001}, 413, "exclude"),
        ("/similar", {"id": "i1", "filter": {"brand": {"$in": ["x"] * 10_001}}}, 413, "brand"),
        ("/similar", {"id": "i1", "filter": nested(9)}, 413, "filter"),
        ("/similar", {"id": "i1", "filter": {"$or": [{"price": 1}] * 101}}, 413, "filter"),
        ("/similar/batch", {"queries": [{"id": "i1"}] * 101}, 413, "queries"),
        ("/nothing", {}, 404, None),
        ("/info", {}, 405, None),
    ],
)
def test_errors_have_one_shape_and_name_the_field(shop, path, body, status, field):
    error = shop.ask("POST", path, body, status)
    assert (sorted(error), error["field"]) == (["code", "field", "message"], field)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b'{"record": {"price": NaN}}', b'{"id": "\\ud800"}', b"\xff", b"[" * 5000],
)
def test_a_body_that_is_not_json_is_a_422(shop, body):
    assert shop.http.post("/similar", content=body).status_code == 422


def test_a_body_without_a_length_is_limited_too(shop):
    assert (
        shop.http.post("/embed", content=(b" " * (1 << 20) for _ in range(17))).status_code == 413
    )


def test_a_body_of_too_many_parts_is_refused_but_their_marks_in_text_are_not(shop):
    for records, cause in [
        ([{}] * 300_000, "keys, lists"),
        ([{"tags": [1] * 2_100_000}], "2,000,000"),
    ]:
        assert cause in shop.ask("POST", "/embed", {"records": records}, 413)["message"]
    shop.ask("POST", "/embed", {"records": [{"title": '\\"{[:,\\' * 10_000}] * 20})
