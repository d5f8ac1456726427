"""Promise 6, and what an operator relies on: limits on queues, metrics, logs and shutdown."""

import json
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from feat2vec.service.settings import ServerSettings
from tests import data
from tests.programs import eventually

QUERY = {"id": "i1"}


def test_keys(sqlite_site):
    sqlite_site.fill().train()
    sqlite_site.environment["FEAT2VEC_READ_KEYS"] = "reader-1, reader-2"
    server = sqlite_site.serve("--write-keys", "writer-1")

    def statuses(header):
        headers = {"Authorization": header, "Origin": "http://shop.example"}
        return [
            server.http.post("/similar", json=QUERY, headers=headers).status_code,
            server.http.get("/metrics", headers=headers).status_code,
            server.http.patch("/tables/items/records/i1", json={}, headers=headers).status_code,
        ]

    assert statuses("") == statuses("Bearer") == statuses("Bearer reader") == [401] * 3
    assert statuses("Bearer reader-2") == [200, 200, 403]
    assert statuses("bearer writer-1") == [200, 200, 200]
    assert "reader-" not in server.log.read_text()


def test_beyond_loopback_it_needs_a_key(sqlite_site):
    assert "--no-auth" in sqlite_site.run("serve", "--host", "0.0.0.0", status=2)


def test_the_variable_that_kubernetes_sets_for_a_service_is_no_port(monkeypatch):
    monkeypatch.setenv("FEAT2VEC_PORT", "tcp://10.0.0.11:80")
    assert ServerSettings().port == 8000
    monkeypatch.setenv("FEAT2VEC_PORT", "81")
    assert ServerSettings().port == 81


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "shop.example"}, 403),
        ({"Host": "localhost.shop.example"}, 403),
        ({"Origin": "http://shop.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_key_other_sites_are_refused(shop, headers, status):
    assert shop.http.post("/similar", json=QUERY, headers=headers).status_code == status


def test_a_full_queue_answers_429_while_searches_go_on(sqlite_site):
    sqlite_site.fill().train()
    server = sqlite_site.serve("--queue-size", "2")
    blocker = sqlite3.connect(sqlite_site.home.path / "catalogue.sqlite")
    blocker.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(3) as pool:
        body = {"records": [data.item(1000)]}
        calls = [pool.submit(server.http.put, "/tables/items/records", json=body) for _ in range(3)]
        assert next(as_completed(calls)).result().headers["retry-after"] == "1"
        assert server.ids(**QUERY)
        blocker.close()
        assert sorted(call.result().status_code for call in calls) == [200, 200, 429]


def test_metrics_add_up_over_workers(sqlite_site):
    sqlite_site.fill().train()
    server = sqlite_site.serve("--workers", "2")
    with ThreadPoolExecutor(4) as pool:
        records = [{"price": 1, "brand": "novel" if n < 10 else "brand0x0"} for n in range(40)]
        list(pool.map(lambda record: server.ids(record=record), records))

    metric = server.metric
    eventually(lambda: metric("request_seconds_count", route="/similar", status="200") == 40)
    eventually(lambda: metric("values_total", field="brand") == 40)
    assert (
        metric("unknown_values_total", field="brand"),
        metric("unknown_values_total", field="price"),
    ) == (10, 0)
    assert 0 < metric("index_lag_seconds") < metric("model_age_seconds")


def test_logs_are_json_and_shutdown_finishes_requests(sqlite_site):
    sqlite_site.fill().train()
    server, body = sqlite_site.serve(), json.dumps(QUERY).encode()
    assert server.http.get("/info").headers["x-request-id"]
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = "POST /similar HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: order-7\r\n"
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        server.ids(**QUERY)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "Shutting down" in server.log.read_text())
        connection.sendall(body)
        assert connection.recv(12) == b"HTTP/1.1 200"
    server.process.wait(30)
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    (line,) = (line for line in lines if line.get("request_id") == "order-7")
    assert (line["route"], line["status"]) == ("/similar", 200)


def test_schemathesis_finds_no_server_error(site):
    site.fill(likes=data.likes()).train()
    server = site.serve("--no-access-log")
    # 503 is the documented answer to a `min_revision` that no write has reached.
    (site.folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.table" = "items"\n'
        '[checks]\nnot_a_server_error.expected-statuses = ["2xx", "3xx", "4xx", "503"]\n'
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    options = [
        "--checks",
        "not_a_server_error,response_schema_conformance",
        "--seed",
        "1",
        "--max-examples",
        "25",
    ]
    options += ["--phases", "examples,coverage,fuzzing"]
    done = subprocess.run(
        command + options, cwd=site.folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout[-4000:]
    assert "a request failed" not in server.log.read_text()
