"""Every feature through every interface, on generated data, each beside a plain lower bound."""

import argparse
import http.client
import itertools
import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import faiss
import numpy as np
import torch
from gensim.models import Word2Vec
from scipy import sparse

import feat2vec
from benchmarks import datasets, generated, harness

DIM = 128
Bound = tuple[str, float]


def seconds(work: Callable[[], object], patience: float = 0.25) -> float:
    """The median of as many runs as start within the patience."""
    times, started = [], time.perf_counter()
    while not times or time.perf_counter() - started < patience:
        before = time.perf_counter()
        work()
        times.append(time.perf_counter() - before)
    return float(np.median(times))


def products(rows: int, keys: int, times: float) -> Bound:
    """A softmax's three, as training takes them."""
    queries, table = torch.randn(rows, DIM), torch.randn(keys, DIM)
    torch.set_float32_matmul_precision("medium")
    once = seconds(lambda: ((scores := queries @ table.T) @ table, scores.T @ queries))
    torch.set_float32_matmul_precision("highest")
    return "the matrix products", once * times


def row_sums(records: int, times: float = 1) -> Bound:
    """Of the seven rows that a record names."""
    bags = sparse.random_array((records, 10_000), density=7e-4, format="csr", dtype=np.float32)
    table = np.ones((10_000, DIM), np.float32)
    return "SciPy's sums of rows", seconds(lambda: bags @ table) * times


