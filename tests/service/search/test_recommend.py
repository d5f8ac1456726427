import asyncio
import random
import time
from itertools import count
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import feat2vec
from feat2vec.model.inference.events import Events
from feat2vec.model.inference.recommender import repeat_counts
from feat2vec.model.training.job import Job
from tests import data
from tests.programs import Site, eventually

ITEMS = {item["id"]: item for item in data.items()}
TABLES = ("orders", "ratings")
CONFIG = """
[tables.users]
source = "users.jsonl"
id = "id"
fields = { club = "category" }
[tables.orders]
source = "orders.jsonl"
time = "at"
[tables.orders.fields]
user = { type = "ref", table = "users" }
item = { type = "ref", table = "items" }
device = "category"
[tables.ratings]
source = "ratings.jsonl"
time = "at"
weight = "stars"
fields = { user = { type = "ref", table = "users" }, item = { type = "ref", table = "items" } }
"""
USERS = [{"id": f"u{number}", "club": f"club{number % data.AISLES}"} for number in range(180)]
START, DAY = 1_700_000_000, 86_400


def interactions():
    """Each user orders baskets from their own aisle, and keeps buying two of its items. They rate
    five more of them high, and ten of the next aisle low."""
    draw, orders, ratings = random.Random(0), [], []
    for user in (user["id"] for user in USERS):
        own, disliked = (
            draw.sample([key for key in ITEMS if data.aisle(key) == aisle % data.AISLES], 20)
            for aisle in (data.aisle(user), data.aisle(user) + 1)
        )
        for day in range(6):
            basket = {"user": user, "at": START + day * DAY + draw.randrange(DAY), "device": "tv"}
            orders += [basket | {"item": key} for key in (*own[:2], *own[2 + 2 * day :][:2])]
        rated = [(key, 1) for key in own[-5:]] + [(key, -1) for key in disliked[:10]]
        ratings += [{"user": user, "item": key, "stars": s, "at": START} for key, s in rated]
    ratings += [{"user": "u0", "item": "i3", "stars": 1, "at": START}] * 5
    return {"orders": orders, "ratings": ratings}


ROWS = interactions()


@pytest.fixture(scope="module")
def store_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("store")).fill(model="epochs = 10")
    for name, rows in (ROWS | {"users": USERS}).items():
        data.write_lines(site.folder / f"{name}.jsonl", rows)
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write(CONFIG)
    train = Job.train

    def with_fixed_settings(*arguments):
        """Training might well choose none of these, and the tests need each to count."""
        model = train(*arguments)
        (own,) = model.recommenders
        own.settings = own.settings._replace(repeat_weight=0.2, half_life=2000)
        return model

    with patch.object(Job, "train", with_fixed_settings):
        site.version = site.train()
    yield site
    site.close()


@pytest.fixture(scope="module")
def store(store_site):
    """Tests write only for users of their own, and remove the items that they add."""
    return store_site.serve("--workers", "2")


@pytest.fixture(scope="module")
def recommender(store_site):
    (found,) = store_site.home.load(store_site.version).recommenders
    assert found.settings.has_baskets
    return found


def events_of(rows):
    """From pairs of a table and a row. Items are positions in `ITEMS`."""
    columns = (
        [int(row["user"][1:]) for _, row in rows],
        [int(row["item"][1:]) for _, row in rows],
        [TABLES.index(table) for table, _ in rows],
        [float(row["at"]) for _, row in rows],
    )
    weights = np.array([row.get("stars", 1) for _, row in rows], np.float32)
    return Events(*map(np.array, columns), weights).consolidated()[0]


def stored(user=None):
    return [(t, row) for t in TABLES for row in ROWS[t] if user in (None, row["user"])]


