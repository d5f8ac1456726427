"""Throughput and latency of /embed for each extractor, and of cheap requests beside deep ones."""

import base64
import tarfile
from concurrent.futures import ThreadPoolExecutor

from benchmarks import datasets, harness
from benchmarks.harness import wrk

RECORDS, SECONDS = 200, 2
SLOW = ("pretrained", "image")
FIELDS = {
    "bag": "text",
    "bins": "number",
    "linear": "vector",
    "mlp": {"type": "number", "extractor": "mlp"},
    "cnn": {"type": "text", "extractor": "cnn"},
    "pretrained": {"type": "text", "extractor": "pretrained"},
    "image": "image",
}


def main() -> None:
    data = harness.arguments(__doc__).data
    plots = [
        film["plot"] for film in datasets.read(data / "imdb_movies/movies.jsonl.gz") if film["plot"]
    ]
    with tarfile.open(data / "fashion_products/images.tar.gz") as archive:
        photos = [archive.extractfile(member).read() for member in archive if member.isfile()]
    records = [
        dict.fromkeys(("bag", "cnn", "pretrained"), plot)
        | dict.fromkeys(("bins", "mlp"), len(plot))
        | {"id": number, "linear": [byte / 255 for byte in photo[-384:]]}
        | {"image": "data:image/jpeg;base64," + base64.b64encode(photo).decode()}
        for number, (plot, photo) in enumerate(zip(plots, photos[: 3 * RECORDS]))
    ]
    # Only records that were not stored are asked for, as the rest are cached.
    stored, new = records[:RECORDS], records[RECORDS:]
    rows = []
    with harness.scratch() as folder:
        harness.write_site(
            folder, {"items": {"source": stored, "id": "id", "fields": FIELDS}}, epochs=1
        )
        harness.run(folder, "train")
        with harness.serve(folder) as service, ThreadPoolExecutor(1) as pool:

            def load(field: str, size: int, connections: int) -> harness.Load:
                values = [{field: record[field]} for record in new]
                bodies = [
                    {"records": values[at : at + size]} for at in range(0, len(new) - size, size)
                ]
                service.post("/embed", bodies[0])  # waits for what the last load left queued
                seconds = SECONDS * (4 if field in SLOW else 1)
                return wrk(f"{service.url}/embed", bodies, seconds, connections)

            for field in FIELDS:
                alone, size = load(field, 1, 1), 4 if field in SLOW else 32
                rows.append(
                    {
                        "extractor": field,
                        "p50 ms": alone.p50_ms,
                        "p99 ms": alone.p99_ms,
                        "records/s, in batches": size * load(field, size, 1).per_second,
                        "records/s, 8 connections": load(field, 1, 8).per_second,
                    }
                )
            busy = pool.submit(load, "image", 1, 8)
            beside = load("bag", 1, 1)
            busy.result()
            rows.append(
                {
                    "extractor": "bag, while images queue",
                    "p50 ms": beside.p50_ms,
                    "p99 ms": beside.p99_ms,
                }
            )
    harness.print_table("/embed on one core", rows)


if __name__ == "__main__":
    main()
