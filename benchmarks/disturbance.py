"""Search latency, in windows of two seconds, while the server's core compacts or promotes."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, median

from benchmarks import datasets, harness


def main() -> None:
    films = datasets.films(harness.arguments(__doc__).data)
    bodies = [{"record": {key: film[key] for key in datasets.FILM_FIELDS}} for film in films[::30]]
    with harness.scratch() as folder, ThreadPoolExecutor(1) as pool:
        table = {"source": films, "id": "id", "fields": datasets.FILM_FIELDS}
        harness.write_site(folder, {"films": table}, epochs=1)
        harness.run(folder, "train")
        harness.run(folder, "train", "--no-promote")
        waiting = max(folder.glob(".feat2vec/models/[!.]*")).name

        def compact() -> None:
            bases = set(folder.glob(".feat2vec/indexes/*/[!.]*"))
            for start in range(0, 5000, 1000):
                service.post("/tables/films/records", {"records": films[start:][:1000]}, "PUT")
            deadline = time.monotonic() + 300
            while all(base.exists() for base in bases) and time.monotonic() < deadline:
                time.sleep(0.1)

        def promote() -> None:
            harness.run(
                folder, "models", "promote", waiting, prefix=harness.SERVER_CORE + harness.FEAT2VEC
            )

        events = {
            "nothing": lambda: time.sleep(3),
            "5,000 upserts and their compaction": compact,
            "a promotion and its index build": promote,
        }
        rows = []
        with harness.serve(folder) as service:
            for name, event in events.items():
                started, happening, loads = time.perf_counter(), pool.submit(event), []
                while not happening.done():
                    loads.append(harness.wrk(f"{service.url}/similar", bodies, 2, connections=2))
                happening.result()
                rows.append(
                    {
                        "during": name,
                        "lasted s": time.perf_counter() - started,
                        "requests/s": fmean(load.per_second for load in loads),
                        "median p99 ms": median(load.p99_ms for load in loads),
                        "worst p99 ms": max(load.p99_ms for load in loads),
                    }
                )
    harness.print_table("Latency under disturbance", rows)


if __name__ == "__main__":
    main()
