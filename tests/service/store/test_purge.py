"""`models prune` takes erased records out of SQLite's files, while writes go on."""

import random
import sqlite3
import tarfile
from contextlib import closing, suppress
from itertools import count

import pytest
import sqlalchemy as sa

from feat2vec.service.store import staging
from feat2vec.service.store.home import Home
from feat2vec.service.store.tables import records
from tests.programs import Site
from tests.service.store.shop import Killed
from tests.service.store.store import Store, row
from tests.service.store.test_erasure import RELEASE, holders


@pytest.fixture
def store(sqlite_site):
    """Has erased enough rows in random order for the B-tree to have moved them between pages."""
    store, draw = Store(sqlite_site), random.Random(0)
    keys = [f"k{draw.random()}" for _ in range(3000)]
    for start in range(0, len(keys), 1000):
        chosen = keys[start : start + 1000]
        store.put("items", *({"id": k, "title": "secret " * draw.randrange(1, 40)} for k in chosen))
        store.put("items", *({"id": f"{key}+", "title": "stays"} for key in chosen))
    store.delete("items", *({"id": key} for key in keys))
    store.apply(store.plan())
    return store


def purge(store, meanwhile):
    """`meanwhile` is called with a count before each transaction."""
    other, steps = Home(store.site.home.path), count()
    writing = other.database.writing
    other.database.writing = lambda: (meanwhile(next(steps)), writing())[1]
    with suppress(Killed):
        other.catalogue.purge()
    other.database.engine.dispose()


def ask(store, sql):
    with store.site.home.database.reading() as connection:
        return connection.exec_driver_sql(sql).all()


def layout(store):
    objects = ask(store, "SELECT name, tbl_name FROM sqlite_master")
    return sorted((name.removesuffix("_2"), table) for name, table in objects)


def test_the_files_hold_nothing_of_erased_records(store):
    home = store.site.home
    with home.database.reading() as reader:  # keeps the log from being deleted
        assert reader.scalar(sa.select(sa.func.count()).select_from(records))
        assert holders(b"secret", home.path)
        store.catalogue.purge()
        assert (home.path / "catalogue.sqlite-wal").exists()
        assert not holders(b"secret", home.path)


def test_no_write_between_its_transactions_is_lost(store, monkeypatch):
    monkeypatch.setattr(staging, "MAX_BATCH", 1000)
    expected, before = dict(store.catalogue.scan("items")), layout(store)
    keys, draw, likes = sorted(expected), random.Random(0), set()

    def write(step):
        key = draw.choice(keys)
        store.put("items", {"id": key, "price": step}, {"id": f"{key}{step}"})
        expected.update({key: f'{{"price":{step}}}', f"{key}{step}": "{}"})
        store.put("likes", row(f"fan{step}", "i1"), row(f"gone{step}", "i1"))
        likes.add(f"i1\x1ffan{step}")
        if step:
            store.delete("users", {"id": f"gone{step - 1}"})

    purge(store, write)
    assert len(likes) > 20, "it takes many transactions"
    assert dict(store.catalogue.scan("items")) == expected
    stored = {key for key, _ in store.catalogue.scan("likes")}
    assert stored == likes | {"i0\x1fu0", f"i1\x1fgone{len(likes) - 1}"}
    assert layout(store) == before
    assert ask(store, "PRAGMA integrity_check") == [("ok",)]


def test_the_next_one_finishes_what_killed_ones_left(store):
    expected, before = dict(store.catalogue.scan("items")), layout(store)
    for last in (4, 8, 14, 18, 24):

        def kill(step, last=last):
            if step == last:
                raise Killed

        purge(store, kill)
        store.put("items", {"id": f"after{last}"})
        expected[f"after{last}"] = "{}"
    store.catalogue.purge()
    assert dict(store.catalogue.scan("items")) == expected
    assert layout(store) == before
    assert not holders(b"secret", store.site.home.path)


def test_free_pages_of_release_0_1_are_cleared_too(tmp_path):
    with tarfile.open(RELEASE) as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "sqlite/home/catalogue.sqlite")) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute(
            "INSERT INTO records (table_name, key, data) VALUES ('items', 'x', ?)",
            ["secret " * 100_000],
        )
        database.commit()
        database.execute("DELETE FROM records WHERE key = 'x'")
        database.commit()
    site = Site(tmp_path / "sqlite")
    assert holders(b"secret", site.home.path)
    site.home.migrate().catalogue.purge()
    assert not holders(b"secret", site.home.path)
    site.close()
