"""Searches, filters and upserts over the IMDb films, beside FastAPI, Chroma and pgvector."""

import json
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from benchmarks import datasets, harness, stores
from benchmarks.harness import print_table, wrk
from benchmarks.stores import EFFORTS, RECALL, recall

QUERIES, CHROMA_FILTERED_QUERIES, UPSERTS = 2000, 30, 20_000
SHARES = (0.5, 0.1, 0.01, 0.001)
LOTS = 1_000_000
PLAIN_INDEXES = ("HNSW32", "HNSW24,SQ8")


class Where(NamedTuple):
    """One filter for each query's number, in each service's terms."""

    mask: Callable[[int], np.ndarray]
    feat2vec: Callable[[int], dict | None]
    chroma: Callable[[int], dict | None]
    sql: str
    """`:n` stands for the number."""


class Setup:
    """A trained home, its vectors, and films that the model never saw as queries."""

    def __init__(self, data: Path, folder: Path) -> None:
        draw = random.Random(0)
        self.films = [film | {"lot": draw.randrange(LOTS)} for film in datasets.films(data)]
        fields = datasets.FILM_FIELDS | {"lot": {"type": "number", "embed": False}}
        harness.write_site(folder, {"films": {"source": self.films, "id": "id", "fields": fields}})
        self.folder, self.training = folder, harness.run(folder, "train")
        model = harness.model_in(folder)
        self.rows = {film["id"]: row for row, film in enumerate(self.films)}
        self.vectors = model.embed(self.films)
        self.records = [self._variation(film, draw) for film in draw.sample(self.films, QUERIES)]
        self.queries = model.embed(self.records)
        self.columns = [{key: film[key] for key in ("lot", "genres")} for film in self.films]

    def _variation(self, film: dict, draw: random.Random) -> dict:
        """A film under another's title, with half of its cast."""
        changes = {"title": draw.choice(self.films)["title"], "cast": film["cast"][::2]}
        return {key: film[key] for key in datasets.FILM_FIELDS} | changes

    def truth(self, where: Where, count: int = 300) -> list[np.ndarray]:
        scores = self.queries[:count] @ self.vectors.T
        return [np.argsort(np.where(where.mask(n), -s, np.inf))[:10] for n, s in enumerate(scores)]

    def filters(self) -> dict[str, Where]:
        made = {f"a new range each time, {share:.1%}": self._lots(share) for share in SHARES}
        genres = {genre for film in self.films for genre in film["genres"]}
        masks = {g: np.array([g in film["genres"] for film in self.films]) for g in sorted(genres)}
        for share in SHARES:
            genre = min(masks, key=lambda g, s=share: abs(masks[g].mean() - s))
            made[f"the genre {genre}, {masks[genre].mean():.1%}"] = Where(
                lambda _, g=genre: masks[g],
                lambda _, g=genre: {"genres": g},
                lambda _, g=genre: {"genres": {"$contains": g}},
                "genres @> ARRAY['{}']".format(genre.replace("'", "''")),
            )
        return made

    def _lots(self, share: float) -> Where:
        """A range of a random number. No service's cache holds as many filters as there are."""
        lots, width = np.array([film["lot"] for film in self.films]), int(share * LOTS)
        step = (LOTS - width) // QUERIES

        def between(n: int) -> dict:
            return {"$and": [{"lot": {"$gte": n * step}}, {"lot": {"$lt": n * step + width}}]}

        return Where(
            lambda n: (lots >= n * step) & (lots < n * step + width),
            between,
            between,
            f"lot >= :n * {step} AND lot < :n * {step} + {width}",
        )

    def upsert_rate(self, upsert) -> float:
        started = time.perf_counter()
        for start in range(0, UPSERTS, 1000):
            upsert(start, slice(start, start + 1000))
        return UPSERTS / (time.perf_counter() - started)


EVERYTHING = Where(lambda _: np.True_, lambda _: None, lambda _: None, "true")


def row(name: str, found: float, load: harness.Load, service: harness.Server) -> dict:
    return {
        "service": name,
        "recall@10": found,
        "requests/s": load.per_second,
        "p50 ms": load.p50_ms,
        "p99 ms": load.p99_ms,
        "memory MB": service.memory_mb(),
        "ready s": service.ready_seconds,
    }


def measure_feat2vec(
    setup: Setup, seconds: int, plain: list, filtered: dict, upserts: dict
) -> None:
    with harness.serve(setup.folder) as service:

        def measure(where: Where) -> tuple[float, harness.Load]:
            truth = setup.truth(where)
            bodies = [
                {"record": record, "filter": where.feat2vec(n)}
                for n, record in enumerate(setup.records)
            ]
            answers = (service.post("/similar", body)["results"] for body in bodies[: len(truth)])
            found = [[setup.rows[result["id"]] for result in results] for results in answers]
            return recall(found, truth), wrk(f"{service.url}/similar", bodies, seconds)

        plain.append(row("feat2vec, raw record", *measure(EVERYTHING), service))
        alone = wrk(f"{service.url}/similar", [{"record": r} for r in setup.records], seconds, 1)
        plain.append(row("feat2vec, one connection", plain[-1]["recall@10"], alone, service))
        for name, where in setup.filters().items():
            found, load = measure(where)
            filtered[name] |= {"feat2vec recall": found, "feat2vec/s": load.per_second}

        def put(start: int, part: slice) -> None:
            records = [film | {"id": f"new-{film['id']}"} for film in setup.films[part]]
            service.post("/tables/films/records", {"records": records}, "PUT")

        upserts["feat2vec, embedding included"] = setup.upsert_rate(put)


