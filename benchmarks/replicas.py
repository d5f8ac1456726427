"""Two replicas behind nginx, under load: how soon a write to one shows on the other, and what a
promotion and a kill -9 lose. It starts the same programs as the tests."""

import time

import numpy as np

from benchmarks import harness
from tests import data
from tests.cluster import cluster, lost, s3_server, traffic
from tests.programs import Postgres, eventually

RECORDS, WRITES = 20_000, 100


def lags(writer, reader, first: int) -> dict:
    seconds, pauses = [], np.random.default_rng(0).uniform(0, 0.2, WRITES)
    for record, pause in zip(map(data.item, range(first, first + WRITES)), pauses):
        time.sleep(pause)
        writer.put(record)
        written = time.perf_counter()
        eventually(lambda r=record: reader.http.post("/similar", json={"id": r["id"]}).is_success)
        seconds.append(time.perf_counter() - written)
    return {"median lag s": float(np.median(seconds)), "worst lag s": max(seconds)}


def main() -> None:
    postgres = Postgres()
    try:
        with (
            harness.scratch() as folder,
            s3_server(),
            cluster(folder, postgres.new_database(), data.items(RECORDS)) as (trainer, pair, url),
        ):
            with traffic(url) as (written, failures):
                row = lags(*pair, first=RECORDS)
                version = trainer.run("train", "--force").split()[-1]
                eventually(lambda: all(r.ask("GET", "/readyz")["model"] == version for r in pair))
                pair[0].kill()
                time.sleep(5)
            row |= {"writes": len(written), "lost": len(lost(pair[1], written))}
            harness.print_table("Replicas", [row | {"failed requests": len(failures)}])
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
