"""The vector stores that feat2vec is measured beside. Each is handed ready vectors, and gets the
least search effort that reaches the recall asked for."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psycopg

from benchmarks.harness import (
    LOAD_CORE,
    SERVER_CORE,
    Load,
    Server,
    free_port,
    scratch,
    server,
    to_json,
    wrk,
)

RECALL = 0.98
EFFORTS = (10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 100, 140, 200, 400)
LINKS, BUILD_EFFORT = 24, 160
"""HNSW's M and efConstruction, as feat2vec has them."""
COLLECTIONS = "/api/v2/tenants/default_tenant/databases/default_database/collections"


def recall(found: list[list[int]], truth: list[np.ndarray]) -> float:
    return float(np.mean([np.isin(best, rows).mean() for rows, best in zip(found, truth)]))


class Chroma:
    def __init__(self, service: Server) -> None:
        self.service = service
        settings = {
            "hnsw": {"space": "ip", "max_neighbors": LINKS, "ef_construction": BUILD_EFFORT}
        }
        body = {"name": "films", "get_or_create": True, "configuration": settings}
        self.path = f"{COLLECTIONS}/{service.post(COLLECTIONS, body)['id']}"

    def upsert(self, first: int, vectors: np.ndarray, columns: list[dict]) -> None:
        ids = [str(first + row) for row in range(len(vectors))]
        self.service.post(
            f"{self.path}/upsert", {"ids": ids, "embeddings": vectors, "metadatas": columns}
        )

    def set_effort(self, effort: int) -> None:
        """Takes effect after a restart."""
        self.service.post(self.path, {"new_configuration": {"hnsw": {"ef_search": effort}}}, "PUT")

    def bodies(self, queries: np.ndarray, where: Callable) -> list[dict]:
        fixed = {"n_results": 10, "include": ["distances"]}
        return [
            {"query_embeddings": [query], "where": where(n), **fixed}
            for n, query in enumerate(queries)
        ]

    def recall(self, queries: np.ndarray, where: Callable, truth: list) -> float:
        answers = (self.service.post(f"{self.path}/query", b) for b in self.bodies(queries, where))
        return recall([list(map(int, answer["ids"][0])) for answer in answers], truth)

    def load(self, queries: np.ndarray, where: Callable, seconds: int) -> Load:
        return wrk(f"{self.service.url}{self.path}/query", self.bodies(queries, where), seconds)


@contextmanager
def chroma(folder: Path) -> Iterator[Chroma]:
    command = [
        str(Path(sys.executable).with_name("chroma")),
        "run",
        "--path",
        "chroma",
        "--host",
        "127.0.0.1",
    ]
    with server(command, folder, "/api/v2/heartbeat") as service:
        yield Chroma(service)


class Pgvector:
    def __init__(self, programs: Path, url: str, dim: int) -> None:
        self._programs, self._url = programs, url
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self.connection.execute(
            f"""CREATE EXTENSION vector;
            CREATE TABLE films (
                id int PRIMARY KEY, lot int, genres text[], v vector({dim}));
            ALTER TABLE films ALTER v SET STORAGE PLAIN;
            CREATE TABLE queries (id int PRIMARY KEY, v vector({dim}))"""
        )

    def upsert(self, first: int, vectors: np.ndarray, columns: list[dict]) -> None:
        rows = [
            {"id": first + n, "v": to_json(v).decode()} | c
            for n, (v, c) in enumerate(zip(vectors, columns))
        ]
        self.connection.execute(
            """INSERT INTO films SELECT * FROM json_populate_recordset(NULL::films, %s)
            ON CONFLICT (id) DO UPDATE SET v = excluded.v""",
            [to_json(rows).decode()],
        )

    def build(self, queries: np.ndarray) -> None:
        with self.connection.cursor() as cursor:
            cursor.executemany(
                "INSERT INTO queries VALUES (%s, %s)",
                [(n, to_json(q).decode()) for n, q in enumerate(queries)],
            )
        hnsw = f"hnsw (v vector_ip_ops) WITH (m = {LINKS}, ef_construction = {BUILD_EFFORT})"
        for index in (hnsw, "btree (lot)", "gin (genres)"):
            self.connection.execute(f"CREATE INDEX ON films USING {index}")
        self.connection.execute("VACUUM ANALYZE")

    def tuned(self, where: str, truth: list) -> tuple[str, dict, float]:
        """The quickest plan that reaches the recall: HNSW with iterative scans, or exact."""
        distance = "(v <#> (SELECT v FROM queries WHERE id = :n))"
        query = "SELECT id FROM films WHERE {} ORDER BY " + distance + "{} LIMIT 10"
        exact = query.format(where, " + 0")
        seconds, _ = self._try(exact, {}, truth[:20])
        best = (exact, {}, 1.0)
        for effort in EFFORTS:
            settings = {"hnsw.ef_search": effort, "hnsw.iterative_scan": "relaxed_order"}
            if self._try(query.format(where, ""), settings, truth[:20])[0] > seconds:
                break
            if (found := self._try(query.format(where, ""), settings, truth)[1]) >= RECALL:
                return query.format(where, ""), settings, found
        return best

    def _try(self, query: str, settings: dict, truth: list) -> tuple[float, float]:
        for name, value in settings.items():
            self.connection.execute(f"SET {name} = {value}")
        started = time.perf_counter()
        found = [
            [row for (row,) in self.connection.execute(query.replace(":n", str(n)))]
            for n in range(len(truth))
        ]
        return time.perf_counter() - started, recall(found, truth)

    def load(self, query: str, settings: dict, queries: int, seconds: int) -> float:
        with scratch() as folder:
            (folder / "query.sql").write_text(f"\\set n random(0, {queries - 1})\n{query};")
            options = " ".join(f"-c {name}={value}" for name, value in settings.items())
            flags = [
                "-n",
                "-M",
                "prepared",
                "-c",
                "8",
                "-T",
                str(seconds),
                "-f",
                "query.sql",
                self._url,
            ]
            output = subprocess.check_output(
                [*LOAD_CORE, self._programs / "pgbench", *flags],
                cwd=folder,
                env=os.environ | {"PGOPTIONS": options},
            )
        return float(re.search(rb"tps = ([\d.]+)", output)[1])


@contextmanager
def pgvector(programs: Path, dim: int) -> Iterator[Pgvector]:
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with scratch() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program: str, *words: str) -> None:
            command = [*SERVER_CORE, programs / program, "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "bench", "-A", "trust", "-E", "UTF8")
        tuning = (
            "-c shared_buffers=1GB -c maintenance_work_mem=1GB -c max_parallel_workers=0 -c jit=off"
        )
        call("pg_ctl", "start", "-w", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' {tuning}")
        try:
            yield Pgvector(programs, f"postgresql://bench@127.0.0.1:{port}/postgres", dim)
        finally:
            call("pg_ctl", "stop", "-m", "immediate")
