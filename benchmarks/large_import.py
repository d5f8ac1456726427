"""How long writes and reads wait while an import changes a million records and adds a million
interactions, and then while `models prune` clears the database of erased records. Another process
writes throughout, straight to the store; no model is trained."""

import argparse
import multiprocessing
import random
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness
from feat2vec.model.records import KEY_JOINT, Rows
from feat2vec.model.schema import Schema
from feat2vec.model.sources import Sources
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import Import, plan_import
from tests import data
from tests.programs import Postgres

FIELDS = {"title": "text", "price": "number", "stock": "number"}
SCHEMA = Schema.model_validate(
    {
        "tables": {
            "items": {"id": "id", "fields": FIELDS},
            "users": {},
            "likes": {"fields": data.REFS},
        }
    }
)
USERS = 50_000


def sources(rows: int, price: int, likes: int) -> Sources:
    record = {"title": "a product's name, of the length that most shops use", "price": price}
    pairs = ((f"i{n}", f"u{n * 7919 % USERS}") for n in range(likes))
    keyed = {
        "items": ((f"i{n}", record) for n in range(rows)),
        "likes": ((KEY_JOINT.join(pair), dict(zip(("item", "user"), pair))) for pair in pairs),
    }
    tables = {name: Rows.of(SCHEMA.tables[name], each) for name, each in keyed.items()}
    return Sources(SCHEMA, tables, dict.fromkeys(tables, Exported(time.time())))


def keep_writing(folder: Path, url: str, rows: int, done, results) -> None:
    catalogue, draw, tables = Home(folder, url).catalogue, random.Random(0), SCHEMA.tables
    requests = {
        "PATCH": lambda i, u: catalogue.patch("items", tables["items"], i, {"stock": 4}),
        "PUT": lambda i, u: catalogue.put("likes", tables["likes"], [{"user": u, "item": i}]),
        "DELETE": lambda i, u: catalogue.delete_many(SCHEMA, "users", [{"id": u}]),
        "GET": lambda i, u: catalogue.get("items", i),
    }
    worst, patched = dict.fromkeys(requests, 0.0), set()
    while not done.wait(0.2):
        key, user = f"i{draw.randrange(rows)}", f"u{draw.randrange(USERS)}"
        patched.add(key)
        for name, request in requests.items():
            started = time.perf_counter()
            request(key, user)
            worst[name] = max(worst[name], time.perf_counter() - started)
    results.put((worst, patched))


def beside_writes(task: Callable[[], None], home: Home, url: str, rows: int) -> dict:
    spawn = multiprocessing.get_context("spawn")
    done, results = spawn.Event(), spawn.Queue()
    writer = spawn.Process(target=keep_writing, args=(home.path, url, rows, done, results))
    writer.start()
    started = time.perf_counter()
    task()
    row = {"s": time.perf_counter() - started}
    done.set()
    worst, patched = results.get(timeout=60)
    writer.join()
    merged = (home.catalogue.get("items", key) for key in patched)
    lost = sum((record["price"], record.get("stock")) != (2, 4) for record in merged)
    row |= {f"worst {request} s": seconds for request, seconds in worst.items()}
    return row | {"patched": len(patched), "lost": lost}


def run(url: str, rows: int) -> list[dict]:
    with harness.scratch() as folder:
        home = Home(folder, url).migrate()

        def commit(plan: Import) -> None:
            with plan.committing(home.database):
                pass

        commit(plan_import(home.catalogue, sources(rows, 1, 0)))
        plan = plan_import(home.catalogue, sources(rows, 2, rows))
        tasks = {"import": lambda: commit(plan)}
        if not url:  # PostgreSQL clears its own files
            tasks["prune"] = home.catalogue.purge
        return [{"task": name} | beside_writes(tasks[name], home, url, rows) for name in tasks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, postgres = parser.parse_args().rows, Postgres()
    try:
        for name, url in {"SQLite": "", "PostgreSQL": postgres.new_database()}.items():
            harness.print_table(f"A large import on {name}", run(url, rows))
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
