"""A whole training run: a trial on held-out data that scores the model and finds the number of
epochs, and then the fit on everything."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feat2vec.model import evaluation
from feat2vec.model.backbones import Backbone, FeatureCache
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation import neighbours
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.model import Model
from feat2vec.model.schema import Schema
from feat2vec.model.training.data import Backbones, Dataset
from feat2vec.model.training.fit import Progress, best_epochs, fit, least_epochs
from feat2vec.model.training.memory import release_memory
from feat2vec.model.training.network import Network
from feat2vec.model.training.plan import Plan
from feat2vec.model.training.warm_start import carry_over

Space = frozenset[str]
WARM_SHARE = 0.5
"""Of the epochs that a fresh start would need."""


def train(
    schema: Schema,
    dataset: Dataset,
    folder: Path,
    progress: Progress = lambda *_: None,
    cache: FeatureCache | None = None,
    earlier: Model | None = None,
) -> Model:
    """`earlier` is a model to continue from. The trial never does: it has seen what is held out."""
    started = time.perf_counter()
    for name, rows in dataset.items():
        if not len(rows) and schema.tables[name].stored and not schema.tables[name].refs:
            raise BadInput(f"the table {name} has no records")
    backbones = _fetch_backbones(schema, folder, cache or FeatureCache())
    with torch.random.fork_rng(devices=[]):  # the caller's random state stays as it was
        before = Network.of(earlier) if earlier else None
        report, epochs = _trial(schema, dataset, backbones, progress)
        release_memory()
        progress("encoding", 0, 1)
        plan = Plan(schema, dataset, backbones)
        report["tables"] = _describe_tables(plan)
        if before:
            carry_over(before, plan.network, plan.damping)
        for space in dict.fromkeys(schema.spaces.values()):
            if objectives := plan.objectives(space):
                count = epochs.get(space) or least_epochs(objectives)
                count = schema.model.epochs or math.ceil(count * (WARM_SHARE if before else 1))
                fit(
                    plan.network,
                    objectives,
                    plan.damping,
                    count,
                    None,
                    _titled("training", progress),
                )
                report["epochs"] = max(report.get("epochs", 0), count)
        report |= neighbours.describe(plan.network.eval(), plan.data, before)
        model = plan.network.export()
    del plan
    release_memory()
    model.report = report | {"seconds": round(time.perf_counter() - started, 1)}
    model.check_finite()
    return model


def _trial(
    schema: Schema, dataset: Dataset, backbones: Backbones, progress: Progress
) -> tuple[dict[str, Any], dict[Space, int]]:
    seen, unseen = hold_out(schema, dataset)
    report: dict[str, Any] = {"tasks": [], "scores": {}, "curves": []}
    epochs: dict[Space, int] = {}
    if not any(map(len, unseen.values())):
        return report, epochs
    progress("encoding", 0, 1)
    plan = Plan(schema, seen, backbones)
    for space in dict.fromkeys(schema.spaces.values()):
        suites = evaluation.suites(plan.network, plan.data, unseen, space)
        if suites and (objectives := plan.objectives(space)):
            judge = partial(evaluation.overall_score, suites)
            curve = fit(
                plan.network,
                objectives,
                plan.damping,
                schema.model.epochs,
                judge,
                _titled("trial", progress),
            )
            epochs[space] = schema.model.epochs or best_epochs(curve, objectives)
            losses, scores = zip(*curve)
            report["curves"].append(
                {"tables": sorted(space), "loss": losses, "score": scores, "chosen": epochs[space]}
            )
        progress("evaluating", 0, 1)
        report["tasks"] += evaluation.report(suites)
    report["scores"] = {task["name"]: task["score"] for task in report["tasks"]}
    return report, epochs


def _describe_tables(plan: Plan) -> dict[str, Any]:
    described = {}
    for name, data in plan.data.items():
        unknown = {}
        for ref, rows in data.refs.items():
            if len(missed := np.flatnonzero(rows < 0)):
                unknown[ref] = {"count": len(missed), "example": data.rows.columns[ref][missed[0]]}
        if len(data) and not len(data.resolved):
            ref = max(unknown, key=lambda ref: unknown[ref]["count"])
            raise BadInput(
                f"no row of {name} names two known records: {data.table.refs[ref]} has no id "
                f"{unknown[ref]['example']!r}",
                ref,
            )
        if (
            data.table.embedded
            and not data.refs
            and not any(len(bags.rows) for bags in data.bags.values())
        ):
            raise BadInput(f"every embedded field of {name} is empty")
        described[name] = {"records": len(data), "unknown_ids": unknown}
    return described


def _fetch_backbones(schema: Schema, folder: Path, cache: FeatureCache) -> Backbones:
    return {
        name: {
            key: Backbone.fetch(field, folder, cache)
            for key, field in table.embedded.items()
            if field.extractor == "pretrained"
        }
        for name, table in schema.tables.items()
    }


def _titled(stage: str, progress: Progress) -> Progress:
    return lambda title, done, total: progress(f"{stage}: {title}", done, total)
