"""Replicas that share only PostgreSQL and an S3 server, behind nginx, all on loopback."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import httpx

from tests import data
from tests.programs import UNPRIVILEGED, Site, eventually, free_port, missing, unprivileged_folder


@contextmanager
def listening(command, port, user=None):
    def is_up():
        assert process.poll() is None, f"{command[0]} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    silent = subprocess.DEVNULL
    process = subprocess.Popen(command, stdout=silent, stderr=silent, user=user)
    try:
        eventually(is_up)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


@contextmanager
def s3_server():
    """With the bucket `shop`, and the variables that lead this process and its children there."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with listening(command, port) as url, patch.dict(os.environ):
        os.environ.update(AWS_ENDPOINT_URL=url, AWS_EC2_METADATA_DISABLED="true")
        os.environ.update(AWS_ACCESS_KEY_ID="tester", AWS_SECRET_ACCESS_KEY="hunter2")
        httpx.put(f"{url}/shop").raise_for_status()
        yield url


@contextmanager
def pgbouncer(database_url):
    """In transaction mode, with two sessions for all clients. Yields the database's URL there."""
    program, port = shutil.which("pgbouncer") or missing("PgBouncer"), free_port()
    folder, behind = unprivileged_folder(), urlsplit(database_url).port
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={behind} user=tester\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    try:
        with listening([program, folder / "pgbouncer.ini"], port, UNPRIVILEGED):
            yield database_url.replace(f":{behind}/", f":{port}/")
    finally:
        shutil.rmtree(folder)


def balancer(folder, servers):
    """nginx with the compose profile's config, but for its addresses."""
    program, port = shutil.which("nginx") or missing("nginx"), free_port()
    config = (Path(__file__).parent.parent / "nginx.conf").read_text()
    upstreams = "".join(rf"server 127.0.0.1:{server.port} \1" for server in servers)
    config = re.sub(
        r"server replica:8000 resolve(.*)", upstreams, re.sub("resolver .*", "", config)
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    own = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    config = config.replace("listen 8000;", f"listen 127.0.0.1:{port};").replace(
        "http {", "http {" + own
    )
    (folder / "nginx.conf").write_text("daemon off; master_process off; pid nginx.pid;" + config)
    return listening([program, "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"], port)


@contextmanager
def cluster(folder, database_url, items=None):
    """Yields the trainer's site, two replicas, and the balancer's address."""
    bucket = f"s3://shop/{folder.name}"
    trainer, *hosts = sites = [Site(folder, database_url, home, bucket) for home in ("t", "a", "b")]
    try:
        trainer.fill(items).train()
        replicas = [host.serve() for host in hosts]
        with balancer(folder, replicas) as url:
            yield trainer, replicas, url
    finally:
        for site in sites:
            site.close()


@contextmanager
def traffic(url, threads=4):
    """Writes and searches until the block ends. Yields the acknowledged ids, and the failures."""
    done, numbers, written, failures = threading.Event(), itertools.count(10**6), [], []

    def work():
        with httpx.Client(base_url=url, timeout=60) as http:
            while not done.is_set():
                record = data.item(next(numbers))
                try:
                    put = http.put("/tables/items/records", json={"records": [record]})
                    revision = put.raise_for_status().json()["revision"]
                    written.append(record["id"])
                    for query in [{"id": "i0"}] * 10 + [
                        {"id": record["id"], "min_revision": revision}
                    ]:
                        http.post("/similar", json=query).raise_for_status()
                except httpx.HTTPError as error:
                    failures.append(error)

    workers = [threading.Thread(target=work) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        yield written, failures
    finally:
        done.set()
        for worker in workers:
            worker.join()


def lost(server, ids):
    """Those that it cannot find, once it has caught up."""
    revision = server.put(data.item(0))["revision"]
    query = {"record": data.item(0), "k": 1000, "min_revision": revision}
    parts = (ids[start : start + 1000] for start in range(0, len(ids), 1000))
    return set(ids).difference(*(server.ids(**query, filter={"id": {"$in": p}}) for p in parts))
