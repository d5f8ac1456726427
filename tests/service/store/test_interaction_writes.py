"""Bulk writes, the keys of interactions, a record's interactions, and what imports make of them.

The tests of a database share one server, and each keeps to users and items of its own.
"""

import asyncio
import os
import time

import pytest

import feat2vec
from feat2vec.model.errors import BadInput
from feat2vec.model.fields.date import iso_of, seconds_of
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from tests import data
from tests.programs import Site
from tests.service.store.store import Store, day, export, fill, row, rows_naming, stored


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def served(request, tmp_path_factory):
    url = "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    site = fill(
        Site(tmp_path_factory.mktemp("writes"), url),
        likes=[*[row("repeats", "i1", w=-1)] * 3, *[row("withdraws", "i1")] * 5, row("u0", "i2")],
        plays=[row("counts", "i1", at) for at in (9, 10, 10, -2.5)],
        views=[row("deletes", f"i{n}", day(at)) for n in (1, 2) for at in (1, 1, 2)],
    )
    site.train()
    site.serve("--write-keys", "writer", "--read-keys", "reader")
    site.servers[0].http.headers["Authorization"] = "Bearer writer"
    yield site
    site.close()


@pytest.fixture
def server(served):
    return served.servers[0]


def delete(server, table, *named, status=200):
    return server.ask("POST", f"/tables/{table}/delete", {"records": named}, status)


def listing(server, table, query):
    found, after = [], ""
    while True:
        page = server.ask("GET", f"/tables/{table}/records?{query}{after}")
        found += page["records"]
        if page["next"] is None:
            return found
        after = f"&after={page['next']}"


def feed(site, answer):
    changes = site.home.catalogue.changes(answer["revision"] - 1)[1]
    times = [change.written_at for change in changes]
    assert times == sorted(set(times))
    return [(change.key.replace("\x1f", "|"), change.data is not None) for change in changes]


def test_a_bulk_patch_skips_unknown_ids_and_is_all_or_none(server):
    def patch(*patches, table="items", status=200):
        return server.ask("PATCH", f"/tables/{table}/records", {"records": patches}, status)

    answer = patch({"id": "i10", "price": 777, "tags": None}, {"id": 404}, {"id": "i11"})
    assert (answer["patched"], answer["missing"]) == (2, ["404"])
    assert server.record("i10").keys() == data.item(10).keys() - {"tags"}
    assert server.ids(table="items", id="i11", filter={"price": 777}) == ["i10"]
    for bad, field in (({"id": "x", "price": "low"}, "price"), ({}, "id"), ({"id": "i10"}, "id")):
        error = patch({"id": "i10", "price": 1}, bad, status=422)
        assert (error["message"][:8], error["field"]) == ("record 1", field)
    assert server.record("i10")["price"] == 777
    assert patch(row("u0", "i0"), table="likes", status=422)["field"] == "table"


def test_a_bulk_delete_erases_records_with_their_interactions(served, server):
    server.put(row("leaves", "i20"), row("leaves", "i1"), row("stays", "i21"), table="views")
    delete(server, "views", row("leaves", "i1"))
    assert delete(server, "items", "i21", ["i22"], status=422)["message"].startswith("record 1")
    answer = delete(server, "items", "i21", {"id": "i22"}, "i21", 404)
    assert (answer["deleted"], answer["missing"]) == (2, ["404"])
    assert not {"i21", "i22"} & set(server.ids(table="items", id="i1", k=100))
    assert feed(served, delete(server, "users", "leaves")) == [("leaves", False)]
    assert rows_naming(served, "leaves") == rows_naming(served, "stays") == []


def test_deleting_needs_a_write_key(server):
    reader = {"Authorization": "Bearer reader"}
    for path in ("/tables/items/delete", "/tables/items/delet%65", "/tables/items/delete%0A"):
        assert server.http.post(path, json={"records": ["i1"]}, headers=reader).status_code == 403
    assert server.http.get("/tables/likes/records?user=u0", headers=reader).status_code == 200


def test_interactions_are_deleted_by_refs_and_time(served, server):
    unknown = [row("deletes", "i1", day(9)), row("deletes", "i3")]
    answer = delete(server, "views", row("deletes", "i1", "2 Jan 2020"), *unknown)
    assert (answer["deleted"], answer["missing"]) == (2, unknown)
    key = f"i1|deletes|{day(1)}"
    assert feed(served, answer) == [(key, False), (f"{key}|#1", False)]

    server.put(row("deletes", "i2"), table="views")
    answer = delete(server, "views", row("deletes", "i2"), row("deletes", "i2", day(2)))
    assert (answer["deleted"], answer["missing"]) == (4, [])
    times = ["", day(1), f"{day(1)}|#1", day(2)]
    assert feed(served, answer) == [(f"i2|deletes|{at}", False) for at in times]
    assert listing(server, "views", "user=deletes") == [row("deletes", "i1", day(2))]
    assert delete(server, "views", {"user": "deletes"}, status=422)["field"] == "item"
    assert delete(server, "views", "deletes", status=422)["field"] == "records.0"


