"""Training the IMDb films on two ranks, beside one process on one core."""

import sys

from benchmarks import datasets, harness

EPOCHS = 5


def main() -> None:
    films = datasets.films(harness.arguments(__doc__).data)
    address = ["--master-addr", "127.0.0.1", "--master-port", str(harness.free_port())]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    launchers = {
        "one process, one core": [*harness.SERVER_CORE, *harness.FEAT2VEC],
        "two ranks, a core each": ["env", "GLOO_SOCKET_IFNAME=lo", *torchrun, "-m", "feat2vec"],
    }
    rows = []
    for name, prefix in launchers.items():
        with harness.scratch() as folder:
            table = {"source": films, "id": "id", "fields": datasets.FILM_FIELDS}
            harness.write_site(folder, {"films": table}, epochs=EPOCHS)
            run, report = (
                harness.run(folder, "train", prefix=prefix),
                harness.model_in(folder).report,
            )
            figures = {"final fit s": report["fit_seconds"], "whole s": run.seconds}
            rows.append(
                {"run": name, **figures, "MB a rank sends a step": report["bytes_a_step"] / 1e6}
            )
    harness.print_table(f"{EPOCHS} epochs", rows)


if __name__ == "__main__":
    main()
