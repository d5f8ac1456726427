"""Histories in one process, where a snapshot's state can be compared with a rebuilt one."""

import random

import numpy as np
import pytest

import feat2vec
from feat2vec.model.arrays.columns import fingerprint
from feat2vec.query import RecommendQuery
from feat2vec.service.index import versions
from feat2vec.service.index.files import open_index
from feat2vec.service.search.recommend import recommend
from tests import data
from tests.programs import Site

COUNTERS = """time = "step"
weight = "stars"
[tables.likes.fields]
step = { type = "number", embed = false }
"""
REFS = 'user = { type = "ref", table = "users" }\nitem = { type = "ref", table = "items" }\n'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    likes = [like | {"step": step, "stars": 1} for step, like in enumerate(data.likes(10, 60, 5))]
    site = Site(tmp_path_factory.mktemp("steps")).fill(data.items(60), likes)
    config = site.folder / "feat2vec.toml"
    config.write_text(config.read_text().rpartition("fields = ")[0] + COUNTERS + REFS)
    site.train()
    yield site
    site.close()


def rebuilt(site):
    state = site.home.catalogue.state()
    folder = versions.rebuild(site.home, state.served, state.revision)
    return open_index(folder, site.home.load(state.served))


def caught_up(site, snapshot):
    state, changes = site.home.catalogue.changes(snapshot.revision)
    return snapshot.after(changes, state.revision)


def put(site, snapshot, *rows, table="likes"):
    site.home.catalogue.put(table, snapshot.writable.tables[table], rows)


def history(snapshot, user):
    events = snapshot.history(snapshot.relations[0], user, snapshot.views["items"]).events
    return list(zip(events.items.tolist(), events.weights.tolist()))


def test_rows_without_a_counter_keep_their_order_like_a_request(site):
    snapshot, clicks = rebuilt(site), ["i9", "i2", "i5"]
    as_request = recommend(snapshot, RecommendQuery(user="u1", history=clicks)).results
    before = history(snapshot, "u1")
    put(site, snapshot, *({"user": "u1", "item": key} for key in ["i5", *clicks[:2]]))
    put(site, snapshot, {"user": "u1", "item": "i5"})
    for later in (caught_up(site, snapshot), caught_up(site, snapshot), rebuilt(site)):
        assert history(later, "u1") == before + [(fingerprint(key), 1) for key in clicks]
    assert recommend(caught_up(site, snapshot), RecommendQuery(user="u1")).results == as_request
    assert history(snapshot, "u1") == before


def test_any_writes_give_the_histories_of_a_rebuilt_index(site):
    draw, snapshot, catalogue = random.Random(0), rebuilt(site), site.home.catalogue
    users, items = ["u2", "u3", "guest"], ["i2", "i3", "i8", "i9", "new"]
    for step in range(1000, 1150):
        pair, kind = {"user": draw.choice(users), "item": draw.choice(items)}, draw.random()
        if kind < 0.7:
            when = draw.choice([{}, {"step": step}])
            put(site, snapshot, pair | when | {"stars": draw.choice([-1, 0, 1, 1, 2, 3])})
        elif kind < 0.8:
            catalogue.delete_many(snapshot.writable, "likes", [pair])
        elif kind < 0.86:
            ref = draw.choice(list(pair))
            catalogue.delete_many(snapshot.writable, f"{ref}s", [{"id": pair[ref]}])
        else:
            put(site, snapshot, {"id": pair["item"], "brand": "brand1x1"}, table="items")
        if step % 10 == 9 or draw.random() < 0.5:
            snapshot = caught_up(site, snapshot)
        if step % 10 == 9:
            fresh = rebuilt(site)
            for user in users:
                assert history(snapshot, user) == history(fresh, user)
                query = RecommendQuery(user=user, only_seen=True, k=100)
                live, built = (
                    {r["id"] for r in recommend(s, query).results} for s in (snapshot, fresh)
                )
                assert live == built
            snapshot = draw.choice([snapshot, fresh])


def test_a_rolled_back_model_excludes_what_a_later_table_holds(sqlite_site):
    site = sqlite_site.fill(data.items(30), data.likes(10, 30, 3))
    first = site.train()
    data.write_lines(site.folder / "views.jsonl", [{"user": "u1", "item": "i0"}])
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write(f'[tables.views]\nsource = "views.jsonl"\n[tables.views.fields]\n{REFS}')
    site.train(force=True)
    snapshot = open_index(versions.rebuild(site.home, first), site.home.load(first))
    put(site, snapshot, {"user": "u1", "item": "i2"}, table="views")
    found = recommend(caught_up(site, snapshot), RecommendQuery(user="u1", k=30)).results
    assert len(found) == 25 and not {"i0", "i2"} & {result["id"] for result in found}


def test_labelled_interactions_recommend_by_vectors_or_counts(tmp_path):
    rows = [like | {"stars": len(like["item"])} for like in data.likes(20, 60, 5)]
    config = data.catalogue(data.items(60), epochs=2)
    label = {"field": "stars", "task": "regression"}
    config["tables"] |= {
        "users": {},
        "likes": {"source": rows, "fields": data.REFS, "label": label},
    }
    feat2vec.train(config).save(tmp_path / "model")
    model = feat2vec.load(tmp_path / "model")
    for found, expected in [
        (model.recommend(user="u1"), model.similar(table="users", id="u1", target="items")),
        (
            model.recommend(history=["i1", "i2"]),
            model.similar(table="items", positive=["i1", "i2"]),
        ),
    ]:
        assert found == [hit | {"score": pytest.approx(hit["score"], abs=1e-5)} for hit in expected]
    counts = np.bincount([int(row["item"][1:]) for row in rows], minlength=60)
    assert [counts[int(r["id"][1:])] for r in model.recommend(k=60)] == sorted(counts)[::-1]