def measure_plain(setup: Setup, seconds: int, plain: list, factory: str) -> None:
    index = faiss.index_factory(setup.vectors.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction, truth = 160, setup.truth(EVERYTHING)
    index.train(setup.vectors)
    index.add(setup.vectors)
    for index.hnsw.efSearch in EFFORTS:
        if (found := recall(index.search(setup.queries[: len(truth)], 10)[1], truth)) >= RECALL:
            break
    faiss.write_index(index, str(setup.folder / "plain.faiss"))
    (setup.folder / "ids.json").write_text(json.dumps(list(setup.rows)))
    app = ["plain_service:app", "--app-dir", str(Path(__file__).parent)]
    flags = ["--log-level", "error", "--no-access-log", "--no-proxy-headers", "--no-server-header"]
    command = [sys.executable, "-m", "uvicorn", *app, *flags]
    with harness.server(command, setup.folder, "/docs") as service:
        load = wrk(f"{service.url}/similar", [{"vector": q} for q in setup.queries], seconds)
        name = f"FastAPI and FAISS {factory} at efSearch {index.hnsw.efSearch}"
        plain.append(row(name, found, load, service))


def measure_chroma(setup: Setup, seconds: int, plain: list, filtered: dict, upserts: dict) -> None:
    columns = [c | {"genres": c["genres"] or ["none"]} for c in setup.columns]
    truth = setup.truth(EVERYTHING)
    with stores.chroma(setup.folder) as store:
        for start in range(0, len(columns), 5000):
            store.upsert(start, setup.vectors[start : start + 5000], columns[start : start + 5000])
    for effort in EFFORTS:
        with stores.chroma(setup.folder) as store:
            store.set_effort(effort)
        with stores.chroma(setup.folder) as store:
            found = store.recall(setup.queries[: len(truth)], EVERYTHING.chroma, truth)
            if found < RECALL and effort != EFFORTS[-1]:
                continue
            load = store.load(setup.queries, EVERYTHING.chroma, seconds)
            plain.append(row(f"Chroma at ef_search {effort}", found, load, store.service))
            for name, where in setup.filters().items():
                truth = setup.truth(where, CHROMA_FILTERED_QUERIES)
                filtered[name] |= {
                    "Chroma recall": store.recall(setup.queries[: len(truth)], where.chroma, truth),
                    "Chroma/s": store.load(setup.queries, where.chroma, seconds).per_second,
                }
            upserts["Chroma"] = setup.upsert_rate(
                lambda start, part, s=store: s.upsert(
                    len(columns) + start, setup.vectors[part], columns[part]
                )
            )
            return


def measure_pgvector(
    setup: Setup, programs: Path, seconds: int, plain: list, filtered: dict, upserts: dict
) -> None:
    with stores.pgvector(programs, setup.vectors.shape[1]) as store:
        store.upsert(0, setup.vectors, setup.columns)
        store.build(setup.queries)
        query, settings, found = store.tuned(EVERYTHING.sql, setup.truth(EVERYTHING))
        rate = store.load(query, settings, QUERIES, seconds)
        plain.append(
            {"service": f"pgvector with {settings}", "recall@10": found, "requests/s": rate}
        )
        for name, where in setup.filters().items():
            query, settings, found = store.tuned(where.sql, setup.truth(where))
            filtered[name] |= {
                "pgvector recall": found,
                "pgvector/s": store.load(query, settings, QUERIES, seconds),
            }
        upserts["pgvector"] = setup.upsert_rate(
            lambda start, part: store.upsert(
                len(setup.films) + start, setup.vectors[part], setup.columns[part]
            )
        )


def main() -> None:
    options = harness.arguments(
        __doc__,
        postgres={
            "type": Path,
            "required": True,
            "help": "the programs of a PostgreSQL with pgvector",
        },
        seconds={"type": int, "default": 4},
    )
    with harness.scratch() as folder:
        setup = Setup(options.data, folder)
        print(f"train: {setup.training.seconds:.0f} s, {setup.training.peak_mb:,.0f} MB")
        plain, upserts = [], {}
        filtered = {name: {"filter": name} for name in setup.filters()}
        measure_feat2vec(setup, options.seconds, plain, filtered, upserts)
        for factory in PLAIN_INDEXES:
            measure_plain(setup, options.seconds, plain, factory)
        measure_chroma(setup, options.seconds, plain, filtered, upserts)
        measure_pgvector(
            setup, options.postgres.resolve(), options.seconds, plain, filtered, upserts
        )
        for one in plain:
            one["feat2vec's ratio"] = plain[0]["requests/s"] / one["requests/s"]
        print_table("Search", plain)
        for one in filtered.values():
            one["ratio"] = one["feat2vec/s"] / max(one["Chroma/s"], one["pgvector/s"])
        print_table("Filtered search", list(filtered.values()))
        print_table(
            "Upserts", [{"store": name, "records/s": rate} for name, rate in upserts.items()]
        )


if __name__ == "__main__":
    main()
