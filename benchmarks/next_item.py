"""Next-item prediction against training time, beside RecTools' SASRec and EASE. Each user's last
item is the test. The one before it is not trained on, but is known when asking."""

import json
import os
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks import datasets, harness

Histories = dict[str, list[str]]
K = 10
CHECKPOINTS = (1, 3, 5, 10)
"""The multiples of feat2vec's training time at which SASRec is scored."""


def load(data: Path, name: str) -> tuple[dict, Histories]:
    """The items' table, and each user's items in order."""
    if name == "beauty":
        folder, fields = data / "amazon_beauty", {"attributes": "categories"}
        items = datasets.read(folder / "items.jsonl.gz")
    else:
        folder, fields = data / "movielens_1m", datasets.MOVIELENS_FIELDS
        items = datasets.movielens_films(data)
    table = {"source": items, "id": "id", "fields": fields}
    return table, datasets.sequences(folder / "sequences.txt.gz")


def row(method: str, seconds: float, tops: Histories, histories: Histories) -> dict:
    gains = np.zeros(len(histories))
    for number, (user, items) in enumerate(histories.items()):
        if items[-1] in (top := tops.get(user, [])):
            gains[number] = 1 / np.log2(top.index(items[-1]) + 2)
    scores = {"hit@10": float((gains > 0).mean()), "NDCG@10": float(gains.mean())}
    return {"method": method, **scores, "seconds": seconds}


def run_feat2vec(items: dict, histories: Histories) -> dict:
    """The time is that of the whole `train` command."""
    trained, later = [], []
    for user, history in histories.items():
        # The data has an order but no times, so all histories end together, an hour a step.
        times = range(1_600_000_000 - 3600 * len(history), 1_600_000_000, 3600)
        likes = [{"user": user, "item": item, "at": at} for item, at in zip(history, times)]
        trained += likes[:-2]
        later.append(likes[-2])
    with harness.scratch() as folder:
        table = {"source": trained, "fields": datasets.REFS, "time": "at"}
        harness.write_site(folder, {"items": items, "users": {}, "likes": table})
        seconds = harness.run(folder, "train").seconds
        with harness.serve(folder, pin=False) as service:
            service.put("likes", later)
            tops = service.recommend([{"user": user, "k": K} for user in histories])
    return row("feat2vec train", seconds, dict(zip(histories, tops)), histories)


def run_peer(python: str, histories: Histories, **job) -> Iterator[dict]:
    """The peer never receives the test items."""
    job |= {"k": K, "histories": {user: items[:-1] for user, items in histories.items()}}
    with harness.scratch() as folder:
        (folder / "job.json").write_text(json.dumps(job))
        # -I keeps this folder's `datasets` and this environment's packages off the peer's path.
        script = Path(__file__).resolve().with_name("rectools_peers.py")
        command = [python, "-I", script, folder / "job.json", folder / "results.jsonl"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for result in datasets.read(folder / "results.jsonl"):
            yield row(result["method"], result["seconds"], result["tops"], histories)


def main() -> None:
    options = harness.arguments(
        __doc__,
        python={"required": True, "help": "the Python of an environment with rectools[torch]"},
        only={"choices": ["beauty", "films"]},
        times={"type": float, "default": 10, "help": "a peer's limit, in feat2vec's times"},
        published={"action": "store_true", "help": "SASRec as published, which is slow on a CPU"},
        seconds={"type": float, "help": "run only the peers, and take this as feat2vec's time"},
        users={"type": int, "help": "keep only so many users, for a quick check"},
    )
    threads = os.environ.get("OMP_NUM_THREADS") or str(os.cpu_count())
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = threads
    for name in [options.only] if options.only else ["beauty", "films"]:
        items, histories = load(options.data, name)
        histories = dict(islice(histories.items(), options.users))
        rows = [] if options.seconds else [run_feat2vec(items, histories)]
        seconds = options.seconds or rows[0]["seconds"]
        multiples = [n for n in CHECKPOINTS if n < options.times] + [options.times]
        job = {"data": name, "checkpoints": [n * seconds for n in multiples]}
        ease = run_peer(options.python, histories, model="EASE", **job)
        rows.append(max(ease, key=lambda found: found["NDCG@10"]))
        job["is_published"] = options.published
        rows += run_peer(options.python, histories, model="SASRec", **job)
        for found in rows:
            found["times feat2vec's"] = found["seconds"] / seconds
        harness.print_table(f"Next item: {name}, {len(histories):,} users, {threads} threads", rows)


if __name__ == "__main__":
    main()
