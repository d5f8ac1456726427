"""Trains one of RecTools' models for `next_item.py`, and writes each user's top items at each
checkpoint. It runs in an environment of its own, as RecTools needs an older NumPy."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset, Interactions
from rectools.models import EASEModel, SASRecModel
from rectools.models.base import ModelBase
from rectools.models.nn.transformers.lightning import TransformerLightningModule

Report = Callable[[str, float, ModelBase], None]
"""Takes a method's name, its training time so far, and the model to ask."""

REGULARISATIONS = (200, 50, 1000, 5000)
SHARED_NEGATIVES = 1024
# From the code of "eSASRec" (arXiv:2508.06450), which otherwise keeps RecTools' defaults.
PUBLISHED = {
    "beauty": {"n_factors": 256, "n_blocks": 1, "session_max_len": 50, "dropout_rate": 0.2},
    "films": {"n_factors": 64, "n_blocks": 2, "session_max_len": 200, "dropout_rate": 0.1},
}
# More steps in the same time: Beauty's histories are mostly padding, and the films have few users.
FASTER = {"beauty": {"session_max_len": 20}, "films": {"batch_size": 32, "lr": 0.002}}


class SharedNegatives(TransformerLightningModule):
    """A sampled softmax that skips padding and shares its negatives within a batch. RecTools' own
    gathers a vector for every position and negative, which takes most of a CPU's time."""

    def training_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> torch.Tensor:
        items, is_real = self.torch_model.item_model.get_all_embeddings(), batch["y"] != 0
        users, targets = (
            self.torch_model.encode_sessions(batch, items)[is_real],
            batch["y"][is_real],
        )
        negatives = torch.randperm(len(items) - 1)[:SHARED_NEGATIVES] + 1  # 0 is the padding
        wrong = users @ items.index_select(0, negatives).T
        wrong = wrong.masked_fill_(targets[:, None] == negatives, -torch.inf)
        right = (users * items.index_select(0, targets)).sum(1, keepdim=True)
        return -torch.cat([right, wrong], 1).log_softmax(1)[:, 0].mean()


def datasets_of(histories: dict[str, list[str]]) -> tuple[Dataset, Dataset]:
    """The data to train on, and the data to ask with, which adds each user's last item."""
    rows = [
        (user, item, 1.0, hour, hour == len(items) - 1)
        for user, items in histories.items()
        for hour, item in enumerate(items)
    ]
    frame = pd.DataFrame(rows, columns=[*Columns.Interactions, "is_last"])
    frame[Columns.Datetime] = pd.to_datetime(frame[Columns.Datetime], unit="h")
    is_last = frame.pop("is_last")
    trained = Dataset.construct(frame[~is_last])
    ids = trained.user_id_map, trained.item_id_map
    known = frame[frame[Columns.Item].isin(trained.item_id_map.external_ids)]
    return trained, Dataset(*ids, Interactions.from_raw(known, *ids))


def fit_ease(job: dict, trained: Dataset, report: Report) -> None:
    """Each regularisation is timed alone. None is begun past the limit."""
    spent = 0.0
    for regularisation in REGULARISATIONS:
        if spent < job["checkpoints"][-1]:
            started = time.perf_counter()
            model = EASEModel(regularisation, recommend_n_threads=torch.get_num_threads())
            model.fit(trained)
            spent += (seconds := time.perf_counter() - started)
            report(f"EASE, regularisation {regularisation}", seconds, model)


def fit_sasrec(job: dict, trained: Dataset, report: Report) -> None:
    checkpoints, settings = list(job["checkpoints"]), PUBLISHED[job["data"]] | {"n_heads": 1}
    if job["is_published"]:
        name = "SASRec as published"
        settings |= {"loss": "sampled_softmax", "n_negatives": 256}
    else:
        name = "SASRec, shared negatives"
        settings |= FASTER[job["data"]] | {"lightning_module_type": SharedNegatives}

    class Stopwatch(Callback):
        def on_train_batch_end(self, trainer: Trainer, module, *_) -> None:
            nonlocal started
            if (seconds := time.perf_counter() - started) < checkpoints[0]:
                return
            checkpoints[:] = [later for later in checkpoints if later > seconds]
            epochs = trainer.global_step / trainer.num_training_batches
            model.is_fitted = True  # or it refuses to recommend before `fit` returns
            report(f"{name}, {epochs:.1f} epochs", seconds, model)
            module.train()
            trainer.should_stop = not checkpoints
            started = time.perf_counter() - seconds  # scoring is not counted

    seed_everything(0, verbose=False)
    model = SASRecModel(**settings)
    # `get_trainer_func` must be importable by name, which a closure is not.
    model._trainer = Trainer(
        accelerator="cpu",
        max_epochs=-1,
        callbacks=[Stopwatch()],
        logger=False,
        limit_val_batches=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    started = time.perf_counter()
    model.fit(trained)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    trained, known = datasets_of(job["histories"])
    with Path(sys.argv[2]).open("w") as results:

        def report(method: str, seconds: float, model: ModelBase) -> None:
            found = model.recommend(list(job["histories"]), known, job["k"], filter_viewed=True)
            tops = found.groupby(Columns.User)[Columns.Item].agg(list).to_dict()
            print(json.dumps({"method": method, "seconds": seconds, "tops": tops}), file=results)
            print(f"{method}: {seconds:.0f} s", file=sys.stderr)

        {"EASE": fit_ease, "SASRec": fit_sasrec}[job["model"]](job, trained, report)


if __name__ == "__main__":
    main()
