"""Searches, filters and upserts over the IMDb films, beside FastAPI, Chroma and pgvector."""

import json
import random
import sys
import time
from pathlib import Path

import faiss
import numpy as np

from benchmarks import datasets, harness, stores
from benchmarks.harness import print_table, wrk
from benchmarks.stores import EFFORTS, RECALL, recall

QUERIES, CHROMA_FILTERED_QUERIES, UPSERTS = 2000, 30, 20_000
SHARES = (0.5, 0.1, 0.01, 0.001)


class Setup:
    """A trained home, its vectors, and films that the model never saw as queries."""

    def __init__(self, data: Path, folder: Path) -> None:
        draw = random.Random(0)
        self.films = [film | {"lot": draw.randrange(1000)} for film in datasets.films(data)]
        fields = datasets.FILM_FIELDS | {"lot": {"type": "number", "embed": False}}
        harness.write_site(folder, {"films": {"source": self.films, "id": "id", "fields": fields}})
        self.folder, self.training = folder, harness.run(folder, "train")
        model = harness.model_in(folder)
        self.rows = {film["id"]: row for row, film in enumerate(self.films)}
        self.vectors = model.embed(self.films)
        self.records = [self._variation(film, draw) for film in draw.sample(self.films, QUERIES)]
        self.queries = model.embed(self.records)
        self.columns = [
            {key: film[key] for key in ("lot", "year", "genres")} for film in self.films
        ]

    def _variation(self, film: dict, draw: random.Random) -> dict:
        """A film under another's title, with half of its cast."""
        changes = {"title": draw.choice(self.films)["title"], "cast": film["cast"][::2]}
        return {key: film[key] for key in datasets.FILM_FIELDS} | changes

    def truth(self, passes=lambda film: True, count: int = 300) -> list[np.ndarray]:
        rows = np.flatnonzero([passes(film) for film in self.films])
        return list(rows[np.argsort(-self.queries[:count] @ self.vectors[rows].T, axis=1)[:, :10]])

    def filters(self) -> dict[str, tuple]:
        """For each name: a test, and the same for feat2vec, Chroma and SQL."""
        made = {}
        for share in SHARES:
            most = int(1000 * share)
            where = {"lot": {"$lt": most}}
            made[f"random, {share:.1%}"] = (
                lambda f, m=most: f["lot"] < m,
                where,
                where,
                f"lot < {most}",
            )
        genres = sorted({genre for film in self.films for genre in film["genres"]})
        shares = {g: np.mean([g in film["genres"] for film in self.films]) for g in genres}
        for share in SHARES:
            genre = min(genres, key=lambda g, s=share: abs(shares[g] - s))
            made[f"genre {genre}, {shares[genre]:.1%}"] = (
                lambda film, g=genre: g in film["genres"],
                {"genres": genre},
                {"genres": {"$contains": genre}},
                "genres @> ARRAY['{}']".format(genre.replace("'", "''")),
            )
        decade = {"$and": [{"year": {"$gte": 1990}}, {"year": {"$lt": 2000}}]}
        share = np.mean([1990 <= film["year"] < 2000 for film in self.films])
        made[f"the 1990s, {share:.1%}"] = (
            lambda film: 1990 <= film["year"] < 2000,
            decade,
            decade,
            "year BETWEEN 1990 AND 1999",
        )
        return made

    def upsert_rate(self, upsert) -> float:
        started = time.perf_counter()
        for start in range(0, UPSERTS, 1000):
            upsert(start, slice(start, start + 1000))
        return UPSERTS / (time.perf_counter() - started)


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

        def measure(where: dict | None, truth: list) -> tuple[float, harness.Load]:
            bodies = [{"record": record, "filter": where} for record in setup.records]
            answers = (service.post("/similar", body)["results"] for body in bodies[: len(truth)])
            found = [[setup.rows[result["id"]] for result in results] for results in answers]
            return recall(found, truth), wrk(f"{service.url}/similar", bodies, seconds)

        plain.append(row("feat2vec, raw record", *measure(None, setup.truth()), service))
        alone = wrk(f"{service.url}/similar", [{"record": r} for r in setup.records], seconds, 1)
        plain.append(row("feat2vec, one connection", plain[-1]["recall@10"], alone, service))
        for name, (passes, where, _, _) in setup.filters().items():
            found, load = measure(where, setup.truth(passes))
            filtered[name] |= {"feat2vec recall": found, "feat2vec/s": load.per_second}

        def put(start: int, part: slice) -> None:
            records = [film | {"id": f"new-{film['id']}"} for film in setup.films[part]]
            service.post("/tables/films/records", {"records": records}, "PUT")

        upserts["feat2vec, embedding included"] = setup.upsert_rate(put)


