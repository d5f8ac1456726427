"""Promise 9: a server that is not current says so."""

import shutil
import time

import pytest

from feat2vec.service.store import registry
from feat2vec.service.store.locks import locked
from feat2vec.service.store.shared_revision import SharedRevision
from tests import data
from tests.programs import eventually

IMPATIENT = """
import os
os.environ["PROMETHEUS_MULTIPROC_DIR"] = ""  # must exist at the import; `serve` gives its value
from feat2vec.service.http import worker
from feat2vec.service.index import follower
follower.STALLED_SECONDS, follower.RETRY_SECONDS, worker.WAIT_SECONDS = 2, 0.2, 0.2
"""


def readiness(server):
    """`current`, or the status if that is not 200."""
    response = server.http.get("/readyz")
    return response.json()["current"] if response.is_success else response.status_code


def becomes(server, expected):
    eventually(lambda: readiness(server) == expected)


@pytest.fixture
def served(postgres, new_site):
    site = new_site(postgres.new_database()).fill(data.items(30))
    site.train()
    site.preface(IMPATIENT)
    server = site.serve()
    becomes(server, True)
    return site, server


def test_an_outage_leaves_it_ready_and_a_failure_to_follow_does_not(served, postgres):
    site, server = served
    assert server.metric("current") == 1
    postgres.stop()
    try:
        becomes(server, False)
        eventually(lambda: server.metric("index_lag_seconds") > 3)
        assert (readiness(server), server.metric("current")) == (False, 0)

        # A write that another process acknowledged is out of reach, so no search may be answered.
        SharedRevision(site.home.path).announce(1)
        assert "not caught up" in server.ask("POST", "/similar", {"id": "i1"}, 503)["message"]
        assert readiness(server) == 503
    finally:
        postgres.start()
    becomes(server, True)

    with site.home.database.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE state RENAME TO hidden")
    becomes(server, 503)
    assert "state" not in server.http.get("/readyz").text
    assert server.ids(id="i1")
    with site.home.database.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE hidden RENAME TO state")
    becomes(server, True)


def test_a_worker_that_cannot_take_a_model_says_so_and_goes_on_compacting(sqlite_site):
    site = sqlite_site.fill(data.items(30))
    first, second = site.train(), site.train(promote=False)
    site.preface(IMPATIENT)
    server = site.serve("--compact-after", "3")
    weights = site.home.models / second / "weights.safetensors"
    shutil.move(weights, site.folder)
    with site.home.database.writing() as connection:
        registry.promote(connection, second)

    eventually(lambda: "weights.safetensors is damaged" in server.log.read_text())
    assert server.metric("current") == 0
    server.put(*map(data.item, range(1000, 1005)))
    eventually(lambda: f"{first} from revision 1" in server.log.read_text())
    becomes(server, 503)
    assert server.ask("POST", "/similar", {"id": "i1004"})["model"] == first

    shutil.move(site.folder / weights.name, weights)
    becomes(server, True)
    assert server.ask("GET", "/readyz")["model"] == second


def test_without_a_key_it_tells_nothing_of_the_database(postgres, new_site):
    site = new_site(postgres.new_database())
    server = site.serve("--read-keys", "reader", until="/healthz")
    with site.home.database.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE state RENAME TO hidden")
    key = {"Authorization": "Bearer reader"}
    eventually(lambda: "does not exist" in server.http.get("/info", headers=key).text)
    assert server.ask("GET", "/readyz", status=503)["message"] == "no model is loaded yet"


def test_old_index_versions_are_looked_for_only_while_one_remains(sqlite_site):
    site = sqlite_site.fill(data.items(30))
    site.train()
    site.preface("""
        from feat2vec.service.index import versions
        remove = versions.remove_older_than
        versions.remove_older_than = lambda kept: print("looking", flush=True) or remove(kept)
    """)
    server = site.serve("--compact-after", "1")
    (old,) = site.home.indexes.glob("*/*-0")
    with locked(old, shared=True):
        server.put(data.item(1000))
        eventually(lambda: server.log.read_text().split("revision 1")[1:2])
        eventually(lambda: server.log.read_text().split("revision 1")[1].count("looking") > 1)
    eventually(lambda: not old.exists())

    def has_stopped_looking():
        before = server.log.read_text().count("looking")
        time.sleep(0.7)
        return server.log.read_text().count("looking") == before

    eventually(has_stopped_looking, seconds=10)
