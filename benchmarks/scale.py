"""How the whole `train` command grows, on generated interactions and catalogues."""

import argparse
import json
from pathlib import Path

import duckdb
import numpy as np

from benchmarks import harness
from benchmarks.datasets import REFS

TOPICS = 200


def write_items(folder: Path, count: int, random: np.random.Generator) -> dict:
    """Item n belongs to topic n % TOPICS, which its words, brand and price hint at."""
    number = np.arange(count)
    columns = {"id": number, "brand": number % TOPICS * 25 + random.integers(25, size=count)}
    columns |= {f"w{n}": number % TOPICS * 40 + random.zipf(1.5, count) % 400 for n in range(4)}
    columns["price"] = (number % TOPICS + random.gamma(2, 10, count)).round(2)
    query = "SELECT id, concat('w', w0, ' w', w1, ' w', w2, ' w', w3) AS title, brand, price FROM t"
    duckdb.register("t", columns).sql(query).write_csv(str(folder / "items.csv"))
    return {
        "source": "items.csv",
        "id": "id",
        "fields": {"title": "text", "brand": "category", "price": "number"},
    }


def write_likes(folder: Path, count: int, items: int, random: np.random.Generator) -> dict:
    """Twenty for each user, from three topics, with a long tail of items."""
    user = random.integers(count // 20, size=count)
    topic = random.integers(TOPICS, size=(count // 20, 3))[user, random.integers(3, size=count)]
    item = (random.random(count) ** 3 * (items // TOPICS)).astype(int) * TOPICS + topic
    duckdb.register("t", {"user": user, "item": item}).table("t").write_csv(
        str(folder / "likes.csv")
    )
    return {"source": "likes.csv", "fields": REFS}


def measure(items: int, likes: int, epochs: int | None) -> dict:
    random = np.random.default_rng(0)
    with harness.scratch() as folder:
        tables = {"items": write_items(folder, items, random)}
        if likes:
            tables |= {"users": {}, "likes": write_likes(folder, likes, items, random)}
        harness.write_site(folder, tables, **({"epochs": epochs} if epochs else {}))
        seconds, peak = harness.run(folder, "train")
        report = json.loads(next(folder.glob(".feat2vec/models/*/report.json")).read_text())
        with harness.serve(folder) as service:
            bodies = [{"table": "items", "id": int(n)} for n in random.integers(items, size=2000)]
            found, truth = (
                [
                    {r["id"] for r in service.post("/similar", b | {"exact": exact})["results"]}
                    for b in bodies[:100]
                ]
                for exact in (False, True)
            )
            load = harness.wrk(f"{service.url}/similar", bodies, 3)
            return {
                "items": f"{items:,}",
                "interactions": f"{likes:,}",
                "epochs": report["epochs"],
                "train s": seconds,
                "peak MB": peak,
                "ready s": service.ready_seconds,
                "server MB": service.memory_mb(),
                "recall@10": float(np.mean([len(a & b) / 10 for a, b in zip(found, truth)])),
                "requests/s": load.per_second,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", help="ITEMS or ITEMS:INTERACTIONS")
    parser.add_argument("--epochs", type=int, help="fixed, in place of early stopping")
    options = parser.parse_args()
    sizes = ([*map(int, size.split(":")), 0][:2] for size in options.sizes)
    harness.print_table("Scale", [measure(*size, options.epochs) for size in sizes])


if __name__ == "__main__":
    main()