@pytest.fixture(scope="module")
def brute_force(recommender):
    """Every item's score, from the model alone."""
    events = events_of(stored())
    likes = events.take(events.weights > 0)
    counts = recommender.settings.recent_counts(likes.items, likes.times, len(ITEMS))
    vectors = recommender.item_vectors(list(ITEMS.values()), counts)

    def scores(rows, is_open=False, attributes=None, context=None):
        history = events_of(rows) if rows else events.take(slice(0))
        query = recommender.user_vector(
            history, vectors[history.items], is_open, attributes, context
        )
        found, (again, repeats) = vectors @ query.vector, repeat_counts(history)
        found[again] += recommender.settings.repeat_weight * repeats
        return dict(zip(ITEMS, found.tolist()))

    return scores


def had(rows):
    return {row["item"] for _, row in rows}


def ask(server, status=200, **query):
    return server.ask("POST", "/recommend", query, status)


def ids(server, **query):
    return [result["id"] for result in ask(server, **query)["results"]]


def assert_best(results, scores, keys, k=10):
    best = sorted(keys, key=lambda key: -scores[key])[:k]
    assert [r["score"] for r in results] == pytest.approx([scores[key] for key in best], abs=1e-5)
    assert all(r["id"] in keys and abs(scores[r["id"]] - r["score"]) < 1e-5 for r in results)


_numbers = count(1000)


def new_user():
    return f"u{next(_numbers)}"


def test_a_user_gets_the_models_ranking_from_both_routes(store, brute_force):
    rows, answer = stored("u7"), ask(store, user="u7")
    assert (answer["basis"], "unknown" in answer) == ("history", False)
    assert_best(answer["results"], brute_force(rows, False, USERS[7]), ITEMS.keys() - had(rows))
    for query in (
        {"id": "u7"},
        {"record": {"id": "u7"}},
        {"table": "orders", "record": {"user": "u7"}},
    ):
        assert store.results(**{"table": "users", "target": "items"} | query) == answer["results"]
    options = {"exclude_seen": False, "boost": [{"field": "price", "add": 0.1}]}
    explained = store.results(
        table="users", id="u7", target="items", include=["explanation"], **options
    )
    assert [result["id"] for result in explained] == ids(store, user="u7", **options)
    assert explained[0]["explanation"].keys() == {"$taste", "$popularity", "$repeat", "$boost"}
    for result in explained:
        assert sum(result["explanation"].values()) == pytest.approx(result["score"], abs=1e-5)


def test_without_a_history_attributes_count_and_else_popularity(store, brute_force):
    popular = ask(store, user="nobody", history=["nothing"])
    assert popular["basis"] == "popular"
    assert popular["unknown"] == {"user": ["nobody"], "history": ["nothing"]}
    assert popular["results"] == ask(store)["results"]
    assert_best(popular["results"], brute_force([]), ITEMS)
    in_stock = [key for key in ITEMS if ITEMS[key]["in_stock"]]
    assert_best(ask(store, filter={"in_stock": True})["results"], brute_force([]), in_stock)

    member = ask(store, record={"club": "club2"}, context={"device": "tv"})
    assert member["basis"] == "attributes"
    assert_best(
        member["results"], brute_force([], False, {"club": "club2"}, {"device": "tv"}), ITEMS
    )
    for query, club in (
        ({"record": {"club": "club2"}}, "club2"),
        ({"field_weights": {"club": 0}}, None),
    ):
        scores = brute_force(stored("u7"), False, {"club": club})
        assert_best(
            ask(store, user="u7", **query)["results"], scores, ITEMS.keys() - had(stored("u7"))
        )
    store.ask("POST", "/similar", {"table": "users", "id": "nobody", "target": "items"}, 404)


def test_a_history_is_an_open_basket_after_the_stored_ones(store, brute_force):
    basket = [("orders", {"user": "u7", "item": key, "at": 2 * START}) for key in ("i3", "i9")]
    rows = stored("u7") + basket
    results = ask(store, user="u7", history=["i3", {"id": "i9"}])["results"]
    assert_best(results, brute_force(rows, True, USERS[7]), ITEMS.keys() - had(rows))
    unsaved = {key: value for key, value in data.item(1004).items() if key != "id"}
    assert {data.aisle(key) for key in ids(store, history=[unsaved])} == {2}