def measure_plain(setup: Setup, seconds: int, plain: list) -> None:
    index, truth = (
        faiss.index_factory(setup.vectors.shape[1], "HNSW32", faiss.METRIC_INNER_PRODUCT),
        setup.truth(),
    )
    index.hnsw.efConstruction = 160
    index.add(setup.vectors)
    for index.hnsw.efSearch in EFFORTS:
        if (found := recall(index.search(setup.queries[: len(truth)], 10)[1], truth)) >= RECALL:
            break
    faiss.write_index(index, str(setup.folder / "plain.faiss"))
    (setup.folder / "ids.json").write_text(json.dumps(list(setup.rows)))
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "plain_service:app",
        "--app-dir",
        str(Path(__file__).parent),
    ]
    with harness.server([*command, "--log-level", "error"], setup.folder, "/docs") as service:
        load = wrk(
            f"{service.url}/similar", [{"vector": query} for query in setup.queries], seconds
        )
        plain.append(row("FastAPI and FAISS, ready vector", found, load, service))


def measure_chroma(setup: Setup, seconds: int, plain: list, filtered: dict, upserts: dict) -> None:
    columns, truth = [c | {"genres": c["genres"] or ["none"]} for c in setup.columns], setup.truth()
    with stores.chroma(setup.folder) as store:
        for start in range(0, len(columns), 5000):
            store.upsert(start, setup.vectors[start : start + 5000], columns[start : start + 5000])
    for effort in EFFORTS:
        with stores.chroma(setup.folder) as store:
            store.set_effort(effort)
        with stores.chroma(setup.folder) as store:
            found = store.recall(setup.queries[: len(truth)], None, truth)
            if found < RECALL and effort != EFFORTS[-1]:
                continue
            plain.append(
                row(
                    "Chroma, ready vector",
                    found,
                    store.load(setup.queries, None, seconds),
                    store.service,
                )
            )
            for name, (passes, _, where, _) in setup.filters().items():
                truth = setup.truth(passes, CHROMA_FILTERED_QUERIES)
                filtered[name]["Chroma recall"] = store.recall(
                    setup.queries[: len(truth)], where, truth
                )
                filtered[name]["Chroma/s"] = store.load(setup.queries, where, seconds).per_second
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
        query, settings, found = store.tuned("true", setup.truth())
        rate = store.load(query, settings, QUERIES, seconds)
        plain.append({"service": "pgvector, stored vector", "recall@10": found, "requests/s": rate})
        for name, (passes, _, _, where) in setup.filters().items():
            query, settings, found = store.tuned(where, setup.truth(passes))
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
        measure_plain(setup, options.seconds, plain)
        measure_chroma(setup, options.seconds, plain, filtered, upserts)
        measure_pgvector(
            setup, options.postgres.resolve(), options.seconds, plain, filtered, upserts
        )
        print_table("Search", plain)
        for one in filtered.values():
            one["ratio"] = one["feat2vec/s"] / max(one["Chroma/s"], one["pgvector/s"])
        print_table("Filtered search", list(filtered.values()))
        print_table(
            "Upserts", [{"store": name, "records/s": rate} for name, rate in upserts.items()]
        )


if __name__ == "__main__":
    main()
