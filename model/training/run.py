"""A whole training run: a trial on held-out data that scores the model and finds the number of
epochs, and then the fit on everything."""

import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from feat2vec.model import evaluation
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation import contents, neighbours
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.network.data import Masks
from feat2vec.model.network.towers import Network
from feat2vec.model.records import Dataset
from feat2vec.model.schema import Schema
from feat2vec.model.training.checkpoint import Checkpoint
from feat2vec.model.training.distributed.process_group import ProcessGroup, process_group
from feat2vec.model.training.fit import Fit, Judge
from feat2vec.model.training.memory import check_memory, release_memory
from feat2vec.model.training.options import RunOptions
from feat2vec.model.training.plan import Plan, Space
from feat2vec.model.training.tokenised import States, TokenisedData
from feat2vec.model.training.warm_start import carry_over
from feat2vec.model.training.worker_ranks import send_fit_to_workers, stop_workers

TRIAL, FINAL = "trial", "training"
WARM_SHARE = 0.5
"""Of the epochs that a fresh start would need."""


def train(schema: Schema, dataset: Dataset, folder: Path, means: RunOptions) -> TrainedModel:
    started = time.perf_counter()
    for name, rows in dataset.items():
        if not len(rows) and schema.tables[name].stored and not schema.tables[name].refs:
            raise BadInput(f"the table {name} has no records")
    # The caller's random state stays as it was.
    with (
        process_group(means.device, means.is_distributed) as team,
        torch.random.fork_rng(devices=[]),
    ):
        model = _Run(schema, dataset, folder, means, team).train()
    release_memory()
    model.report["seconds"] = round(time.perf_counter() - started, 1)
    model.check_finite()
    return model


class _Run:
    def __init__(
        self, schema: Schema, dataset: Dataset, folder: Path, means: RunOptions, team: ProcessGroup
    ) -> None:
        self._schema, self._means, self._team = schema, means, team
        self._saved, self._saved_at = _checkpoint_to_resume(schema, means), time.monotonic()
        self._report: dict[str, Any] = {"tasks": [], "curves": [], "epochs": 0, "fit_seconds": 0}
        if self._saved:
            self._report = self._saved.facts["report"]
        self._material = TokenisedData(schema, dataset, folder, means.cache)

    def train(self) -> TrainedModel:
        states = self._material.states(self._material.everything)
        check_memory(
            self._material.encodings(states), self._material.dataset, self._schema.model.dim
        )
        if not self._saved or self._saved.facts["stage"] == TRIAL:
            self._trial()
            release_memory()
        self._means.progress("encoding", 0, 1)
        plan = self._plan(self._material.everything, states)
        tables = contents.describe(plan.data)
        before = Network.of(self._means.earlier) if self._means.earlier else None
        if before:
            carry_over(before, plan.network, plan.damping)
        self._final(plan, WARM_SHARE if before else 1)
        stop_workers(self._team)
        scores = {task["name"]: task["score"] for task in self._report["tasks"]}
        report = self._report | {"scores": scores, "tables": tables, "ranks": self._team.size}
        report["bytes_a_step"] = self._team.bytes_sent // max(self._team.steps, 1)
        report |= neighbours.describe(plan.network.eval(), plan.data, before)
        model = plan.network.export()
        model.report = report
        return model

    def _trial(self) -> None:
        dataset = self._material.dataset
        seen, held = hold_out(self._schema, dataset)
        if not any(mask.any() for mask in held.values()):
            self._saved = None
            return
        plan = self._plan(seen, self._material.states(seen))
        unseen = {name: rows.where(held[name]) for name, rows in dataset.items()}
        for space, fit in self._fits(plan):
            suites = evaluation.suites(plan.network, plan.data, unseen, space)
            if suites and fit.objectives:
                fit.epochs = self._schema.model.epochs
                self._run(TRIAL, plan, fit, partial(evaluation.overall_score, suites))
                losses, scores = zip(*fit.curve)
                curve = {"tables": sorted(space), "loss": losses, "score": scores}
                self._report["curves"].append(curve | {"chosen": fit.needed_epochs})
            self._means.progress("evaluating", 0, 1)
            self._report["tasks"] += evaluation.report(suites)
        self._saved = None

    def _final(self, plan: Plan, share: float) -> None:
        chosen = {frozenset(curve["tables"]): curve["chosen"] for curve in self._report["curves"]}
        for space, fit in self._fits(plan):
            if fit.objectives:
                needed, started = chosen.get(space) or fit.needed_epochs, time.perf_counter()
                fit.epochs = self._schema.model.epochs or math.ceil(needed * share)
                self._run(FINAL, plan, fit, lambda: None)
                self._report["epochs"] = max(self._report["epochs"], fit.epochs)
                self._report["fit_seconds"] += time.perf_counter() - started

    def _plan(self, seen: Masks, states: States) -> Plan:
        """A checkpoint keeps its vocabularies, so that it still fits after records have changed."""
        saved = self._saved.facts if self._saved else {}
        return Plan.of(self._material, seen, saved.get("states", states), saved.get("labels"))

    def _fits(self, plan: Plan) -> Iterator[tuple[Space, Fit]]:
        """Of each space in turn, from the one that a checkpoint stopped in."""
        for space in dict.fromkeys(self._schema.spaces.values()):
            if not self._saved or self._saved.facts["space"] == sorted(space):
                fit = Fit(plan, space, self._team)
                if self._saved:
                    fit.restore(self._saved)
                    self._saved = None
                yield space, fit

    def _run(self, stage: str, plan: Plan, fit: Fit, judge: Judge) -> None:
        means = self._means

        def after_step(title: str, done: int, total: int) -> None:
            means.progress(f"{stage}: {title}", done, total)
            if means.checkpoint and time.monotonic() - self._saved_at >= means.checkpoint_seconds:
                standing = Checkpoint({"stage": stage, "report": self._report}, {})
                (fit.bundle() | standing).write(means.checkpoint)
                self._saved_at = time.monotonic()

        send_fit_to_workers(self._team, fit, plan.data)
        fit.run(judge, after_step)
        fit.finish()


def _checkpoint_to_resume(schema: Schema, means: RunOptions) -> Checkpoint | None:
    if not (means.resume and means.checkpoint and means.checkpoint.exists()):
        return None
    saved = Checkpoint.read(means.checkpoint)
    if saved.facts["schema"] != schema.model_dump(mode="json"):
        raise BadInput("the config has changed since the checkpoint: train without --resume")
    means.progress(
        f"resuming the {saved.facts['stage']} in epoch {len(saved.facts['curve']) + 1}", 0, 1
    )
    return saved