def test_a_put_replaces_the_rows_that_a_source_repeats(served, server):
    answer = server.put(row("repeats", "i1", w=-2), table="likes")
    changes = [("i1|repeats|#1", False), ("i1|repeats|#2", False), ("i1|repeats", True)]
    assert feed(served, answer) == changes
    assert listing(server, "likes", "user=repeats") == [row("repeats", "i1", w=-2)]
    body = {"records": [row("repeats", "i1", w=-1e13)]}
    assert server.ask("PUT", "/tables/likes/records", body, 422)["field"] == "w"


def test_weight_zero_without_a_time_withdraws_the_pair(served, server):
    server.put(row("withdraws", "i1", w=0), table="likes")
    assert stored(served, "likes", "withdraws") == []
    steps = [(day(1), 1), (None, 0), (day(2), 1), (day(3), 0)]
    server.put(*(row("withdraws", "i1", at, w=w) for at, w in steps), table="views")
    assert stored(served, "views", "withdraws") == [f"i1|{day(2)}", f"i1|{day(3)}"]


@pytest.mark.parametrize(("table", "old"), [("views", day(1)), ("plays", 7), ("likes", None)])
def test_rows_without_a_time_keep_the_order_of_writing(served, server, table, old):
    started, catalogue = time.time(), served.home.catalogue
    server.put(row("clicks", "i9", old), table=table)
    server.put(*(row("clicks", f"i{n}") for n in (3, 5, 1, 3, 2)), table=table)
    server.put(row("clicks", "i5"), table=table)
    expected = ["i9", "i1", "i3", "i2", "i5"]
    newest = listing(server, table, "user=clicks&limit=2")
    assert newest == [row("clicks", i, old if i == "i9" else None) for i in reversed(expected)]
    last = list(catalogue.rows(table, catalogue.schema().tables[table]).records())[-5:]
    assert [record["item"] for record in last] == expected
    times = [record.get("at") for record in last[1:]]
    if table == "views":
        assert sorted({started, *map(seconds_of, times)}) == [started, *map(seconds_of, times)]
    else:
        assert times == [None] * 4


def test_a_records_interactions_come_newest_first(server):
    times = ["2099-01-01", None, "2020-01-01T00:00:00.000002Z", "2020-01-01T00:00:00.000001Z"]
    rows = [row("pagé 1", "i30", at) for at in [*times, day(0), "1960-05-05T10:00:00Z"]]
    server.put(*rows, row("pagé", "i31"), table="views")
    for query in ("user=pagé 1&limit=1", "item=i30&limit=4", "item=i30&user=pagé 1"):
        assert listing(server, "views", query) == rows
    counters = [record["at"] for record in listing(server, "plays", "user=counts&limit=1")]
    assert counters == [10, 10, 9, -2.5]
    assert listing(server, "views", "user=nobody") == []


@pytest.mark.parametrize(
    ("path", "status", "field"),
    [
        ("views/records", 422, None),
        ("views/records?user=", 422, "user"),
        ("views/records?user=1&user=2", 422, "user"),
        ("views/records?user=1&w=2", 422, "w"),
        ("views/records?user=1&limit=0", 422, "limit"),
        ("views/records?user=1&after=é", 422, "after"),
        ("views/records?user=1&after=WzFd", 422, "after"),
        ("views/records?user=1&model=older", 409, "model"),
        ("items/records?id=i1", 422, "table"),
        ("nothing/records?user=1", 404, "table"),
    ],
)
def test_a_bad_listing_names_its_parameter(server, path, status, field):
    assert server.ask("GET", f"/tables/{path}", status=status)["field"] == field


def test_both_clients_split_and_page(server):
    rows = [row("a&b", "i40", day(number)) for number in range(1100)]

    async def ask():
        async with feat2vec.AsyncClient(server.url, key="writer") as client:
            assert await client.interactions("views", {"item": "i40"}, limit=1) == rows[-1:]
            assert (await client.patch_many("items", [{"id": "i40"}])).changed == 1
            return await client.delete_many("views", rows[:50])

    with feat2vec.Client(server.url, key="writer") as client:
        client.upsert("views", rows)
        assert client.interactions("views", {"user": "a&b"}) == rows[::-1]
        assert asyncio.run(ask()).changed == 50
        assert client.delete_many("views", rows)[1:] == (1050, rows[:50])
        assert client.patch_many("items", [{"id": "i40"}, {"id": "no"}])[1:] == (1, ["no"])


def test_a_deletion_outlasts_training(served, server):
    def offered():
        return server.ids(table="users", id="u0", target="items", k=100)

    assert "i0" not in offered()
    for table in ("likes", "plays", "views"):
        delete(server, table, row("u0", "i0"))
        os.utime(served.folder / f"{table}.jsonl", (time.time(),) * 2)
    served.train(force=True)
    assert "i0" in offered()


