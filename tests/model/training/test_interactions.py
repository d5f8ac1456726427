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
from tests.model.helpers import ids, tokenised_of, with_likes

USERS = [{"id": f"u{n}", "club": f"club{n % 3}"} for n in range(240)]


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
    return feat2vec.train(with_likes(data.likes(240), users=USERS))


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


def test_the_report_scores_known_users_new_items_and_new_users_apart(model):
    tasks = {task["name"]: task["methods"] for task in model.report["tasks"]}
    kinds = ["known users", "new items", "new users", "new users, by attributes"]
    assert [name for name in tasks if name.startswith("likes")] == [f"likes: {k}" for k in kinds]
    known, new_items = tasks["likes: known users"], tasks["likes: new items"]
    assert list(known) == ["feat2vec", "popularity", "item neighbourhood"]
    assert known["feat2vec"]["recall10"] > 1.5 * known["popularity"]["recall10"]
    assert known["feat2vec"]["coverage"] > 3 * known["popularity"]["coverage"]
    assert new_items["feat2vec"]["ndcg10"] > 1.3 * new_items["popularity"]["ndcg10"]


def test_items_with_only_text():
    assert on_taste(feat2vec.train(with_likes(data.likes(), fields={"title": "text"}))) > 0.95


def test_the_sampled_softmax_learns_the_same(monkeypatch):
    monkeypatch.setattr(interactions, "MIN_NEGATIVES", 50)
    monkeypatch.setattr(interactions, "MAX_NEGATIVES", 50)
    assert on_taste(feat2vec.train(with_likes(data.likes()))) > 0.95


def test_weights_say_what_counts():
    draw = random.Random(0)
    noise = [
        {"user": f"u{n % 120}", "item": f"i{6 * draw.randrange(50) + (n + 1) % 6}", "w": 0.01}
        for n in range(1400)
    ]
    likes = [like | {"w": 100} for like in data.likes()] + noise
    assert (
        on_taste(feat2vec.train(with_likes(likes, weight="w")))
        > 0.95
        > 0.85
        > on_taste(feat2vec.train(with_likes(likes)))
    )


def test_context_shifts_what_a_user_gets():
    likes = [
        like | {"when": "day" if data.aisle(like["item"]) < 3 else "night"} for like in data.likes()
    ]
    model = feat2vec.train(with_likes(likes, more={"when": "category"}))
    for when, aisle in (("day", 1), ("night", 4)):
        results = model.similar(table="likes", record={"user": "u1", "when": when}, target="items")
        assert [data.aisle(result["id"]) for result in results].count(aisle) >= 8


