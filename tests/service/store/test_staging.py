"""An import of many transactions is all or none, and writes go on between them."""

from itertools import count

import pytest

from feat2vec.model.errors import Conflict
from feat2vec.service.store import staging
from feat2vec.service.store.home import Home
from tests.service.store.shop import Killed
from tests.service.store.store import Store, export, row, rows_naming


@pytest.fixture
def store(site, monkeypatch):
    for limit in ("MIN_BATCH", "MAX_BATCH"):
        monkeypatch.setattr(staging, limit, 20)
    return Store(site)


def plan_prices(store, price):
    """Changes every item, and replaces the likes of `u`."""
    store.export_items({f"i{number}": {"price": price} for number in range(60)})
    export(store.site, "likes", [row("u", f"i{n}", w=price) for n in range(price % 2, 60, 2)])
    return store.plan()


def prices(store):
    """All the prices and weights that a scan, a GET and a page show."""
    tables = store.catalogue.schema().tables
    scanned = store.catalogue.rows("items", tables["items"]).columns["price"]
    page = store.catalogue.interactions("likes", tables["likes"], {"user": "u"}, 100, None).records
    assert (len(scanned), len(page)) == (60, 30)
    return {*scanned, store.get("i0")["price"], store.get("i9")["price"], *(r["w"] for r in page)}


def commit(store, plan, before_transaction):
    database, steps = Home(store.site.home.path, store.site.database_url).database, count()
    writing = database.writing
    database.writing = lambda: (before_transaction(next(steps)), writing())[1]
    try:
        with plan.committing(database):
            pass
    finally:
        database.engine.dispose()


def test_readers_see_all_or_none_and_writes_go_on(store):
    store.apply(plan_prices(store, 1))
    seen = []

    def read_and_write(step):
        seen.append(prices(store))
        store.patch(f"i{59 - step}", brand="written")
        store.put("plays", row("u", "i1", step))

    commit(store, plan_prices(store, 2), read_and_write)
    before = seen.count({1})
    assert seen == [{1}] * before + [{2}] * (len(seen) - before) and 8 < before < len(seen) - 5
    assert prices(store) == {2}
    assert {store.get(f"i{59 - step}")["brand"] for step in range(len(seen))} == {"written"}


def test_an_import_ends_although_more_than_a_batch_is_written_between_its_transactions(store):
    store.apply(plan_prices(store, 1))

    def write(step):
        assert step < 150
        if store.catalogue.state().import_id != plan.id:
            for key in ("i1", "i2", "i3"):
                store.put("plays", *(row("u", key, 100 * step + n) for n in range(11)))

    commit(store, plan := plan_prices(store, 2), write)
    assert prices(store) == {2}


@pytest.mark.parametrize("step", [0, 10, 15], ids=["planned", "staged", "committed"])
def test_a_delete_during_an_import_erases_the_interactions_that_it_brings(store, step):
    def erase_and_restore(now):
        if now == step:
            store.delete("users", {"id": "u"})
            store.delete("items", {"id": "i2"})
            store.put("users", {"id": "u"})

    store.apply(plan_prices(store, 1))
    commit(store, plan_prices(store, 2), erase_and_restore)
    assert rows_naming(store.site, "u") == []
    store.apply(plan_prices(store, 2))
    assert rows_naming(store.site, "u") == []
    assert "i2" not in dict(store.catalogue.scan("items"))


@pytest.mark.parametrize(("last_step", "expected"), [(5, 1), (15, 2)])
def test_the_next_import_clears_up_after_a_killed_one(store, last_step, expected):
    store.apply(plan_prices(store, 1))

    def kill(step):
        if step > last_step:
            raise Killed

    with pytest.raises(Killed):
        commit(store, plan_prices(store, 2), kill)
    with store.site.home.database.reading() as connection:
        assert connection.execute(staging.staged.select()).all()
    assert prices(store) == {expected}
    store.apply(plan_prices(store, 1))
    assert prices(store) == {1}


@pytest.mark.parametrize("step", [0, 5])
def test_of_two_imports_at_once_the_one_that_is_overtaken_fails(store, step):
    store.apply(plan_prices(store, 1))
    slow, fast = plan_prices(store, 2), plan_prices(store, 3)
    with pytest.raises(Conflict, match="another import"):
        commit(store, slow, lambda now: now == step and store.apply(fast))
    assert prices(store) == {3}
