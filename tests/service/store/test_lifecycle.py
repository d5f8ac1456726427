"""Promises 3, 4 and 7: models change, and things fail, while queries go on."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from feat2vec import workflows
from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.service.store.registry import Registry
from tests import data
from tests.programs import Site, eventually

PATH = "/tables/items/records"
STAGES = ["reading", "trial", "evaluating", "training", "saving", "indexing", "importing", "commit"]
DYING_TRAINER = """
import os, pathlib, sys
from feat2vec import workflows
from feat2vec.service.settings import StorageSettings
from feat2vec.service.store import registry

def progress(stage, *_):
    if stage.startswith(sys.argv[1]):
        os.kill(os.getpid(), 9)

promote = registry.promote
registry.promote = lambda *arguments: (promote(*arguments), progress("commit"))
options = workflows.Options(force=True)
workflows.train(StorageSettings().open(), pathlib.Path("feat2vec.toml"), options, progress)
"""
TRAINER_OF_AN_APPROXIMATE_INDEX = """
import sys
from feat2vec import cli
from feat2vec.service.index import ann

ann.MAX_EXACT_ROWS = 2000
cli.app(["train"], standalone_mode=False)
print({"faiss", "torch"} & sys.modules.keys())
"""


@contextmanager
def under_load(server, check=lambda answer: None):
    """Queries until the block ends. Yields the models that answered."""
    done, failures, scores = threading.Event(), [], {}

    def ask():
        try:
            for _ in range(100_000):
                answer = server.ask(
                    "POST", "/similar", {"id": "i0", "k": 1000, "include": ["record"]}
                )
                score = next(r["score"] for r in answer["results"] if r["id"] == "i6")
                assert scores.setdefault(answer["model"], score) == score, "two models were mixed"
                check(answer)
                if done.wait(0.005):
                    break
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=ask) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield scores
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not failures
    assert scores


def abc_holds(answer):
    records = {result["id"]: result["record"] for result in answer["results"]}
    assert "i1000" in records and "i2" not in records and records["i3"]["price"] == 999


def served(server):
    return server.ask("GET", "/readyz")["model"]


def test_writes_outlive_retraining_rollback_and_a_kill(site):
    first = site.fill().train()
    server = site.serve("--workers", "2")
    with under_load(server):
        server.put(data.item(1000))
        server.ask("DELETE", f"{PATH}/i2")
        server.ask("PATCH", f"{PATH}/i3", {"price": 999})
    with under_load(server, abc_holds) as models:
        site.fill([*data.items(), data.item(500)], model="epochs = 3").run("train", "feat2vec.toml")
        second = served(server)
        eventually(lambda: second in models)
        site.run("models", "rollback")
        assert {served(server) for _ in range(10)} == {first}
        assert server.ids(id="i500")
    assert models.keys() == {first, second} and first != second
    server.kill()
    with under_load(site.serve("--workers", "2"), abc_holds) as models:
        eventually(lambda: first in models)


def test_a_killed_trainer_leaves_serving_as_it_was(site):
    first = site.fill().train()
    server = site.serve()
    site.fill([item | {"price": 5} for item in data.items()])

    def state():
        return served(server), server.record("i1")["price"], site.home.catalogue.state().served

    with under_load(server):
        for stage in STAGES:
            command = [sys.executable, "-c", DYING_TRAINER, stage]
            assert subprocess.run(command, cwd=site.folder, env=site.environment).returncode == -9
            assert state() == (first, data.item(1)["price"], first), stage
        last = site.train(force=True)
    assert state() == (last, 5, last)
    registered = {entry.version for entry in Registry(site.home.database).entries()}
    assert {path.name for path in site.home.models.iterdir()} == registered


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "home").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_leaves_serving_as_it_was(small_disk, site):
    first = site.fill().train()
    server = site.serve()
    site.fill([item | {"price": 5} for item in data.items(3000)], model="epochs = 1")
    with under_load(server):
        # Room for nothing, for the model alone, and for the model and its indexes.
        for room in (0, 300_000, 1_900_000)[: 2 if site.database_url else 3]:
            (small_disk / "filler").write_bytes(b"")
            (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
            error = site.run("train", "--force", status=1)
            assert "space" in error or "full" in error
            assert (served(server), server.record("i1")) == (first, data.item(1))
    (small_disk / "filler").unlink()
    assert [path.name for path in site.home.models.iterdir()] == [first]
    assert site.train(force=True) == served(server)


def test_searches_go_on_while_postgresql_is_down(tmp_path, postgres):
    site = Site(tmp_path, postgres.new_database()).fill(likes=data.likes())
    site.train()
    try:
        server = site.serve("--workers", "2")
        server.put(data.item(1000))
        query = {"table": "users", "id": "u1", "target": "items", "k": 1000}
        before = server.ids(**query)
        assert "i1000" in before
        postgres.stop()
        try:
            eventually(lambda: "cannot refresh" in server.log.read_text())
            assert all(server.ids(**query) == before for _ in range(20))
            assert served(server)
            error = server.ask("PUT", PATH, {"records": [data.item(1001)]}, 503)
            assert "hunter2" not in json.dumps(error) + site.run("models", "list", status=1)
        finally:
            postgres.start()
        server.put(data.item(1001))
        assert "i1001" in server.ids(**query)
        assert "hunter2" not in server.log.read_text()
        assert not [
            f for f in site.home.path.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()
        ]
    finally:
        site.close()


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def relay_folder(pid, site):
    parents = Path("/dev/shm"), Path(os.environ.get("TMPDIR") or site.home.path)
    found = (path for p in parents for path in p.glob(f"feat2vec-server-*/*/{pid}.position"))
    return max(found, key=os.path.getmtime).parent


def test_a_worker_sees_the_writes_that_it_missed_before_postgresql_stopped(tmp_path, postgres):
    site = Site(tmp_path, postgres.new_database()).fill()
    site.train()
    try:
        server = site.serve("--workers", "2")
        writer, reader = map(int, re.findall(r"server process \[(\d+)]", server.log.read_text()))
        with ExitStack() as outage:
            with paused(reader):
                server.put(data.item(1000))
                server.put(data.item(1001))
                server.ask("DELETE", f"{PATH}/i2")
                postgres.stop()
                outage.callback(postgres.start)
                time.sleep(0.5)  # the writer prunes meanwhile, and must keep these batches
            with paused(writer):
                found = set(server.ids(id="i1", k=1000))
            assert {"i1000", "i1001"} <= found and "i2" not in found
            folder = relay_folder(writer, site)
            eventually(lambda: not list(folder.glob("*.batch")), seconds=10)
    finally:
        site.close()


def test_a_server_without_a_model_waits_for_the_first(site):
    server = site.serve(until="/healthz")
    eventually(lambda: "feat2vec train" in server.ask("GET", "/readyz", status=503)["message"])
    version = site.fill().train(promote=False)
    server.ask("POST", "/similar", {"id": "i1"}, 503)
    site.run("models", "promote", version)
    eventually(lambda: server.http.get("/readyz").is_success)
    assert served(server) == version


def test_an_import_without_promotion_reaches_the_served_model(sqlite_site):
    first = sqlite_site.fill().train()
    server = sqlite_site.serve()
    sqlite_site.fill(data.items(301)).train(promote=False)
    assert served(server) == first and server.ids(id="i300")


def test_train_fails_if_a_worker_does_not_take_the_model(sqlite_site, monkeypatch):
    site = sqlite_site.fill(data.items(30))
    server = site.serve(until="/healthz")
    for _ in ("without a model", "with the one before"):
        with monkeypatch.context() as patch, paused(server.process.pid):
            patch.setattr(workflows.promotion, "SWAP_TIMEOUT_SECONDS", 0.2)
            with pytest.raises(Unavailable, match="a worker of this host has not taken the model"):
                site.train()
        workflows.promotion.finish_switch(site.home)
        assert served(server) == workflows.served_version(site.home)


def test_another_home_on_the_same_database_is_refused(tmp_path, postgres):
    database = postgres.new_database()
    site, other = (Site(tmp_path, database, home) for home in ("home", "other"))
    try:
        first = site.fill(data.items(30)).train()
        assert f"serves the model {first}, which is not in" in other.run(
            "train", "--force", status=2
        )
        with pytest.raises(BadInput, match="--new-home"):
            workflows.prune(other.home)
        assert workflows.served_version(site.home) == first
        assert other.train(new_home=True) == workflows.served_version(site.home)
    finally:
        site.close()
        other.close()


def test_training_never_loads_faiss_beside_torch(sqlite_site):
    """On macOS their two OpenMP libraries crash in one process."""
    site = sqlite_site.fill(data.items(2001), model="epochs = 1")
    command = [sys.executable, "-c", TRAINER_OF_AN_APPROXIMATE_INDEX]
    output = subprocess.check_output(command, cwd=site.folder, env=site.environment, text=True)
    assert output.splitlines()[-1] == "{'torch'}"
    assert list(site.home.indexes.glob("*/*/*.lists"))


def test_fields_come_and_go_and_every_model_still_reads_the_records(sqlite_site):
    site = sqlite_site
    site.fill().train()
    server, config = site.serve(), site.folder / "feat2vec.toml"
    site.fill(
        [item | {"colour": "red", "price": f"band {item['price'] // 20}"} for item in data.items()]
    )
    config.write_text(
        config.read_text().replace('price = "number"', 'price = "category"\ncolour = "category"')
    )
    with pytest.raises(BadInput, match="price was number, is category: pass --allow-schema-change"):
        site.train()
    site.train(allow_schema_change=True, force=True)
    workflows.roll_back(site.home)
    server.put(data.item(1000) | {"colour": "blue", "price": "band 4"})
    assert server.ids(record={"title": "thing", "colour": "red"}, filter={"colour": "blue"}) == [
        "i1000"
    ]
    assert server.record("i1")["price"] == "band 1"


def test_tables_come_and_go_around_rollbacks(sqlite_site):
    site, config = sqlite_site, sqlite_site.folder / "feat2vec.toml"
    site.fill().train()
    server = site.serve()
    site.fill(likes=data.likes()).train(promote=False)
    assert server.ids(id="i1"), "the served model still has one table with an id"

    site.train(force=True)
    site.fill(likes=[{"who": like["user"], "item": like["item"]} for like in data.likes()])
    config.write_text(config.read_text().replace("{ user =", "{ who ="))
    with pytest.raises(BadInput, match="the served model cannot serve this import"):
        site.train(promote=False, allow_schema_change=True)
    site.train(force=True, allow_schema_change=True)
    with pytest.raises(BadInput, match=r"cannot serve .* likes are keyed differently"):
        workflows.roll_back(site.home)
    workflows.roll_back(site.home, force=True)
    assert len(server.ids(table="users", id="u1", target="items", k=1000)) == 300 - 12

    last = site.fill().train(force=True, allow_schema_change=True)
    assert "the table users is removed" in site.run("models", "rollback", status=2)
    assert served(server) == last
    site.run("models", "rollback", "--force")
    server.put({"user": "u1", "item": "i1"}, table="likes")
    with pytest.raises(BadInput, match="the table likes is removed"):
        site.train(force=True)


def test_prune_keeps_the_served_model_two_before_it_and_newer_ones(sqlite_site):
    versions = [sqlite_site.fill(data.items(30)).train() for _ in range(5)]
    waiting = sqlite_site.train(promote=False)
    assert sqlite_site.run("models", "prune").split()[1::2] == versions[:2]
    assert {path.name for path in sqlite_site.home.models.iterdir()} == {*versions[2:], waiting}
    assert [workflows.roll_back(sqlite_site.home) for _ in range(2)] == [versions[3], versions[2]]
    assert "no model was served before" in sqlite_site.run("models", "rollback", status=2)


def test_a_damaged_model_is_neither_promoted_nor_served(sqlite_site):
    first, second = sqlite_site.fill().train(), sqlite_site.train()
    (sqlite_site.home.models / first / "weights.safetensors").write_bytes(b"oops")
    assert "weights.safetensors is damaged" in sqlite_site.run("models", "rollback", status=2)
    (sqlite_site.home.models / second / "tables.json").unlink()
    assert "tables.json is damaged or missing" in sqlite_site.run("serve", status=2)


def test_a_restored_backup_is_served_as_it_was(sqlite_site):
    site = sqlite_site
    site.fill().train()
    site.home.database.engine.dispose()
    shutil.copy(site.home.path / "catalogue.sqlite", site.folder / "backup")
    server = site.serve("--compact-after", "1")
    server.put(*map(data.item, range(990, 1001)))
    eventually(lambda: not list(site.home.indexes.glob("*/*-0")))
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(30)
    for file in site.home.path.glob("catalogue.sqlite*"):
        file.unlink()
    shutil.copy(site.folder / "backup", site.home.path / "catalogue.sqlite")
    server = site.serve()
    server.put(data.item(1001))
    assert {"i1000", "i1001"} & set(server.ids(id="i1", k=1000)) == {"i1001"}


@pytest.mark.parametrize("likes", [None, data.likes()], ids=["catalogue", "likes"])
def test_a_warm_start_keeps_neighbours_and_learns_new_values(sqlite_site, likes):
    site = sqlite_site
    site.fill(likes=likes, model="").train()
    site.fill([*data.items(), data.item(1000) | {"brand": "novel"}], likes, model="seed = 1")
    output = site.run("train", "--warm-start")
    model = site.home.load(workflows.served_version(site.home))
    assert f"items keep {model.report['kept_neighbours']['items']:.0%}" in output
    assert model.report["kept_neighbours"]["items"] > 0.8
    assert "novel" in model.tables["items"].encoding.encoders["brand"].entities
