"""Sources with three tables of interactions, and a store that imports them without training."""

import os
import time
from datetime import date, timedelta

from feat2vec.model.records import parse_records
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.service.store.imports import plan_import
from feat2vec.service.store.tables import records
from tests import data

REFS = 'user = { type = "ref", table = "users" }, item = { type = "ref", table = "items" }'
TABLES = f"""
[tables.users]
[tables.likes]
source = "likes.jsonl"
weight = "w"
fields = {{ {REFS} }}
[tables.plays]
source = "plays.jsonl"
time = "at"
fields = {{ {REFS}, at = {{ type = "number", embed = false }} }}
[tables.views]
source = "views.jsonl"
time = "at"
weight = "w"
fields = {{ {REFS} }}
"""


def row(user, item, at=None, **more):
    return {"user": user, "item": item} | ({} if at is None else {"at": at}) | more


def day(number):
    return str(date(2020, 1, 1) + timedelta(number))


def export(site, table, rows, at=None):
    """File times are coarser than the clock, so they are set."""
    data.write_lines(path := site.folder / f"{table}.jsonl", rows)
    os.utime(path, (at or time.time(),) * 2)


def fill(site, **tables):
    site.fill(data.items(60), model="epochs = 1")
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write(TABLES)
    for table, first in (("likes", {"w": 1}), ("plays", {"at": 1}), ("views", {"at": day(0)})):
        export(site, table, [row("u0", "i0", **first) | {"w": 1}, *tables.get(table, [])])
    return site


def stored(site, table, user):
    """The keys of a user's rows, without the user, and with | between their parts."""
    keys = (key.split("\x1f") for key, _ in site.home.catalogue.scan(table))
    return sorted("|".join(key[:1] + key[2:]) for key in keys if key[1] == user)


def rows_naming(site, id):
    with site.home.database.reading() as connection:
        found = connection.execute(records.select().where(records.c.table_name != "users"))
        return [each.key for each in found if id in each.key.split("\x1f")]


class Store:
    """A database that takes writes and imports, without the cost of training or serving."""

    def __init__(self, site, **tables):
        self.site, self.catalogue = fill(site, **tables), site.home.migrate().catalogue
        self.config = site.folder / "feat2vec.toml"
        self.load()

    def plan(self, **options):
        sources = read_sources(*read_config(self.config), self.catalogue.schema())
        return plan_import(self.catalogue, sources, **options)

    def apply(self, plan):
        with plan.committing(self.site.home.database):
            pass

    def load(self, **options):
        self.apply(plan := self.plan(**options))
        for name, table in plan.schema.tables.items():
            assert dict(plan.dataset[name].keyed()) == dict(
                self.catalogue.rows(name, table).keyed()
            )
        assert self.plan().id == plan.id
        return plan

    def put(self, name, *rows):
        table = self.catalogue.schema().tables[name]
        return self.catalogue.put(name, table, parse_records(table, rows))

    def patch(self, key, **changes):
        self.catalogue.patch("items", self.catalogue.schema().tables["items"], key, changes)

    def get(self, key):
        return self.catalogue.get("items", key)

    def export_items(self, changes, at=None):
        """Exports the first items with these changes. None drops an item."""
        items = (item for item in data.items(60) if changes.get(item["id"], {}) is not None)
        export(self.site, "items", [item | changes.get(item["id"], {}) for item in items], at)

    def edit_config(self, old, new):
        text = self.config.read_text()
        assert old in text
        self.config.write_text(text.replace(old, new))

    def delete(self, name, *named):
        assert not self.catalogue.delete_many(self.catalogue.schema(), name, named).missing

    def after_export(self, table, rows, at=None):
        """The keys of the user `u` once a source with these rows is imported."""
        export(
            self.site, table, [row("u0", "i0", 1 if table == "plays" else day(0), w=1), *rows], at
        )
        self.load()
        return stored(self.site, table, "u")