def test_seen_items_by_table(store, brute_force):
    rows, scores = stored("u7"), brute_force(stored("u7"), False, USERS[7])
    ordered = had(row for row in rows if row[0] == "orders")
    for query, keys in [
        ({"exclude_seen": False}, ITEMS),
        ({"exclude_seen": ["ratings"]}, ITEMS.keys() - (had(rows) - ordered)),
        ({"only_seen": True}, had(rows)),
        ({"only_seen": ["orders"]}, ordered),
        ({"only_seen": True, "exclude_seen": ["orders"]}, had(rows) - ordered),
    ]:
        assert_best(ask(store, user="u7", k=40, **query)["results"], scores, keys, 40)
    assert set(ids(store, user="u7", only_seen=["orders"], k=2)) == {r["item"] for _, r in rows[:2]}
    assert ids(store, history=["i1"], only_seen=True) == ["i1"]


def test_every_worker_counts_a_click_at_once(store, brute_force):
    user, rows = new_user(), []
    for item in ("i1", "i7", "i13", "i7"):
        store.put({"user": user, "item": item}, table="orders")
        rows += [("orders", {"user": user, "item": item, "at": 0})] * (item not in had(rows))
        for _ in range(4):
            assert_best(
                ask(store, user=user)["results"], brute_force(rows, True), ITEMS.keys() - had(rows)
            )
    assert ask(store, user=user)["results"] == store.results(table="users", id=user, target="items")

    for hours, is_open in ((0.2, True), (1, False)):
        row = {"user": new_user(), "item": "i1", "at": int(time.time() - 3600 * hours)}
        store.put(row, table="orders")
        results = ask(store, user=row["user"], exclude_seen=False)["results"]
        assert_best(results, brute_force([("orders", row)], is_open), ITEMS)


def test_writes_merge_with_the_stored_history(store, brute_force):
    (_, first), *rows = stored("u8")
    rows = [(t, row | {"stars": 3}) if row is rows[-11][1] else (t, row) for t, row in rows]
    dislike = {"user": "u8", "item": rows[5][1]["item"], "stars": -1, "at": START + 5}
    store.ask("POST", "/tables/orders/delete", {"records": [first]})
    store.put(rows[-11][1], dislike, table="ratings")
    for history in ([*rows, ("ratings", dislike)], rows):
        results = ask(store, user="u8", exclude_seen=False, k=300)["results"]
        assert_best(results, brute_force(history, False, USERS[8]), ITEMS, 300)
        store.ask("POST", "/tables/ratings/delete", {"records": [dislike]})


def test_dislikes_are_seen_and_not_followed(store):
    found = [(user["id"], key) for user in USERS[10:40] for key in ids(store, user=user["id"])]
    assert np.mean([data.aisle(k) == (data.aisle(u) + 1) % data.AISLES for u, k in found]) < 0.1
    user = new_user()
    store.put({"user": user, "item": "i1", "stars": -1}, table="ratings")
    assert len(set(ids(store, user=user, k=1000)) ^ ITEMS.keys()) == 1
    assert 1 not in map(data.aisle, ids(store, user=user))


def test_weight_zero_withdraws_a_pair_that_the_source_repeats(store, brute_force):
    assert "i3" in ids(store, user="u0", only_seen=True, k=100)
    store.put({"user": "u0", "item": "i3", "stars": 0}, table="ratings")
    rows = stored("u0")[:-5]
    results = ask(store, user="u0", k=1000)["results"]
    assert_best(results, brute_force(rows, False, USERS[0]), ITEMS.keys() - had(rows), 1000)


def test_erasure_outlasts_a_new_put(store):
    store.ask("DELETE", "/tables/users/records/u9")
    assert ask(store, user="u9")["unknown"] == {"user": ["u9"]}
    store.put({"id": "u9"}, table="users")
    assert ask(store, user="u9") == ask(store)
    buyers = store.ids(
        table="items", id=stored("u9")[0][1]["item"], target="users", only_seen=True, k=999
    )
    assert "u9" not in buyers

    user, item = new_user(), data.item(1005)
    store.put({"user": user, "item": item["id"], "at": START}, table="orders")
    assert ask(store, user=user)["basis"] == "popular"
    store.put(item, {"id": "blank"})
    assert {data.aisle(key) for key in ids(store, user=user)} == {3}
    assert set(ids(store, history=["i3"], k=1000)) - ITEMS.keys() == {item["id"]}
    store.ask("DELETE", f"/tables/items/records/{item['id']}")
    store.put(item)
    assert ask(store, user=user)["basis"] == "popular"
    assert item["id"] in ids(store, user=user, k=1000)
    store.ask("POST", "/tables/items/delete", {"records": [item["id"], "blank"]})