def test_no_import_brings_back_a_deleted_pair_but_later_rows_count(site):
    old, soon = [row("u", "i1", day(1))] * 2, iso_of(time.time() + 600)
    store = Store(site, views=old, likes=[row("u", "i1")], plays=[row("u", "i1", 5)])
    for table in ("views", "likes", "plays"):
        store.delete(table, row("u", "i1"))
    views = [*old, row("u", "i1", day(2)), row("u", "i1"), row("u", "i1", soon)]
    assert store.after_export("views", views) == [f"i1|{soon}"]
    assert store.after_export("plays", [row("u", "i1", at) for at in (4, 5, 6)]) == ["i1|6"]
    assert store.after_export("likes", [row("u", "i1")] * 2) == []
    store.put("views", old[0])
    store.put("likes", row("u", "i1"))
    assert store.after_export("views", views) == [f"i1|{day(1)}", f"i1|{soon}"]
    assert store.after_export("likes", [row("u", "i1")] * 2) == ["i1"]


def test_a_row_deleted_by_its_time_stays_deleted_with_its_repeats(site):
    rows = [row("u", "i1", day(1)), row("u", "i1", day(2))]
    store = Store(site, views=rows)
    store.delete("views", rows[0])
    assert store.after_export("views", [rows[0], *rows]) == [f"i1|{day(2)}"]


def test_a_put_holds_against_repeats_until_the_source_changes(site):
    like, before = row("u", "i1"), time.time()
    store = Store(site, likes=[like] * 2)
    store.put("likes", like | {"w": -1})
    assert store.after_export("likes", [like] * 3, at=before) == ["i1"]
    assert store.after_export("likes", [like] * 3) == ["i1"]
    assert len(store.after_export("likes", [like] * 4)) == 4
    store.put("likes", like)
    assert len(store.after_export("likes", [like | {"w": 2}] * 4)) == 4


def test_the_nights_export_replaces_a_click(site):
    store, before = Store(site), time.time()
    store.put("views", *(row("u", f"i{n}") for n in (2, 1)))
    assert list(store.plan().dataset["views"].columns["item"]) == ["i0", "i2", "i1"]
    exported = [row("u", "i1", day(1))]
    assert store.after_export("views", exported, at=before) == ["i1|", f"i1|{day(1)}", "i2|"]
    assert store.after_export("views", exported) == [f"i1|{day(1)}", "i2|"]


def test_writes_during_training_cover_the_rows_that_its_import_adds(site):
    rows = [row("u", "i1", day(1)), row("u", "i2", day(1))]
    store = Store(site, views=rows)
    export(site, "views", [row("u0", "i0", day(0), w=1), *rows, *rows, row("u", "i1", day(2))])
    plan = store.plan()
    store.delete("views", row("u", "i1"))
    store.put("views", rows[1])
    store.apply(plan)
    assert stored(site, "views", "u") == [f"i2|{day(1)}"]
    gone = {c.key for c in store.catalogue.changes(plan.start.revision)[1] if c.data is None}
    assert set(plan.dataset["views"].keys) - gone == dict(store.catalogue.scan("views")).keys()


def test_nothing_is_stored_of_an_interaction_that_names_a_deleted_id(site):
    store = Store(site, likes=[row("u", "i1")])
    store.delete("users", {"id": "u"})
    assert store.put("likes", row("u", "i1", w=0), row("u", "i2"), row("v", "i2")).changed == 1
    assert rows_naming(site, "u") == []
    store.load()
    assert rows_naming(site, "u") == []


def test_keep_days_drops_old_rows_of_the_source_and_of_writes(site):
    rows = [row("u", "i1", day(number)) for number in range(100)]
    store = Store(site, views=rows)
    store.put("views", row("u", "i2", day(5)), row("u", "i2", day(95)), row("u", "i3"))
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write("keep_days = 10")
    recent = [f"i1|{day(number)}" for number in range(89, 100)]
    kept = store.after_export("views", [*rows[30:], row("u", "i4", "2099-01-01")])
    assert kept == [*recent, f"i2|{day(95)}", "i3|", "i4|2099-01-01"]
    export(site, "views", [each | {"w": 1} for each in rows[95:]])
    assert store.plan().tables["views"].files == {"": (12, 5)}


def test_keep_days_applies_without_a_database_and_needs_dates():
    def dataset(rows, **keys):
        views = {"source": rows, "fields": data.REFS, "keep_days": 2} | keys
        config = {"tables": {"users": {}, "items": {}, "views": views}}
        return read_sources(*read_config(config)).dataset()

    rows = [row(f"u{number}", "i1", day(number)) for number in range(9)]
    wrong = [row("x", "i1", f"209{n}-01-01") for n in range(5)] + [row("y", "i1", day(500))]
    kept = dataset([*rows, *wrong, row("z", "i1")], time="at")
    assert list(kept["users"].keys) == ["u6", "u7", "u8", "x", "y", "z"]
    for keys in ({}, {"time": "at", "fields": data.REFS | {"at": "number"}}):
        with pytest.raises(BadInput, match="`keep_days` needs"):
            dataset(rows, **keys)
