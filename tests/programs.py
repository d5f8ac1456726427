"""Real processes for tests: the command line, the server and PostgreSQL."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from feat2vec import workflows
from feat2vec.service.store.home import Home
from tests import data

COMMAND = [sys.executable, "-P", "-m", "feat2vec"]
UNPRIVILEGED = "nobody" if os.geteuid() == 0 else None
"""PostgreSQL and PgBouncer refuse to run as root."""
_reserved_ports = []


def free_port():
    """A port that no other test process gets, as this one keeps the UDP port of that number. It
    lies below the ports that the system gives to outgoing connections."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            _reserved_ports.append(reservation)
            return port


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def missing(program):
    if os.environ.get("REQUIRE_PROGRAMS"):
        pytest.fail(f"{program} is not installed")
    pytest.skip(f"{program} is not installed, so its tests did not run")


def unprivileged_folder():
    folder = Path(tempfile.mkdtemp())
    if UNPRIVILEGED:
        shutil.chown(folder, UNPRIVILEGED)
    return folder


class Site:
    """A folder with sources, a config and a home."""

    def __init__(self, folder, database_url="", home="home", bucket_url="", schema=""):
        self.folder, self.database_url, self.servers = folder, database_url, []
        self.home = Home(folder / home, database_url, bucket_url, schema)
        self.command = COMMAND
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("FEAT2VEC_")}
        self.environment |= {
            "FEAT2VEC_HOME": str(self.home.path),
            "FEAT2VEC_DATABASE_URL": database_url,
            "FEAT2VEC_DATABASE_SCHEMA": schema,
            "FEAT2VEC_BUCKET_URL": bucket_url,
        }

    def fill(self, items=None, likes=None, model="epochs = 2"):
        data.write_lines(self.folder / "items.jsonl", data.items() if items is None else items)
        if likes is not None:
            data.write_lines(self.folder / "likes.jsonl", likes)
        config = data.CONFIG.format(model=model) + ("" if likes is None else data.LIKES)
        (self.folder / "feat2vec.toml").write_text(config)
        return self

    def train(self, **options):
        config, chosen = self.folder / "feat2vec.toml", workflows.Options(**options)
        return workflows.train(self.home, config, chosen, lambda *_: None).model.version

    def preface(self, code):
        """Commands and single workers run this first, for example to shorten a timeout."""
        program = f"{textwrap.dedent(code)}\nfrom feat2vec.cli import main\nmain()"
        self.command = [sys.executable, "-P", "-c", program]

    def start(self, *arguments, **options):
        command = [*self.command, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, text=True, **options
        )

    def run(self, *arguments, status=0):
        process = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == status, errors
        assert "Traceback" not in errors
        return errors.splitlines()[-1] if status else output

    def serve(self, *flags, until="/readyz", **options):
        self.servers.append(Server(self, flags, until, **options))
        return self.servers[-1]

    def close(self):
        for server in self.servers:
            server.kill()
        self.home.database.engine.dispose()


class Server:
    def __init__(self, site, flags=(), until="/readyz", command="serve", patience=60, stdout=None):
        self.port = free_port()
        self.url, self.log = f"http://127.0.0.1:{self.port}", site.folder / f"{self.port}.log"
        with self.log.open("w") as log:
            arguments = [command, "--port", str(self.port), *flags]
            self.process = site.start(
                *arguments, stdout=stdout or log, stderr=log, start_new_session=True
            )
        # A connection for each request, so that they spread over the workers.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(base_url=self.url, timeout=60, limits=limits)
        workers = int(flags[flags.index("--workers") + 1]) if "--workers" in flags else 1
        eventually(lambda: self._answers(until), patience)
        if until == "/readyz":
            eventually(lambda: self.log.read_text().count("serving the model") >= workers)

    def _answers(self, path):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success

    def ask(self, method, path, body=None, status=200):
        response = self.http.request(method, path, json=body)
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.json()["error"]

    def results(self, **query):
        return self.ask("POST", "/similar", query)["results"]

    def ids(self, **query):
        return [result["id"] for result in self.results(**query)]

    def put(self, *records, table="items"):
        return self.ask("PUT", f"/tables/{table}/records", {"records": records})

    def record(self, key):
        response = self.http.get(f"/tables/items/records/{key}")
        assert response.status_code in (200, 404), response.text
        return response.json().get("record")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value
            for s in samples
            if s.name == f"feat2vec_{name}" and labels.items() <= s.labels.items()
        )

    def is_current(self):
        return self.ask("GET", "/readyz")["current"]

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.http.close()


class Postgres:
    """A cluster of its own, so that a test can stop it.

    With `pgvector` it needs that extension, and prefers the programs in the folder PGVECTOR_BIN.
    """

    def __init__(self, pgvector=False):
        folder = os.environ.get("PGVECTOR_BIN") if pgvector else None
        found = shutil.which("initdb", path=folder) or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        if found is None:
            missing("PostgreSQL")
        self.programs, self._port, self._count = Path(found).resolve().parent, free_port(), 0
        self._folder = unprivileged_folder()
        self._run("initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        if pgvector and not self._offers("vector"):
            self.remove()
            missing("pgvector")

    def _offers(self, extension):
        with psycopg.connect(self.new_database()) as connection:
            query = "SELECT 1 FROM pg_available_extensions WHERE name = %s"
            return connection.execute(query, [extension]).fetchone() is not None

    def _run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(
            command, cwd=self._folder, user=UNPRIVILEGED, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    @contextmanager
    def frozen(self):
        """Its processes stand still, while the kernel keeps their connections open."""
        parent = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        parent.suspend()
        children = parent.children()
        try:
            for child in children:
                child.suspend()
            yield
        finally:
            for process in (*children, parent):
                process.resume()

    def new_database(self):
        self._count += 1
        server = f"postgresql://tester:hunter2@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{self._count}")
        return f"{server}/test{self._count}"

    def drop(self, url):
        """Files that have not reached the disk yet are much quicker to delete."""
        server, _, name = url.rpartition("/")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def dump(self, url, path, *flags):
        command = [self.programs / "pg_dump", "--no-owner", *flags, "--file", path, url]
        subprocess.run(command, check=True)

    def restore(self, url, path):
        flags = ["--single-transaction", "--set", "ON_ERROR_STOP=1"]
        command = [self.programs / "psql", *flags, "--file", path, url]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)