class Timing:
    """One size of input. `rows` gathers the results."""

    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self.size, self.rows, random = folder, size, [], np.random.default_rng(0)
        self.items = generated.write_items(folder, size, random)
        self.likes = generated.write_likes(folder, 10 * size, size, random)
        self.corpus = generated.write_text(folder, size, random)
        self.records = datasets.read(folder / "items.csv")

    def add(self, feature: str, interface: str, took: float, bound: Bound) -> None:
        figures = {
            "ms": 1000 * took,
            "beside": bound[0],
            "its ms": 1000 * bound[1],
            "gap": took / bound[1],
        }
        self.rows.append(
            {"feature": feature, "by": interface, "records": f"{self.size:,}", **figures}
        )

    def command(self, feature: str, words: str, bound: Bound) -> None:
        self.add(feature, "command", harness.run(self.folder, *words.split()).seconds, bound)

    def python_start(self, modules: str) -> float:
        return harness.run(self.folder, "-c", f"import {modules}", prefix=[sys.executable]).seconds

    def training(self) -> None:
        """One epoch of the final fit for each objective and extractor."""
        size, fields, batch = self.size, self.items["fields"], min(self.size // 16, 2048)
        softmax, sums = products(batch, batch, 2 * size / batch), row_sums(size, times=2)

        def catalogue(**changes) -> dict:
            return {"tables": {"items": self.items | {"fields": fields | changes}}}

        label = {"label": {"field": "price", "task": "regression"}}
        keys, users = min(size, 4000), size // 2
        cases = {
            "softmax, bag and bins": (catalogue(), softmax),
            "softmax, cnn": (catalogue(title={"type": "text", "extractor": "cnn"}), softmax),
            "softmax, mlp": (catalogue(price={"type": "number", "extractor": "mlp"}), softmax),
            "nce": (catalogue() | {"model": {"objective": "nce"}}, row_sums(size, times=12)),
            "label": ({"tables": {"items": self.items | label}}, sums),
            "interactions": (
                {"tables": {"items": self.items, "users": {}, "likes": self.likes}},
                products(256, keys, users / 256),
            ),
        }
        for name, (config, bound) in cases.items():
            model = feat2vec.train(config | {"model": config.get("model", {}) | {"epochs": 1}})
            self.add(f"an epoch: {name}", "Python", model.report["fit_seconds"], bound)
            if name == "label":
                self.add(
                    "predict 1,000",
                    "Python",
                    seconds(lambda m=model: m.predict(self.records[:1000])),
                    row_sums(1000),
                )
        cbow = seconds(
            lambda: Word2Vec(corpus_file=self.corpus["source"], vector_size=DIM, workers=2)
        )
        took = seconds(lambda: feat2vec.train({"corpus": self.corpus}))
        self.add("train a corpus", "Python", took, ("gensim's CBOW", cbow))

    def commands(self) -> None:
        bare, path = self.python_start("sys"), self.items["source"]
        reading = "DuckDB reading it", seconds(lambda: duckdb.read_csv(path).fetchall())
        self.command("--help", "--help", ("Python starting", bare))
        self.command(
            "init", "init items.csv", (reading[0], reading[1] + self.python_start("duckdb"))
        )
        harness.write_site(self.folder, {"items": self.items}, epochs=1)
        run = harness.run(self.folder, "train")
        self.add(
            "import",
            "command",
            run.stages["reading"] + run.stages["importing"],
            self.storing(self.size),
        )
        self.model = harness.model_in(self.folder)
        self.vectors = self.model.embed(self.records)
        self.graph = faiss.index_factory(DIM, "HNSW32", faiss.METRIC_INNER_PRODUCT)
        building = (
            "FAISS building a graph",
            seconds(lambda: self.graph.add(self.vectors), patience=0),
        )
        self.graph.hnsw.efSearch = 32
        self.add("index build", "command", run.stages["indexing"], building)
        scoring = products(min(self.size // 10, 1000), min(self.size, 5000), times=1)
        self.add("evaluation in training", "command", run.stages["evaluating"], scoring)

        started = "importing the libraries", self.python_start("sqlalchemy, faiss, pydantic")
        self.command("evaluate", "evaluate", started)
        lines = (self.folder / "items.csv").read_text().splitlines(keepends=True)
        (self.folder / "test.csv").write_text("".join(lines[: self.size // 10]))
        self.command(
            "evaluate --test",
            "evaluate --test test.csv",
            ("importing torch", self.python_start("torch")),
        )
        self.command("models promote", f"models promote {self.model.version}", started)
        for form in ("parquet", "numpy", "csv", "pgvector", "word2vec", "projector"):
            self.command(f"export {form}", f"export --format {form}", started)
        searching = seconds(lambda: self.graph.search(self.vectors, 11))
        self.command(
            "export --top-k", "export --top-k 10", ("FAISS searching", searching + started[1])
        )
        self.add(
            "load",
            "Python",
            seconds(lambda: harness.model_in(self.folder)),
            (
                "reading the files",
                seconds(lambda: [f.read_bytes() for f in self.folder.glob(".feat2vec/models/*/*")]),
            ),
        )

    def storing(self, count: int) -> Bound:
        with sqlite3.connect(self.folder / "plain.sqlite") as database:
            database.executescript(
                "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (k PRIMARY KEY, v)"
            )
        rounds = itertools.count()

        def store() -> None:
            with database:
                rows = (
                    (f"{r['id']}/{next(rounds)}", harness.to_json(r)) for r in self.records[:count]
                )
                database.executemany("INSERT OR REPLACE INTO t VALUES (?, ?)", rows)

        return "SQLite storing them", seconds(store)

    def queries(self) -> dict[str, Callable[[int], dict]]:
        def record(n: int) -> dict:
            return self.records[n] | {"id": None}

        options = {
            "target an entity": {"target": "items.brand"},
            "k = 100": {"k": 100},
            "a repeated filter": {"filter": {"price": {"$lt": 60}}},
            "exclude 100": {"exclude": list(range(100))},
            "field_weights": {"field_weights": {"brand": 2}},
            "group_by": {"group_by": "brand"},
            "diversity": {"diversity": 0.5},
            "include all": {"include": ["record", "embedding", "explanation"]},
            "min_score": {"min_score": 0.5},
            "exact": {"exact": True},
        }
        return {
            "id": lambda n: {"id": n},
            "record": lambda n: {"record": record(n)},
            "vector": lambda n: {"vector": self.vectors[n].tolist()},
            "positive and negative": lambda n: {
                "positive": [n, n + 200, record(n)],
                "negative": [n + 1],
            },
            "a new filter": lambda n: {"id": n, "filter": {"price": {"$lt": 60 + n / 1000}}},
        } | {name: lambda n, keys=keys: {"id": n} | keys for name, keys in options.items()}

    def requests(self) -> None:
        local = feat2vec.train({"model": {"epochs": 1}, "tables": {"items": self.items}})
        faiss.omp_set_num_threads(1)
        points = itertools.cycle(self.vectors[:1000, None])
        search = "FAISS alone", seconds(lambda: self.graph.search(next(points), 10))
        scan = "the product alone", seconds(lambda: self.vectors @ self.vectors[0])
        faiss.omp_set_num_threads(2)
        local.similar(id=0)
        with harness.serve(self.folder, pin=False) as service:
            self.add(
                "server ready",
                "command",
                service.ready_seconds,
                (
                    "importing the libraries",
                    self.python_start("fastapi, faiss, sqlalchemy, uvicorn"),
                ),
            )
            connection = http.client.HTTPConnection(service.url.removeprefix("http://"))

            def send(method: str, path: str, body: bytes | None = None) -> None:
                connection.request(method, path, body)
                response = connection.getresponse()
                assert (response.status, answer := response.read())[0] == 200, answer

            empty = seconds(lambda: send("GET", "/healthz"))

            def over_http(feature: str, method: str, path: str, bodies: list, bound: Bound) -> None:
                encoded = itertools.cycle([body and harness.to_json(body) for body in bodies])
                took = seconds(lambda: send(method, path, next(encoded)))
                self.add(feature, "HTTP", took, (f"{bound[0]}, and a round trip", bound[1] + empty))

            for name, make in self.queries().items():
                bodies, bound = list(map(make, range(1000))), scan if name == "exact" else search
                over_http(f"similar: {name}", "POST", "/similar", bodies, bound)
                each = itertools.cycle(bodies)
                self.add(
                    f"similar: {name}",
                    "Python",
                    seconds(lambda e=each: local.similar(**next(e))),
                    bound,
                )
            batch = {"queries": [{"id": n} for n in range(100)]}
            over_http(
                "similar: batch of 100",
                "POST",
                "/similar/batch",
                [batch],
                (search[0], 100 * search[1]),
            )
            path = "/tables/items/records"
            for count in (1, 1000):
                some = self.records[:count]
                self.add(
                    f"embed {count:,}",
                    "Python",
                    seconds(lambda s=some: local.embed(s)),
                    row_sums(count),
                )
                over_http(
                    f"embed {count:,}", "POST", "/embed", [{"records": some}], row_sums(count)
                )
                over_http(f"PUT {count:,}", "PUT", path, [{"records": some}], self.storing(count))
            over_http("PATCH", "PATCH", f"{path}/1", [{"price": 1}], self.storing(1))
            over_http("GET", "GET", f"{path}/1", [None], ("nothing", 0))
            ids = iter(range(self.size))
            took = seconds(lambda: send("DELETE", f"{path}/{next(ids)}"))
            self.add(
                "DELETE",
                "HTTP",
                took,
                ("SQLite storing one, and a round trip", self.storing(1)[1] + empty),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[2000, 50_000])
    rows = []
    for size in parser.parse_args().sizes:
        with harness.scratch() as folder:
            timing = Timing(folder, size)
            for part in (timing.commands, timing.requests, timing.training):
                part()
            rows += timing.rows
    harness.print_table("The widest gaps first", sorted(rows, key=lambda row: -row["gap"]))


if __name__ == "__main__":
    main()
