"""Promises 1 and 2: writes last and show at once, and imports respect them."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic import command
from alembic.script import ScriptDirectory

from feat2vec.model.errors import BadInput
from feat2vec.service.store.database import alembic_config
from feat2vec.service.store.tables import HEAD
from feat2vec.workflows import Refused
from tests import data
from tests.programs import Site, eventually

PATH = "/tables/items/records"


def test_put_get_patch_delete(site):
    site.fill().train()
    server = site.serve()
    new = data.item(1000) | {"id": "a/b é"}
    assert server.put(new, {"id": 7, "in_stock": True})["upserted"] == 2
    assert server.record("a%2Fb é") == server.record("a/b é") == new
    assert server.ids(record=data.item(1000), k=1) == ["a/b é"]
    assert server.record("7") == {"id": "7", "in_stock": True}
    assert "7" not in server.ids(id="i1", k=1000)
    server.ask("POST", "/similar", {"id": 7}, 422)

    patched = server.ask("PATCH", f"{PATH}/i1", {"price": "1,5", "tags": None})["record"]
    assert (
        patched
        == server.record("i1")
        == {k: v for k, v in data.item(1).items() if k != "tags"} | {"price": 1.5}
    )
    assert server.ids(id="i2", filter={"price": 1.5}) == ["i1"]
    server.put({"id": "i1", "price": 3})
    assert server.record("i1") == {"id": "i1", "price": 3}

    server.ask("DELETE", f"{PATH}/i1")
    assert "i1" not in server.ids(id="i2", k=1000)
    for method in ("GET", "PATCH", "DELETE"):
        server.ask(method, f"{PATH}/i1", {}, 404)
    server.ask("PATCH", f"{PATH}/i2", {"id": "other"}, 422)
    for bad in ({"id": "b", "price": "cheap"}, {"id": "a"}, {"price": 1}):
        error = server.ask("PUT", PATH, {"records": [{"id": "a"}, bad]}, 422)
        assert error["message"].startswith("record 1")
    assert server.record("a") is None


def test_ties_go_by_id_across_old_and_new_records(sqlite_site):
    twin = data.item(0)
    sqlite_site.fill([*data.items(50), twin | {"id": "b"}, twin | {"id": "d"}]).train()
    server = sqlite_site.serve()
    for key in "eca":
        server.put(twin | {"id": key})
    assert server.ids(id="i0", k=4) == list("abcd")


def test_the_next_request_to_any_worker_sees_a_write(site):
    site.fill().train()
    server = site.serve("--workers", "2", "--compact-after", "40")

    def write_and_read(number):
        server.put(data.item(number))
        assert all(server.ids(id=f"i{number}", k=1) for _ in range(3))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_read, range(1000, 1100)))
    eventually(lambda: [b for b in site.home.indexes.glob("*/[!.]*") if not b.name.endswith("-0")])
    eventually(lambda: not list(site.home.indexes.glob("*/*-0")))
    assert server.ask("GET", "/info")["tables"]["items"]["records"] == 400


def test_another_host_sees_a_write_by_its_revision(tmp_path, postgres):
    first = Site(tmp_path, postgres.new_database()).fill()
    first.train()
    second = Site(tmp_path, first.database_url, home="elsewhere")
    second.home.models.rmdir()
    second.home.models.symlink_to(first.home.models)
    try:
        here, there = first.serve(), second.serve()
        revision = here.put(data.item(1000))["revision"]
        assert there.ids(id="i1000", min_revision=revision)
        here.put(data.item(1001))
        eventually(lambda: there.http.post("/similar", json={"id": "i1001"}).is_success)
        error = there.ask("POST", "/similar", {"id": "i1", "min_revision": 99}, 503)
        assert error["field"] == "min_revision"
    finally:
        first.close()
        second.close()


def test_interactions_count_at_once_and_go_with_their_record(site):
    site.fill(likes=data.likes()).train()
    server = site.serve()

    def offered(user):
        return server.ids(table="users", id=user, target="items", k=1000)

    best = offered("u1")[0]
    server.put({"user": "u1", "item": best}, {"user": "u1", "item": "i2000"}, table="likes")
    server.put(data.item(2000))
    assert not {best, "i2000"} & set(offered("u1"))
    assert "u1" not in server.ids(table="items", id=best, target="users", k=1000)

    imported = data.likes(1)[0]["item"]
    for key in (best, imported):
        server.ask("DELETE", f"{PATH}/{key}")
        server.put(data.item(int(key[1:])))
    server.ask("DELETE", "/tables/users/records/u2")
    for _ in range(2):
        assert best in offered("u1") and imported in offered("u0")
        assert not [
            key for key, _ in site.home.catalogue.scan("likes") if "u2" in key.split("\x1f")
        ]
        site.train()
    server.ask("GET", "/tables/users/records/u2", status=404)


def test_a_shop_can_start_without_interactions_and_learn_from_those_written(sqlite_site):
    site = sqlite_site.fill(likes=[], model="")
    config = site.folder / "feat2vec.toml"
    config.write_text(config.read_text().replace('source = "likes.jsonl"', ""))
    site.train()
    server = site.serve()
    assert {data.aisle(key) for key in server.ids(table="items", id="i1")} == {1}
    assert server.ids(table="items", id="i1", target="users") == []
    server.put(*data.likes(80), table="likes")
    site.train()
    assert {data.aisle(key) for key in server.ids(table="users", id="u1", target="items")} <= {1, 4}


def test_dropping_a_source_does_not_drop_its_records(sqlite_site):
    sqlite_site.fill(likes=data.likes()).train()
    config = sqlite_site.folder / "feat2vec.toml"
    whole = config.read_text()
    refusals = ("likes", Refused, "--allow-shrink"), ("items", BadInput, "needs a `source`")
    for name, kind, cure in refusals:
        config.write_text(whole.replace(f'source = "{name}.jsonl"', ""))
        with pytest.raises(kind, match=cure):
            sqlite_site.train()


def test_an_import_merges_with_writes(site):
    items = data.items()
    site.fill(items).train()
    server = site.serve()
    for key in ("i1", "i2", "i3"):
        server.ask("PATCH", f"{PATH}/{key}", {"price": 1})
    server.put(data.item(1000))
    server.ask("DELETE", f"{PATH}/i4")

    for number in (2, 4, 5, 6):
        items[number] = items[number] | {"price": 2}
    site.fill([item for item in items if item["id"] not in ("i3", "i7", "i8")])
    os.utime(site.folder / "items.jsonl", (time.time(), time.time()))
    server.ask("PATCH", f"{PATH}/i5", {"price": 3})
    server.ask("PATCH", f"{PATH}/i7", {"price": 3})  # only a PUT keeps what left the source
    server.put(data.item(8) | {"price": 3})
    expected = {"i1": 1, "i2": 2, "i3": None, "i4": None, "i5": 3, "i6": 2, "i7": None, "i8": 3}
    for _ in range(2):
        assert site.train() == server.ask("GET", "/info")["model"]
        searched = {
            r["id"]: r["record"]["price"]
            for r in server.results(id="i1000", k=1000, include=["record"])
        }
        assert {key: (server.record(key) or {}).get("price") for key in expected} == expected
        assert {key: searched.get(key) for key in expected} == expected
        site.fill([item for item in items if item["id"] not in ("i3", "i7", "i8")])


def test_a_new_field_reaches_patched_records_and_keeps_the_patch(site):
    site.fill().train()
    site.home.catalogue.patch(
        "items", site.home.catalogue.schema().tables["items"], "i1", {"price": 1}
    )
    site.fill([item | {"colour": "red"} for item in data.items()])
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write('colour = "category"')
    for _ in range(2):
        site.train()
        record = site.home.catalogue.get("items", "i1")
        assert (record["price"], record["colour"]) == (1, "red")


def test_each_file_of_a_glob_has_its_own_export_time(sqlite_site):
    site, items = sqlite_site.fill(), data.items()
    config = site.folder / "feat2vec.toml"
    config.write_text(config.read_text().replace("items.jsonl", "part*.jsonl"))
    data.write_lines(site.folder / "part0.jsonl", items[2:])
    data.write_lines(site.folder / "part1.jsonl", items[:2])
    site.train()
    site.home.catalogue.patch(
        "items", site.home.catalogue.schema().tables["items"], "i1", {"price": 1}
    )
    data.write_lines(site.folder / "part1.jsonl", [item | {"price": 2} for item in items[:2]])
    os.utime(site.folder / "part1.jsonl", (time.time(), time.time()))
    site.train()
    assert site.home.catalogue.get("items", "i1")["price"] == 2


def test_an_id_known_only_from_interactions_can_be_erased(site):
    site.fill(likes=data.likes()).train()
    server = site.serve()
    server.put({"user": "newcomer", "item": "i1"}, table="likes")
    for status in (200, 404):
        server.ask("DELETE", "/tables/users/records/newcomer", status=status)
    assert not [key for key, _ in site.home.catalogue.scan("likes") if "newcomer" in key]


def test_a_shrinking_source_needs_a_flag(site):
    site.fill().train()
    site.fill(data.items(269))
    with pytest.raises(Refused, match="--allow-shrink"):
        site.train()
    assert len(list(site.home.catalogue.scan("items"))) == 300
    site.train(allow_shrink=True)
    assert len(list(site.home.catalogue.scan("items"))) == 269


def test_migrations_match_the_tables_and_survive_a_race(site):
    hosts = [
        Site(site.folder, site.database_url, f"home{n}" if site.database_url else "home")
        for n in range(4)
    ]
    racers = [host.start("models", "list", stdout=subprocess.DEVNULL) for host in hosts]
    assert [racer.wait() for racer in racers] == [0] * 4
    with site.home.database.reading() as connection:
        config = alembic_config(connection)
        command.check(config)
    assert ScriptDirectory.from_config(config).get_current_head() == HEAD


def test_writers_take_turns_whatever_the_databases_default_isolation(tmp_path, postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        name = url.rpartition("/")[2]
        connection.execute(
            f"ALTER DATABASE {name} SET default_transaction_isolation = serializable"
        )
    site = Site(tmp_path, url).fill()
    try:
        site.train()
        server = site.serve()
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(server.put, data.items(60)))
        assert sorted(answer["revision"] for answer in answers) == list(range(1, 61))
    finally:
        site.close()


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b"", 422, None),
        (b"null", 422, None),
        (b"[]", 422, None),
        (b'{"records": [], "top": 1}', 422, "top"),
        (b'{"records": [1]}', 422, "records.0"),
        (b'{"records": [], "model": "older"}', 409, "model"),
        (b'{"records": [%s{}]}' % (b"{}," * 1000), 413, "records"),
        (b'{"records": [%s{}]}' % (b"{}," * 300_000), 413, None),
        (b" " * (17 << 20), 413, None),
    ],
    ids=range(9),
)
def test_a_bad_write_gets_the_usual_error_whatever_its_content_type(shop, body, status, field):
    response = shop.http.put("/tables/items/records", content=body)
    assert (response.status_code, response.json()["error"]["field"]) == (status, field)


def test_a_single_record_takes_the_expected_model_as_a_query_parameter(shop):
    model = shop.ask("GET", "/readyz")["model"]
    assert shop.ask("GET", f"/tables/items/records/i1?model={model}")["record"] == data.item(1)
    assert shop.ask("GET", "/tables/items/records/i1?model=older", status=409)["field"] == "model"
