"""No client, log reader or signal makes a server hang, hold memory for good or leave processes."""

import json
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from http.client import parse_headers

import httpx
import psutil
import pytest

from feat2vec.service.index import versions
from tests import data
from tests.cluster import balancer
from tests.programs import Site, eventually

LONG = {"id": "i0", "k": 1000, "include": ["record"]}
"""Its answer has about 10 MB."""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    made = Site(tmp_path_factory.mktemp("limits"))
    made.fill([item | {"title": "long" * 25_000} for item in data.items(101)]).train()
    yield made
    made.close()


@pytest.fixture
def site(trained):
    yield trained
    trained.close()
    trained.servers.clear()
    trained.preface("")


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def request(body, *headers):
    lines = ["POST /similar HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def clients(server):
    held = psutil.Process(server.process.pid).net_connections("tcp")
    return sum(each.status != psutil.CONN_LISTEN for each in held)


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


def test_an_answer_has_a_limit(site):
    server = site.serve()
    assert server.ask("GET", "/info")["limits"]["answer_bytes"] == 64 << 20
    assert len(server.ask("POST", "/similar/batch", {"queries": [LONG] * 2})["data"]) == 2
    # The unknown id is never reached.
    error = server.ask("POST", "/similar/batch", {"queries": [LONG] * 99 + [{"id": "none"}]}, 413)
    assert "the answer would be larger than 64 MiB" in error["message"]


def test_clients_that_stall_are_dropped_and_slow_ones_are_not(site):
    site.preface("from feat2vec.service.http import connection; connection.CHECK_SECONDS = 0.3")
    server, whole = site.serve(), request(json.dumps(LONG))
    stalls = [b"", whole[:20], whole[:-1], whole, request(json.dumps(LONG), "Connection: close")]
    with ExitStack() as stack:
        idle, slow, *stalled = (stack.enter_context(connect(server)) for _ in range(7))
        for connection, sent in zip(stalled, stalls, strict=True):
            connection.sendall(sent)
        idle.sendall(request("{}"))
        assert idle.recv(12) == b"HTTP/1.1 422"
        padded = request('{"id": "i0"}' + " " * 40_000)
        for start in range(0, len(padded), 2000):
            slow.sendall(padded[start : start + 2000])
            time.sleep(0.1)
        assert slow.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: clients(server) == 2, seconds=30)


def test_silent_connections_do_not_use_up_the_open_files(site):
    site.preface("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))")
    server = site.serve()
    with ExitStack() as stack:
        for _ in range(6):
            for _ in range(35):
                stack.enter_context(connect(server))
            server.ask("GET", "/healthz")
        assert server.record("i1")["id"] == "i1"


def test_it_serves_on_and_stops_while_nobody_reads_its_log(site):
    site.preface("from feat2vec.service import logs; logs.MAX_QUEUED_WRITES = 5")
    server = site.serve(until="/info", stdout=subprocess.PIPE)

    def fill_the_pipe():
        with httpx.Client(base_url=server.url, headers={"X-Request-Id": "x" * 128}) as http:
            for _ in range(600):
                http.get("/healthz", timeout=30).raise_for_status()

    fill_the_pipe()
    messages = (json.loads(line).get("message", "") for line in server.process.stdout)
    assert any(message.endswith("lines were not read in time") for message in messages)
    fill_the_pipe()
    server.process.terminate()
    assert server.process.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize(("workers", "how"), [("1", signal.SIGTERM), ("2", signal.SIGKILL)])
def test_workers_and_compactions_end_with_the_server(sqlite_site, workers, how):
    version = sqlite_site.fill(data.items(30)).train()
    server = sqlite_site.serve("--workers", workers, "--compact-after", "1")
    parent = psutil.Process(server.process.pid)

    def is_compacting():
        return any(versions.__name__ in child.cmdline() for child in parent.children(True))

    with versions.build_lock(sqlite_site.home, version):  # the compaction cannot finish
        server.put(data.item(1000))
        eventually(is_compacting)
        family = [parent, *parent.children(recursive=True)]
        parent.send_signal(how)
        eventually(lambda: have_ended(family))
    with pytest.raises(ConnectionRefusedError):
        connect(server)


def test_an_answer_leaves_in_one_piece_so_that_a_kill_cannot_split_it(shop):
    whole = request('{"id": "i1"}', "Expect: 100-continue")
    head, body = whole.split(b"{")
    with connect(shop) as client:
        for _ in range(100):
            client.sendall(head)
            assert client.recv(1 << 16) == b"HTTP/1.1 100 Continue\r\n\r\n"
            client.sendall(b"{" + body)
            assert len(json.loads(client.recv(1 << 16).partition(b"\r\n\r\n")[2])["results"]) == 10
    assert shop.http.head("/healthz").status_code == 200


def answers(connection, count):
    """Statuses and bodies, in the order in which they arrive."""
    with connection.makefile("rb") as stream:
        for _ in range(count):
            status, headers = int(stream.readline().split()[1]), parse_headers(stream)
            assert headers["x-request-id"] and headers["date"]
            yield status, json.loads(stream.read(int(headers["content-length"])))


@pytest.mark.parametrize("piece", [7, 100_000])
def test_pipelined_requests_are_answered_in_order_however_they_are_cut(shop, piece):
    """Cheap ones skip ASGI, but failing, exact and chunked ones do not."""
    bodies = [{"id": "i1", "k": k, "exact": k % 3 == 0} for k in (1, 2, 3, 4, 0, 5, 6, 7)]
    chunked = request("").replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    chunked += b'c\r\n{"id": "i1"}\r\n0\r\n\r\n'
    whole = b"".join(request(json.dumps(body)) for body in bodies) + chunked
    with connect(shop) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for start in range(0, len(whole), piece):
            client.sendall(whole[start : start + piece])
        found = [(status, len(body.get("results", ()))) for status, body in answers(client, 9)]
    assert found == [(200 if k else 422, k) for k in (1, 2, 3, 4, 0, 5, 6, 7, 10)]


def test_a_request_that_has_begun_is_answered_after_sigterm(site):
    server, whole = site.serve(), request('{"id": "i0", "k": 1}')
    with connect(server) as client, connect(server) as idle:
        client.sendall(whole[:-5])
        server.ask("GET", "/healthz")
        server.process.terminate()
        assert idle.recv(1) == b""
        client.sendall(whole[-5:])
        assert [status for status, _ in answers(client, 1)] == [200]


def test_the_balancer_refuses_a_large_body_before_it_arrives(shop, tmp_path):
    path, too_large = "/tables/items/records", (16 << 20) + 1
    with balancer(tmp_path, [shop]) as url:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as client:
            head = f"PUT {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {10**8}\r\n\r\n"
            client.sendall(head.encode())
            assert client.recv(12) == b"HTTP/1.1 413"
        refusals = [httpx.put(at + path, content=b" " * too_large) for at in (url, shop.url)]
        assert refusals[0].json() == refusals[1].json()
        largest = b'{"id": "i1"}'.ljust(too_large - 1)
        assert httpx.post(f"{url}/similar", content=largest, timeout=30).status_code == 200
