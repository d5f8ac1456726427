"""Searches, recommendations, writes and promotions under a memory cap, and then each limit."""

import argparse
import base64
import io
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
from PIL import Image

from benchmarks import datasets, generated, harness

ITEMS, LIKES, CAP_MB = 20_000, 40_000, 1024


def read_and_write(url: str, records: list[dict], deadline: float, seed: int) -> tuple[int, int]:
    """Counts requests and errors. Writes keep to the same ids, so the table does not grow."""
    draw, sent, errors = random.Random(seed), 0, 0
    with httpx.Client(base_url=url, timeout=60) as http:
        while time.monotonic() < deadline:
            record, path = draw.choice(records), "/tables/items/records"
            changed = [r | {"price": draw.random() * 200} for r in draw.sample(records, 20)]
            cheaper = {"price": {"$lt": draw.random() * 200}}
            user = str(draw.randrange(LIKES // generated.LIKES_A_USER))
            like = {"records": [{"user": user, "item": record["id"]}]}
            for method, route, body in [
                ("PUT", "/tables/likes/records", like),
                ("POST", "/recommend", {"user": user, "filter": cheaper}),
                ("POST", "/recommend", {"history": [each["id"] for each in changed[:3]]}),
                ("POST", "/tables/likes/delete", like),
                ("POST", "/similar", {"table": "items", "id": record["id"]}),
                (
                    "POST",
                    "/similar",
                    {"record": changed[0], "filter": cheaper, "group_by": "brand"},
                ),
                ("POST", "/similar/batch", {"queries": [{"record": r} for r in changed[:5]]}),
                ("POST", "/embed", {"records": changed}),
                ("PUT", path, {"records": [*changed, record | {"id": f"passing{seed}"}]}),
                ("PATCH", f"{path}/{record['id']}", {"price": 1}),
                ("DELETE", f"{path}/passing{seed}", None),
            ]:
                sent, errors = sent + 1, errors + http.request(method, route, json=body).is_error
            time.sleep(0.05)
    return sent, errors


def past_the_limits() -> dict[str, tuple[str, dict]]:
    def image(data: bytes) -> dict:
        return {"photo": "data:image/png;base64," + base64.b64encode(data).decode()}

    Image.new("1", (10_000, 10_000)).save(bomb := io.BytesIO(), "PNG")
    deep = {"price": 1}
    for _ in range(200):
        deep = {"$not": deep}
    return {
        "body of 200 MiB": ("/embed", {"records": [{"title": "a" * (200 << 20)}]}),
        "5 million records": ("/embed", {"records": [{}] * 5_000_000}),
        "a million queries": ("/similar/batch", {"queries": [{"id": 1}] * 1_000_000}),
        "id of 15 MB": ("/similar", {"table": "items", "id": "a" * 15_000_000}),
        "text of 15 MB": ("/embed", {"records": [{"title": "a " * 7_500_000}]}),
        "7 million in exclude": (
            "/similar",
            {"table": "items", "id": 1, "exclude": [1] * 7_000_000},
        ),
        "7 million in $in": (
            "/similar",
            {"table": "items", "id": 1, "filter": {"price": {"$in": [1] * 7_000_000}}},
        ),
        "filter 200 deep": ("/similar", {"table": "items", "id": 1, "filter": deep}),
        "a million clauses": (
            "/similar",
            {"table": "items", "id": 1, "filter": {"$or": [{"price": 1}] * 1_000_000}},
        ),
        "a million unknown keys": ("/similar", dict.fromkeys(map(str, range(1_000_000)), 1)),
        "200,000 unknown keys": ("/similar", dict.fromkeys(map(str, range(200_000)), 1)),
        "k of a billion": ("/similar", {"table": "items", "id": 1, "k": 10**9}),
        "1,000 images": ("/embed", {"records": [image(b"a")] * 1000}),
        "image of 11 MiB": ("/embed", {"records": [image(bytes(11 << 20))]}),
        "image of 100 megapixels": ("/embed", {"records": [image(bomb.getvalue())]}),
    }


def refusals(service: harness.Server) -> list[dict]:
    rows = []
    for name, (path, body) in past_the_limits().items():
        content, started = harness.to_json(body), time.perf_counter()
        status = service.http.post(path, content=content).status_code
        rows.append({"input": name, "status": status, "ms": 1000 * (time.perf_counter() - started)})
    service.post("/similar", {"table": "items", "id": 1})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    minutes = parser.parse_args().minutes
    with harness.scratch() as folder, ThreadPoolExecutor() as pool:
        generated.write_items(folder, ITEMS, np.random.default_rng(0))
        records = datasets.read(folder / "items.csv")
        fields = {"title": "text", "brand": "category", "price": "number"}
        table = {"source": [record | {"photo": None} for record in records], "id": "id"}
        table["fields"] = fields | {"photo": {"type": "image", "embed": False}}
        likes = generated.write_likes(folder, LIKES, ITEMS, np.random.default_rng(0))
        harness.write_site(folder, {"items": table, "users": {}, "likes": likes}, epochs=1)
        for _ in range(2):
            harness.run(folder, "train", "--force")
        versions = itertools.cycle(sorted(path.name for path in folder.glob(".feat2vec/models/*")))
        capped = ["prlimit", f"--data={CAP_MB << 20}", *harness.FEAT2VEC, "serve"]
        with harness.server(capped, folder, "/readyz") as service:
            start, rows = time.monotonic(), []
            clients = [
                pool.submit(read_and_write, service.url, records, start + 60 * minutes, n)
                for n in range(2)
            ]
            for minute in range(1, minutes + 1):
                harness.run(folder, "models", "promote", next(versions), "--force")
                sizes = [harness.own_mb(service.pid, children=False)]
                while time.monotonic() < start + 60 * minute:
                    time.sleep(1)
                    sizes.append(harness.own_mb(service.pid, children=False))
                rows.append({"minute": minute, "least MB": min(sizes), "most MB": max(sizes)})
            sent, errors = np.sum([client.result() for client in clients], axis=0)
            harness.print_table(f"{sent:,} requests, {minutes} promotions, {errors} errors", rows)
            harness.print_table(f"Past a limit, under a cap of {CAP_MB} MB", refusals(service))


if __name__ == "__main__":
    main()
