"""The whole `train` on the IMDb films, by stage: alone, beside busy processes (one for every two
cores), and with the code of another checkout."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import datasets, harness


def train(films: list[dict], busy: int = 0, prefix: list[str] = harness.FEAT2VEC):
    """The run, and the model's vectors of some films."""
    with harness.scratch() as folder, ExitStack() as stack:
        table = {"source": films, "id": "id", "fields": datasets.FILM_FIELDS}
        harness.write_site(folder, {"films": table})
        for _ in range(busy):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(process)
            stack.callback(process.kill)
        run = harness.run(folder, "train", prefix=prefix)
        return run, harness.model_in(folder).embed(films[:100])


def main() -> None:
    options = harness.arguments(
        __doc__,
        every={"type": int, "default": 1, "help": "take only every n-th film"},
        against={"type": Path, "help": "the other checkout"},
    )
    films = datasets.split(datasets.films(options.data))[0][:: options.every]
    busy = max(len(os.sched_getaffinity(0)) // 2, 1)
    runs = {"alone": train(films), f"beside {busy} busy": train(films, busy)}
    if options.against:
        path = f"PYTHONPATH={options.against.resolve() / 'src'}"
        runs[options.against.name] = train(films, prefix=["env", path, *harness.FEAT2VEC])
    alone, alone_vectors = runs["alone"]
    rows = [
        {"run": name, "seconds": run.seconds, "times alone": run.seconds / alone.seconds}
        | {"same model": bool((vectors == alone_vectors).all())}
        | {f"{stage} s": seconds for stage, seconds in run.stages.items()}
        for name, (run, vectors) in runs.items()
    ]
    harness.print_table(f"{len(films):,} films", rows)


if __name__ == "__main__":
    main()