def test_several_tables_of_interactions_teach_one_space():
    likes = data.likes()
    made = with_likes(likes[: len(likes) // 2])
    made["tables"]["purchases"] = {"source": likes[len(likes) // 2 :], "fields": data.REFS}
    assert on_taste(feat2vec.train(made), users=120) > 0.95


def test_unknown_ids_are_counted_and_a_wrong_column_is_refused():
    strays = [{"user": "u1", "item": f"gone{n}"} for n in range(3)]
    report = feat2vec.train(with_likes(data.likes() + strays)).report
    assert report["tables"]["likes"]["unknown_ids"] == {"item": {"count": 3, "example": "gone0"}}
    with pytest.raises(BadInput, match="items has no id 'gone0'"):
        feat2vec.train(with_likes(strays))


def held_out_likes(config):
    sources = read_sources(*read_config(config))
    masks = hold_out(sources.schema, sources.dataset())
    return [list(sources.rows["likes"].where(each["likes"]).records()) for each in masks]


def test_the_latest_interactions_are_the_ones_held_out():
    likes = [like | {"at": 1_700_000_000 + n} for n, like in enumerate(data.likes(count=150))]
    seen, unseen = held_out_likes(with_likes(likes, data.items(150), time="at"))
    assert len(unseen) == len(likes) // 20
    assert max(like["at"] for like in seen) < min(like["at"] for like in unseen)


def test_repeated_rows_are_held_out_together():
    def pairs(rows):
        return {(like["user"], like["item"]) for like in rows}

    likes, items = data.likes(count=150), data.items(150)
    once, thrice = (held_out_likes(with_likes(likes * n, items)) for n in (1, 3))
    assert len(once[1]) > 200
    assert pairs(thrice[1]) == pairs(once[1])
    assert not pairs(thrice[0]) & pairs(thrice[1])


def test_dislikes_are_seen_and_never_liked():
    draw, rows = random.Random(0), []
    for user in range(120):
        for aisle, weight, count in ((user % 6, 1, 5), ((user + 1) % 6, -1, 10)):
            chosen = draw.sample(range(aisle, 300, 6), count)
            rows += [{"user": f"u{user}", "item": f"i{n}", "w": weight} for n in chosen]
    model = feat2vec.train(with_likes(rows, weight="w"))
    for user in range(12):
        assert {data.aisle(key) for key in ids(model.recommend(user=f"u{user}"))} == {user % 6}
    assert len(model.recommend(user="u0", k=1000)) == 300 - 15


def test_the_order_in_time_says_what_comes_next():
    """Everyone walks through the aisles in a circle, so only the last item tells the next."""
    draw = random.Random(0)
    rows = [
        {"user": f"u{user}", "item": f"i{6 * draw.randrange(50) + (user + step) % 6}", "at": step}
        for user in range(200)
        for step in range(12)
    ]
    counter = {"at": {"type": "number", "embed": False}}
    model = feat2vec.train(with_likes(rows, more=counter, time="at"))
    for history, following in ((["i0", "i1", "i2"], 3), (["i2", "i3", "i0"], 1)):
        assert {data.aisle(key) for key in ids(model.recommend(history=history))} == {following}


@pytest.fixture(scope="module")
def grocer():
    """Each weekly basket holds two of the customer's three staples, and a pair that goes together.
    i290 sold best all along, and i291 only in the last weeks."""
    draw, rows = random.Random(0), []
    for user in range(150):
        for week in range(10):
            pair = 2 * draw.randrange(50)
            basket = [pair, pair + 1, *draw.sample(staples(user), 2)]
            basket += [290] * (draw.random() < 0.3) + [291] * (week >= 8 and draw.random() < 0.9)
            at = 1_700_000_000 + 604_800 * week + 60 * user
            rows += [{"user": f"u{user}", "item": f"i{n}", "at": at} for n in basket]
    return feat2vec.train(with_likes(rows, time="at"))


def staples(user):
    return random.Random(user).sample(range(100, 290), 3)


def test_a_basket_is_completed(grocer):
    found = [ids(grocer.recommend(history=[f"i{n}"], k=3)) for n in range(0, 100, 2)]
    assert np.mean([f"i{2 * n + 1}" in top for n, top in enumerate(found)]) > 0.9


def test_what_people_buy_again_comes_first(grocer):
    for user in range(10):
        found = ids(grocer.recommend(user=f"u{user}", exclude_seen=False, k=6))
        assert {f"i{n}" for n in staples(user)} <= set(found)


def test_what_is_popular_is_what_sells_now(grocer):
    assert ids(grocer.recommend(k=2)) == ["i291", "i290"]


def test_a_saved_recommender_answers_the_same(model, tmp_path):
    model.save(tmp_path / "saved")
    for query in ({"user": "u1"}, {"record": {"club": "club2"}}, {"history": ["i4"]}):
        assert feat2vec.load(tmp_path / "saved").recommend(**query) == model.recommend(**query)


def test_unlinked_tables_share_no_space():
    made = data.catalogue(data.items(30))
    made["tables"]["shops"] = made["tables"]["items"]
    with pytest.raises(BadInput, match="share no space"):
        feat2vec.train(made).similar(table="items", id="i1", target="shops")


def test_a_declared_weight_is_no_context():
    """As context, it would give away in training what a request cannot know."""
    likes = [row | {"n": 1, "device": "phone"} for row in data.likes()]
    config = with_likes(likes, more={"n": "number", "device": "category"}, weight="n")
    assert list(tokenised_of(config).schema.tables["likes"].embedded) == ["device"]
