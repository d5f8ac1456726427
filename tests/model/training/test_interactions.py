import random

import numpy as np
import pytest

import feat2vec
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.model.training.objectives import interactions
from tests import data

USERS = [{"id": f"u{n}", "club": f"club{n % 3}"} for n in range(240)]


def config(likes, items=None, fields=data.FIELDS, users=None, more=None, **keys):
    made = data.catalogue(items or data.items(), fields)
    made["tables"]["users"] = (
        {"source": users, "id": "id", "fields": {"club": "category"}} if users else {}
    )
    made["tables"]["likes"] = {"source": likes, "fields": data.REFS | (more or {}), **keys}
    return made


def on_taste(model, users=12):
    return np.mean(
        [
            data.aisle(result["id"]) in data.taste(f"u{n}")
            for n in range(users)
            for result in model.similar(table="users", id=f"u{n}", target="items")
        ]
    )


@pytest.fixture(scope="module")
def model():
    return feat2vec.train(config(data.likes(240), users=USERS))


def test_users_find_unseen_items_to_their_taste(model):
    assert on_taste(model) > 0.95
    seen = {like["item"] for like in data.likes(1)}
    query = {"table": "users", "id": "u0", "target": "items", "k": 300}
    assert {r["id"] for r in model.similar(**query)} == {i["id"] for i in data.items()} - seen
    assert len(model.similar(**query, exclude_seen=False)) == 300


def test_items_find_users_and_items(model):
    assert all(
        0 in data.taste(r["id"]) for r in model.similar(table="items", id="i0", target="users")
    )
    near = model.similar(table="items", id="i0", k=70)
    assert {data.aisle(result["id"]) for result in near} == {0, 3}


def test_a_new_item_is_placed_by_its_attributes(model):
    new = model.embed([data.item(n) for n in range(600, 606)], "items")
    scores = new @ model.embed([USERS[1]], "users")[0]
    assert set(np.argsort(-scores)[:2]) == data.taste("u1")


def test_a_new_user_is_placed_by_attributes_or_a_basket(model):
    by_club = model.similar(record={"club": "club2"}, target="items")
    by_basket = model.similar(table="items", positive=["i2", "i5"])
    assert {data.aisle(result["id"]) for result in by_club + by_basket} <= {2, 5}


def test_the_report_has_warm_and_cold_tasks_above_popularity(model):
    tasks = {task["name"]: task["methods"] for task in model.report["tasks"]}
    assert list(tasks) == ["likes: warm", "likes: cold items", "likes: cold users asking"]
    cold = tasks["likes: cold items"]
    assert cold["feat2vec"]["recall10"] > 0.8 > 0.5 > cold["popularity"]["recall10"]


def test_items_with_only_text():
    assert on_taste(feat2vec.train(config(data.likes(), fields={"title": "text"}))) > 0.95


def test_the_sampled_softmax_learns_the_same(monkeypatch):
    monkeypatch.setattr(interactions, "FULL_SOFTMAX_UP_TO", 10)
    assert on_taste(feat2vec.train(config(data.likes()))) > 0.95


def test_weights_say_what_counts():
    draw = random.Random(0)
    noise = [
        {"user": f"u{n % 120}", "item": f"i{6 * draw.randrange(50) + (n + 1) % 6}", "w": 0.01}
        for n in range(1400)
    ]
    likes = [like | {"w": 100} for like in data.likes()] + noise
    assert (
        on_taste(feat2vec.train(config(likes, weight="w")))
        > 0.95
        > 0.85
        > on_taste(feat2vec.train(config(likes)))
    )


def test_context_shifts_what_a_user_gets():
    likes = [
        like | {"when": "day" if data.aisle(like["item"]) < 3 else "night"} for like in data.likes()
    ]
    model = feat2vec.train(config(likes, more={"when": "category"}))
    for when, aisle in (("day", 1), ("night", 4)):
        results = model.similar(table="likes", record={"user": "u1", "when": when}, target="items")
        assert [data.aisle(result["id"]) for result in results].count(aisle) >= 8


def test_several_tables_of_interactions_teach_one_space():
    likes = data.likes()
    made = config(likes[: len(likes) // 2])
    made["tables"]["purchases"] = {"source": likes[len(likes) // 2 :], "fields": data.REFS}
    assert on_taste(feat2vec.train(made), users=120) > 0.95


def test_unknown_ids_are_counted_and_a_wrong_column_is_refused():
    strays = [{"user": "u1", "item": f"gone{n}"} for n in range(3)]
    report = feat2vec.train(config(data.likes() + strays)).report
    assert report["tables"]["likes"]["unknown_ids"] == {"item": {"count": 3, "example": "gone0"}}
    with pytest.raises(BadInput, match="items has no id 'gone0'"):
        feat2vec.train(config(strays))


def test_the_latest_interactions_are_the_ones_held_out():
    likes = [like | {"at": 1_700_000_000 + n % 12} for n, like in enumerate(data.likes(count=150))]
    sources = read_sources(*read_config(config(likes, data.items(150), time="at")))
    masks = hold_out(sources.schema, sources.dataset())
    seen, unseen = (sources.rows["likes"].where(each["likes"]).columns["at"] for each in masks)
    assert len(unseen) == 2 * 120
    assert max(seen) < min(unseen)


def test_unlinked_tables_share_no_space():
    made = data.catalogue(data.items(30))
    made["tables"]["shops"] = made["tables"]["items"]
    with pytest.raises(BadInput, match="share no space"):
        feat2vec.train(made).similar(table="items", id="i1", target="shops")
