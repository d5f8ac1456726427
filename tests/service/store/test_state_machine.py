"""Random writes, imports, compactions, swaps and restarts, against a model made of dicts."""

import os
import time

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from feat2vec import workflows
from feat2vec.model.inference.events import Events
from feat2vec.query import Query
from feat2vec.service.index import versions
from feat2vec.service.index.files import open_index
from feat2vec.service.search.similar import search
from tests import data
from tests.programs import Site

KEYS = st.sampled_from([f"i{number}" for number in range(4, 12)])
USERS = st.sampled_from(["u0", "u1"])
PRICES = st.integers(0, 100)
FIXED_LIKES = {("u0", "i0"), ("u1", "i1")}


def record(key, price):
    return data.item(int(key[1:])) | {"price": price}


class Shop(RuleBasedStateMachine):
    def __init__(self, site):
        super().__init__()
        self.site, self.catalogue, self.promotions = site, site.home.catalogue, 0
        self.source = {f"i{number}": number for number in range(8)}
        self.source_likes = FIXED_LIKES | {("u0", "i5"), ("u1", "i6")}
        self.imported, self.prices, self.deleted = {}, {}, set()
        self.likes = set()
        self.export()
        self.train(promote=True, meanwhile=None)

    def teardown(self):
        self.site.close()

    def spec(self, name):
        return self.snapshot.writable.tables[name]

    @rule(key=KEYS, price=PRICES)
    def put(self, key, price):
        self.catalogue.put("items", self.spec("items"), [record(key, price)])
        self.prices[key] = price
        self.deleted.discard(key)
        self.since_export.add(key)

    @rule(key=KEYS, price=PRICES)
    def patch(self, key, price):
        if key in self.prices:
            self.catalogue.patch("items", self.spec("items"), key, {"price": price})
            self.prices[key] = price
            self.since_export.add(key)

    @rule(key=KEYS, again=st.booleans())
    def delete(self, key, again):
        if key in self.prices:
            self.catalogue.delete(self.snapshot.writable, "items", key)
            del self.prices[key]
            self.deleted.add(key)
            self.erased_since_export.add(key)
            self.likes = {like for like in self.likes if like[1] != key}
            if again:
                self.put(key, 1)

    @rule(user=USERS, key=KEYS)
    def like(self, user, key):
        if key not in self.deleted:
            self.catalogue.put("likes", self.spec("likes"), [{"user": user, "item": key}])
            self.likes.add((user, key))

    @rule(key=KEYS, price=st.none() | PRICES)
    def edit_source(self, key, price):
        self.source = {k: p for k, p in (self.source | {key: price}).items() if p is not None}
        self.export()

    def export(self):
        likes = [{"user": user, "item": key} for user, key in sorted(self.source_likes)]
        self.site.fill([record(*pair) for pair in self.source.items()], likes, "epochs = 1")
        for name in ("items.jsonl", "likes.jsonl"):
            os.utime(self.site.folder / name, (time.time(), time.time()))
        self.since_export, self.erased_since_export = set(), set()

    @rule(promote=st.booleans(), meanwhile=st.none() | st.tuples(KEYS, st.booleans()))
    def train(self, promote, meanwhile):
        def during(stage, *_):
            if stage == "saving" and meanwhile:
                key, deletes = meanwhile
                self.delete(key, again=False) if deletes else self.put(key, 77)

        options = workflows.Options(promote=promote, force=True, allow_shrink=True)
        workflows.train(self.site.home, self.site.folder / "feat2vec.toml", options, during)
        for key in {*self.source, *self.imported} - self.since_export - self.deleted:
            if key not in self.source:
                del self.prices[key]
            elif self.source[key] != self.imported.get(key):
                self.prices[key] = self.source[key]
        self.imported = dict(self.source)
        blocked = self.deleted | self.erased_since_export
        self.likes |= {like for like in self.source_likes if like[1] not in blocked}
        self.promotions += promote
        self.restart(compact=False)

    @precondition(lambda self: self.promotions > 1)
    @rule()
    def roll_back(self):
        workflows.roll_back(self.site.home)
        self.promotions -= 1
        self.restart(compact=False)

    @rule(compact=st.booleans())
    def restart(self, compact):
        state = self.catalogue.state()
        folder = versions.rebuild(self.site.home, state.served, state.revision if compact else 0)
        self.snapshot = open_index(folder, self.site.home.load(state.served))

    @invariant()
    def searches_match_brute_force(self):
        state, changes = self.catalogue.changes(self.snapshot.revision)
        self.snapshot = self.snapshot.after(changes, state.revision)
        keys, model = sorted(self.prices), self.snapshot.model
        assert {key: self.catalogue.get("items", key)["price"] for key in keys} == self.prices
        records = [record(key, self.prices[key]) for key in keys]
        vectors = model.tables["items"].embed(records)
        likeness = dict(zip(keys, np.vecdot(vectors, vectors[0])))
        for most in (100, 50):
            cheap = [key for key in keys if self.prices[key] <= most]
            options = {"k": 20, "filter": {"price": {"$lte": most}}}
            found = search(self.snapshot, Query(table="items", id="i0", **options)).results
            ranked = sorted(cheap[1:], key=lambda key: -likeness[key])
            assert found == [{"id": key, "score": likeness[key]} for key in ranked]
            for user in ("u0", "u1"):
                self.check_recommendations(user, records, cheap, options)

    def check_recommendations(self, user, records, allowed, options):
        """Of a score, only the taste is known here: popularity is as of the last index build."""
        (recommender,), keys = self.snapshot.model.recommenders, [r["id"] for r in records]
        vectors = recommender.item_vectors(records, np.zeros(len(keys), np.float32))
        liked = np.flatnonzero([(user, key) in self.likes for key in keys])
        zeros = np.zeros(len(liked), int)
        history = Events(zeros, liked, zeros, zeros, np.ones(len(liked), np.float32))
        vector, dim = (
            recommender.user_vector(history, vectors[liked], False).vector,
            recommender.items.dim,
        )
        tastes = dict(zip(keys, vectors[:, :dim] @ vector[:dim]))
        query = Query(table="users", id=user, target="items", **options)
        plain = search(self.snapshot, query).results
        found = search(self.snapshot, query.model_copy(update={"include": ["explanation"]})).results
        assert plain == [{"id": result["id"], "score": result["score"]} for result in found]
        assert found == sorted(found, key=lambda result: -result["score"])
        assert {result["id"]: result["explanation"]["$taste"] for result in found} == pytest.approx(
            {key: tastes[key] for key in allowed if (user, key) not in self.likes}, abs=1e-5
        )


def test_any_history_gives_the_same_as_brute_force(tmp_path_factory, new_database):
    run_state_machine_as_test(
        lambda: Shop(Site(tmp_path_factory.mktemp("history"), new_database())),
        settings=settings(max_examples=25, stateful_step_count=30),
    )