def test_a_patched_item_keeps_its_score(store):
    before = ask(store, user="u7")["results"]
    for key in (before[0]["id"], stored("u7")[0][1]["item"]):
        store.ask("PATCH", f"/tables/items/records/{key}", {"in_stock": ITEMS[key]["in_stock"]})
    assert ask(store, user="u7")["results"] == before


def test_a_changed_item_changes_the_taste_of_those_who_had_it(store):
    before, key = ask(store, user="u7")["results"], stored("u7")[0][1]["item"]
    store.put(data.item(1004) | {"id": key})
    assert ask(store, user="u7")["results"] != before
    store.put(ITEMS[key])
    assert ask(store, user="u7")["results"] == before


def test_a_users_likeness_vector_is_current(store):
    def embedded(table, *records):
        rows = store.ask("POST", "/embed", {"table": table, "records": records})["data"]
        return np.array([row["embedding"] for row in rows])

    user = new_user()
    rated = [{"user": user, "item": k, "stars": s} for k, s in (("i1", 1), ("i7", 3), ("i2", -1))]
    store.put(*rated, table="ratings")
    expected = np.array([1, 2]) @ embedded("items", ITEMS["i1"], ITEMS["i7"])
    (vector,) = embedded("users", {"id": user})
    assert vector == pytest.approx(expected / np.linalg.norm(expected), abs=1e-5)
    alike = store.results(table="users", id=user, include=["embedding"])
    assert {data.aisle(result["id"]) for result in alike} == {1}
    assert alike[0]["score"] == pytest.approx(vector @ alike[0]["embedding"], abs=1e-5)
    assert store.ids(table="users", id=user, target="items.brand")[0].startswith("brand1")
    (ranked,) = store.results(table="users", id=user, filter={"id": "u7"}, include=["embedding"])
    assert ranked["embedding"] == embedded("users", USERS[7])[0].tolist()
    buyers = {row["user"] for _, row in stored() if row["item"] == "i1"}
    others = store.ids(table="items", id="i1", target="users", k=1000)
    assert others and not buyers & set(others)


def test_explanations_name_the_history(store, recommender):
    history = ["i1", "i7", "i2", "i8", "i13"]
    results = ask(store, history=history, k=30, include=["explanation"])["results"]
    for result in results:
        asked = [ITEMS[key] for key in (result["id"], *history)]
        own, *tastes = recommender.items.embed(asked)
        added = np.maximum(tastes @ own, 0)  # the items of one basket weigh the same
        assert result["explanation"] == [
            {"id": history[at], "share": pytest.approx(added[at] / added.sum(), abs=1e-4)}
            for at in np.argsort(-added)[:3]
            if added[at]
        ]
    assert ask(store, k=1, include=["explanation"])["results"][0]["explanation"] == []


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/recommend", {"user": "u7"}),
        ("/recommend", {}),
        ("/similar", {"table": "items", "id": "i5"}),
    ],
)
def test_boosts_and_offsets(store, path, query):
    def results(**more):
        return store.ask("POST", path, query | more)["results"]

    prices = pd.Series({key: item["price"] for key, item in ITEMS.items()})
    ranks = (prices.rank() - 1) / (len(prices) - 1)
    scores = {
        r["id"]: r["score"] - 0.3 * ranks[r["id"]] + 0.2 * ITEMS[r["id"]]["in_stock"]
        for r in results(k=1000)
    }
    boost = [{"field": "price", "add": -0.3}, {"filter": {"in_stock": True}, "add": 0.2}]
    assert_best(results(boost=boost, k=25), scores, scores, 25)
    assert results(boost=boost, offset=20, k=5) == results(boost=boost, k=25)[20:]
    assert results(group_by="brand", offset=2, k=2) == results(group_by="brand", k=4)[2:]
    boosted = results(boost=[{"field": "$popularity", "add": 1e4}], k=1)
    assert boosted[0]["id"] in ids(store, k=3)


