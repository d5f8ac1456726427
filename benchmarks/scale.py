"""How `train` and the server grow, on generated catalogues and interactions."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import datasets, generated, harness

STAGES = {
    "import s": ("reading", "importing"),
    "training s": ("encoding", "trial", "evaluating", "training", "saving"),
    "index s": ("indexing",),
}
HEAVY_USER_LIKES = 100_000


def measure_route(service: harness.Server, name: str, path: str, bodies: list[dict]) -> dict:
    def ids(body: dict, exact: bool) -> set[str]:
        return {result["id"] for result in service.post(path, body | {"exact": exact})["results"]}

    recall = np.mean([len(ids(body, False) & ids(body, True)) / 10 for body in bodies[:100]])
    load = harness.wrk(service.url + path, bodies, 3)
    return {f"{name} recall@10": float(recall), f"{name} requests/s": load.per_second}


def new_items(random: np.random.Generator) -> list[dict]:
    with harness.scratch() as folder:
        records = datasets.read(Path(generated.write_items(folder, 2000, random)["source"]))
    return [{key: value for key, value in each.items() if key != "id"} for each in records]


def measure_heavy_user(service: harness.Server, items: int, others: list[dict]) -> dict:
    """The median time of one request, for usual users and for one with many interactions."""
    count = min(HEAVY_USER_LIKES, items // 2)
    service.put("likes", [{"user": "heavy", "item": str(n)} for n in range(0, 2 * count, 2)])
    # The writes start a compaction, which would take the server's core.
    while service.has_busy_children():
        pass
    usual, heavy = (
        harness.wrk(service.url + "/recommend", bodies, 2, connections=1).p50_ms
        for bodies in (others, [{"user": "heavy"}])
    )
    return {"a user, ms": usual, f"one with {count:,}, ms": heavy}


def measure(items: int, likes: int, epochs: int | None) -> dict:
    random = np.random.default_rng(0)
    with harness.scratch() as folder:
        tables = {"items": generated.write_items(folder, items, random)}
        if likes:
            tables |= {"users": {}, "likes": generated.write_likes(folder, likes, items, random)}
        harness.write_site(folder, tables, **({"epochs": epochs} if epochs else {}))
        run = harness.run(folder, "train")
        disk = sum(file.stat().st_size for file in folder.glob(".feat2vec/**/*")) / 2**20
        with harness.serve(folder) as service:
            bodies = [{"table": "items", "id": int(n)} for n in random.integers(items, size=2000)]
            searches = measure_route(service, "by id", "/similar", bodies)
            bodies = [{"table": "items", "record": record} for record in new_items(random)]
            searches |= measure_route(service, "by record", "/similar", bodies)
            if likes:
                users = random.integers(likes // generated.LIKES_A_USER, size=2000)
                bodies = [{"user": str(n)} for n in users]
                searches |= measure_route(service, "for a user", "/recommend", bodies)
                searches |= measure_heavy_user(service, items, bodies)
            return {
                "items": f"{items:,}",
                "interactions": f"{likes:,}",
                **{name: sum(run.stages[each] for each in parts) for name, parts in STAGES.items()},
                "whole s": run.seconds,
                "train MB": run.own_mb,
                "disk MB": disk,
                "ready s": service.ready_seconds,
                "server MB": harness.own_mb(service.pid),
                **searches,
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
