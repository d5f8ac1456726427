"""Training on two ranks, beside one process on one core: the IMDb films, or MovieLens likes."""

import sys

from benchmarks import datasets, harness

EPOCHS = 5


def main() -> None:
    likes_help = "train on the likes, with early stopping, and compare the held-out NDCG"
    options = harness.arguments(__doc__, likes={"action": "store_true", "help": likes_help})
    if options.likes:
        films, likes = datasets.movielens(options.data)
        items = {"source": films, "id": "id", "fields": datasets.MOVIELENS_FIELDS}
        tables = {"items": items, "users": {}, "likes": {"source": likes, "fields": datasets.REFS}}
        title, settings = "MovieLens 1M's likes", {}
    else:
        films = datasets.films(options.data)
        tables = {"films": {"source": films, "id": "id", "fields": datasets.FILM_FIELDS}}
        title, settings = f"{EPOCHS} epochs", {"epochs": EPOCHS}
    address = ["--master-addr", "127.0.0.1", "--master-port", str(harness.free_port())]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    launchers = {
        "one process, one core": [*harness.SERVER_CORE, *harness.FEAT2VEC],
        "two ranks, a core each": ["env", "GLOO_SOCKET_IFNAME=lo", *torchrun, "-m", "feat2vec"],
    }
    rows = []
    for name, prefix in launchers.items():
        with harness.scratch() as folder:
            harness.write_site(folder, tables, **settings)
            run, report = (
                harness.run(folder, "train", prefix=prefix),
                harness.model_in(folder).report,
            )
            figures = {"final fit s": report["fit_seconds"], "whole s": run.seconds}
            for task in report["tasks"]:
                table, _, kind = task["name"].partition(": ")
                if table == "likes":
                    ndcg, error = task["methods"]["feat2vec"]["ndcg10"], task["score"]["error"]
                    figures[f"NDCG@10, {kind}"] = f"{ndcg:.3f} (lead ± {error:.3f})"
            rows.append(
                {"run": name, **figures, "MB a rank sends a step": report["bytes_a_step"] / 1e6}
            )
    harness.print_table(title, rows)


if __name__ == "__main__":
    main()