@pytest.mark.parametrize(
    ("query", "status", "field"),
    [
        ({"offset": 991}, 422, "offset"),
        ({"user": True}, 422, "user"),
        ({"history": [[]]}, 422, "history"),
        ({"history": ["i1"] * 1001}, 413, "history"),
        ({"record": {"colour": 1}}, 422, "colour"),
        ({"user": "u1", "record": {"id": "u2"}}, 422, "record"),
        ({"context": {"item": "i1"}}, 422, "item"),
        ({"field_weights": {"colour": 1}}, 422, "colour"),
        ({"only_seen": ["users"]}, 422, "only_seen"),
        ({"exclude_seen": "orders"}, 422, "exclude_seen"),
        ({"target": "nothing"}, 404, "target"),
        ({"target": "items.brand"}, 422, "target"),
        ({"target": "users"}, 422, "history"),
        ({"table": "items"}, 422, "table"),
        ({"boost": [{"add": 1}]}, 422, "boost.0"),
        ({"boost": [{"field": "brand", "add": 1}]}, 422, "brand"),
        ({"boost": [{"filter": {"colour": 1}, "add": 1}]}, 422, "colour"),
        ({"boost": [{"field": "price", "add": 1}] * 11}, 413, "boost"),
    ],
)
def test_errors_name_the_field(store, query, status, field):
    assert ask(store, status, **query)["field"] == field


def test_batches_and_both_clients(store):
    queries = [{"user": "u7"}, {}, {"history": ["i1"], "k": 2}]
    expected = [ask(store, **query)["results"] for query in queries]

    async def asked():
        async with feat2vec.AsyncClient(store.url) as client:
            return [await client.recommend(user="u7"), *await client.recommend_batch(queries[1:])]

    with feat2vec.Client(store.url) as client:
        assert client.recommend_batch(queries * 40) == expected * 40
        assert client.recommend(user="u7") == expected[0]
    assert asyncio.run(asked()) == expected
    error = store.ask("POST", "/recommend/batch", {"queries": [{}, {"user": ""}]}, 422)
    assert error["message"].startswith("query 1")


def test_without_interactions_a_history_ranks_by_likeness(shop):
    answer = ask(shop, user="u1", history=["i1", "i2", "nothing"])
    assert [result["id"] for result in answer["results"]] == shop.ids(positive=["i1", "i2"])
    assert answer["unknown"] == {"history": ["nothing"], "user": ["u1"]}
    assert ids(shop, history=["nothing"]) == []
    assert ask(shop, 422)["field"] == "history"
    assert shop.ask(
        "POST", "/similar", {"id": "i1", "boost": [{"field": "$popularity", "add": 1}]}, 422
    )


def test_exported_vectors_give_the_ranking(store, store_site):
    """Last, as the export builds a new index, in which other tests' writes are popular too."""
    store_site.run("export", "--for", "recommend", "--format", "numpy")
    store_site.run("export", "--top-k", "3", "--table", "users", "--target", "items")
    users, items = (np.load(store_site.folder / f"export/{n}.npz") for n in ("users", "items"))
    top = pd.read_parquet(store_site.folder / "export/users-top-items.parquet")
    eventually(lambda: store.log.read_text().count("serving the model") >= 4)
    for user in ("u7", "u8", "u9"):
        scores = items["vectors"] @ users["vectors"][list(users["ids"]).index(user)]
        unseen = ITEMS.keys() - set(ids(store, user=user, only_seen=True, k=1000))
        assert_best(ask(store, user=user)["results"], dict(zip(items["ids"], scores)), unseen)
        assert list(top[top["id"] == user]["neighbour"]) == ids(store, user=user, k=3)
