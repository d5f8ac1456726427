"""A shop in one process. Each action goes both to the product and to `Promises`."""

import os
import time
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import count
from unittest.mock import patch

import numpy as np
import orjson
import pytest

from feat2vec import workflows
from feat2vec.model.fields.date import seconds_of
from feat2vec.model.inference.events import Events
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.query import Query, RecommendQuery
from feat2vec.service.index import versions
from feat2vec.service.index.files import open_index
from feat2vec.service.search.recommend import recommend
from feat2vec.service.search.similar import search
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import plan_import
from feat2vec.service.store.registry import Registry
from feat2vec.service.store.staging import Staging
from tests import data
from tests.service.store.promises import Promises
from tests.service.store.store import REFS

CONFIG = f"""
[model]
dim = 8
epochs = 1
[tables.items]
source = "items.jsonl"
id = "id"
fields = {{ title = "text", price = "number", stock = {{ type = "number", embed = false }} }}
[tables.users]
[tables.likes]
source = "likes.jsonl"
fields = {{ {REFS} }}
[tables.views]
source = "views-*.jsonl"
time = "at"
fields = {{ {REFS} }}
"""
REGULARS = [("regular0", "i0"), ("regular0", "i1"), ("regular1", "i1"), ("regular1", "i2")]
"""In every file of interactions, so that there is always something to train on."""
CLICKED = 1e10
"""Later than all dates."""


class Killed(BaseException):
    pass


def item(key, price, stock):
    return {"title": data.item(int(key[1:]))["title"], "price": price, "stock": stock}


class Shop:
    """No action may delete the items i0 to i2."""

    def __init__(self, site, items, likes, window):
        self.site, self.home, self.promises = site, site.home.migrate(), Promises()
        self.catalogue, self.config = site.home.catalogue, site.folder / "feat2vec.toml"
        self.window, self.days, self.minutes = window, count(), count()
        self.files, self.snapshot, self.trained_at = {}, None, {}
        self.config.write_text(CONFIG)
        self.export_items(items)
        self.export_likes(likes)
        self.export_views([])
        self.train()

    def export_items(self, items):
        self._export("items.jsonl", dict(items), [{"id": key} | items[key] for key in items])

    def export_likes(self, pairs):
        pairs = sorted({*REGULARS, *pairs})
        rows = [{"user": user, "item": key} for user, key in pairs]
        self._export("likes.jsonl", [("likes", *pair, None) for pair in pairs], rows)

    def export_views(self, pairs):
        """Adds a day's file, and drops the one that is too old."""
        day, start = next(self.days), datetime(2020, 1, 1, 0, 0, 1)
        keys = [
            ("views", *pair, f"{(start + timedelta(minutes=next(self.minutes))).isoformat()}Z")
            for pair in [*REGULARS, *pairs]
        ]
        rows = [dict(zip(("user", "item", "at"), key[1:])) for key in keys]
        self._export(f"views-{day:03}.jsonl", keys, rows)
        if self.files.pop(old := f"views-{day - self.window:03}.jsonl", None):
            (self.site.folder / old).unlink()

    def _export(self, name, content, rows):
        data.write_lines(path := self.site.folder / name, rows)
        os.utime(path, (time.time(),) * 2)  # file times are coarser than the clock
        self.files[name] = content, next(self.promises.clock)

    def put(self, key, record):
        self.catalogue.put("items", self._table("items"), [{"id": key} | record])
        self.promises.put(key, dict.fromkeys(("title", "price", "stock")) | record)

    def put_user(self, key):
        self.catalogue.put("users", self._table("users"), [{"id": key}])
        self.promises.put(key, {})
        del self.promises.items[key]

    def patch(self, key, changes):
        outcome = self.catalogue.patch_many("items", self._table("items"), [{"id": key} | changes])
        assert outcome.changed == (key in self.promises.items)
        if outcome.changed:
            self.promises.patch(key, changes)

    def delete(self, table, key):
        if missing := self.catalogue.delete(self.snapshot.writable, table, key).missing:
            assert key not in self.promises.items
            assert not any(key in row for row in self.promises.interactions)
        self.promises.delete(key, is_known=not missing)

    def interact(self, table, user, key):
        self.catalogue.put(table, self._table(table), [{"user": user, "item": key}])
        self.promises.interact((table, user, key, None))

    def delete_pair(self, table, user, key):
        self.catalogue.delete_many(self.snapshot.writable, table, [{"user": user, "item": key}])
        self.promises.delete_pair((table, user, key))

    def _table(self, name):
        return self.snapshot.writable.tables[name]

    def train(self, meanwhile=lambda step: None, **options):
        """`meanwhile` is called with a count before each of the trainer's transactions. It may
        write, or raise `Killed`, after which no further transaction starts."""
        with self._importing(meanwhile, options.get("source_wins", False)) as trainer:
            workflows.train(trainer, self.config, workflows.Options(**options), lambda *_: None)

    def import_only(self, meanwhile=lambda step: None, source_wins=False):
        """What `train --no-promote` does to the records, at a fraction of its cost."""
        with self._importing(meanwhile, source_wins) as trainer:
            sources = read_sources(*read_config(self.config))
            plan = plan_import(trainer.catalogue, sources, source_wins=source_wins)
            with plan.committing(trainer.database):
                pass

    @contextmanager
    def _importing(self, meanwhile, source_wins):
        """The trainer gets a home of its own to connect through, as another process would."""
        trainer = Home(self.home.path, self.site.database_url)
        writing, commit, steps = trainer.database.writing, Staging.commit, count()
        begin, erased_before, is_killed = Staging.begin, set(), False
        planned_at, skipped_at = next(self.promises.clock), {}

        def interrupted():
            nonlocal is_killed
            if is_killed:
                raise Killed
            try:
                meanwhile(next(steps))
            except Killed:
                is_killed = True
                raise
            return writing()

        def begin_both(staging):
            erased_before.update(self.promises.erased_rows)
            skipped_at.update(self.promises.skipped_at)
            begin(staging)

        def commit_both(*arguments):
            commit(*arguments)
            self._import_into_promises(source_wins, erased_before, skipped_at)

        trainer.database.writing = interrupted
        with patch.multiple(Staging, begin=begin_both, commit=commit_both), suppress(Killed):
            yield trainer
        trainer.database.engine.dispose()
        for entry in Registry(self.home.database).entries():
            self.trained_at.setdefault(entry.version, planned_at)
        self.restart()

    def _import_into_promises(self, source_wins, erased_before, skipped_at):
        files = dict(self.files)
        items, at = files.pop("items.jsonl")
        items = {key: record for key, record in items.items() if skipped_at.get(key, 0) < at}
        self.promises.import_items(items, at, source_wins)
        rows = {row: exported for content, exported in files.values() for row in content}
        rows = {row: at for row, at in rows.items() if all(skipped_at.get(k, 0) < at for k in row)}
        self.promises.import_interactions(rows, files["likes.jsonl"][1], erased_before)

    def can_roll_back(self):
        return len(Registry(self.home.database).history()) > 1

    def roll_back(self):
        workflows.roll_back(self.home)
        self.restart()

    def restart(self, compact=False):
        state = self.catalogue.state()
        folder = versions.rebuild(self.home, state.served, state.revision if compact else 0)
        self.snapshot = open_index(folder, self.home.load(state.served))

    def check_records(self):
        stored = {key: orjson.loads(text) for key, text in self.catalogue.scan("items")}
        assert stored == self._items()
        rows = [
            (table, row["user"], row["item"], row.get("at"))
            for table in ("likes", "views")
            for row in (orjson.loads(text) for _, text in self.catalogue.scan(table))
        ]
        assert Counter(rows) == Counter(self.promises.interactions), (
            self.promises.interactions ^ set(rows)
        )

    def check_searches(self, users):
        state, changes = self.catalogue.changes(self.snapshot.revision)
        self.snapshot = self.snapshot.after(changes, state.revision)
        self._check_erasure()
        items = self._items()
        records = [{"id": key} | items[key] for key in sorted(items)]
        vectors = dict(zip(sorted(items), self.snapshot.model.tables["items"].embed(records)))
        for most in (100, 50):
            cheap = [key for key in sorted(items) if items[key].get("price", np.inf) <= most]
            options = {"k": 1000, "filter": {"price": {"$lte": most}}}
            query = Query(table="items", id="i0", include=["record", "embedding"], **options)
            found = search(self.snapshot, query).results
            assert sorted(result["id"] for result in found) == [k for k in cheap if k != "i0"]
            assert found == sorted(found, key=lambda result: (-result["score"], result["id"]))
            for result in found:
                vector = vectors[key := result["id"]]
                assert result["record"] == {"id": key} | items[key]
                assert np.array_equal(result["embedding"], vector)
                # The last bit of a float32 sum depends on the order of its terms.
                assert result["score"] == pytest.approx(vector @ vectors["i0"], abs=1e-6)
            for user in users:
                self._check_recommendations(user, records, cheap, options)

    def _check_erasure(self):
        model = self.snapshot.model
        records = [{"id": key} for key in self.promises.unknown_to(self.trained_at[model.version])]
        assert not (records and model.tables["items"].embed(records).any())

    def _check_recommendations(self, user, records, allowed, options):
        """Of a score, only the taste is known here: popularity is as of the last index build."""
        (recommender,), keys = self.snapshot.model.recommenders, [r["id"] for r in records]
        vectors = recommender.item_vectors(records, np.zeros(len(keys), np.float32))
        history, dim = self._history(user, keys, recommender), recommender.items.dim
        is_open = recommender.settings.has_baskets and CLICKED in history.times
        vector = recommender.user_vector(history, vectors[history.items], is_open).vector
        tastes, seen = vectors[:, :dim] @ vector[:dim], {keys[at] for at in history.items}

        plain = recommend(self.snapshot, RecommendQuery(user=user, **options)).results
        assert {result["id"] for result in plain} == set(allowed) - seen
        if not seen:
            return
        query = Query(table="users", id=user, target="items", include=["explanation"], **options)
        found = search(self.snapshot, query).results
        assert plain == [{"id": result["id"], "score": result["score"]} for result in found]
        assert found == sorted(found, key=lambda result: -result["score"])
        assert {r["id"]: r["explanation"].get("$taste", 0) for r in found} == pytest.approx(
            {key: tastes[keys.index(key)] for key in allowed if key not in seen}, abs=1e-5
        )

    def _history(self, user, keys, recommender):
        """Where users fill baskets, all clicks are in one that is still open."""

        def moment(row):
            if row[0] == "likes":
                return -np.inf
            if row[3] is not None:
                return seconds_of(row[3])
            return CLICKED + (0 if recommender.settings.has_baskets else self.promises.written[row])

        rows = [row for row in self.promises.interactions if row[1] == user and row[2] in keys]
        return Events(
            np.zeros(len(rows), int),
            np.array([keys.index(row[2]) for row in rows], int),
            np.array([recommender.tables.index(row[0]) for row in rows], int),
            np.array(list(map(moment, rows)), float),
            np.ones(len(rows), np.float32),
        ).consolidated()[0]

    def _items(self):
        return {
            key: {field: value for field, value in record.items() if value is not None}
            for key, record in self.promises.items.items()
        }
