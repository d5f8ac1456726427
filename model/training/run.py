"""A training run has two fits. The trial fit holds out validation data, to score the model and
choose the number of epochs by early stopping. The final fit trains on all the data."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from scipy import sparse

from feat2vec.model import evaluation
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation import contents, likeness, neighbours
from feat2vec.model.evaluation.holdout import hold_out
from feat2vec.model.evaluation.metrics import Evaluator
from feat2vec.model.evaluation.ranking import RankingEvaluator
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.network.data import Encoded, Masks
from feat2vec.model.network.network import Network
from feat2vec.model.network.recommender import RecommenderNetwork
from feat2vec.model.network.sequences import Sequences
from feat2vec.model.records import Dataset
from feat2vec.model.report.tasks import Task
from feat2vec.model.schema import InteractionGroup, Schema
from feat2vec.model.threads import torch_on_free_cores
from feat2vec.model.training import labels
from feat2vec.model.training.checkpoint import Checkpoint
from feat2vec.model.training.distributed.process_group import ProcessGroup, process_group
from feat2vec.model.training.fit import Fit, Paused, Validator
from feat2vec.model.training.memory import check_memory, release_memory
from feat2vec.model.training.objectives.hidden_field import HiddenField
from feat2vec.model.training.options import RunOptions
from feat2vec.model.training.plan import Plan, Space
from feat2vec.model.training.taste import add_item_taste
from feat2vec.model.training.tokenised import States, TokenisedData
from feat2vec.model.training.warm_start import (
    continue_catalogue,
    continue_recommender,
    copy_weights,
)
from feat2vec.model.training.worker_ranks import send_fit_to_workers, stop_workers

TRIAL, FINAL = "trial", "training"
WARM_START_FRACTION = 0.5
"""A warm start trains for this fraction of the epochs of a fresh start."""
CONTINUED_FRACTION = 0.3
"""A recommender's final fit goes on from the trial's weights, for this fraction of its epochs."""
CONTINUED_STEPS = 400
"""Or for all of its epochs, as far as they fit in so many steps."""
CONTINUED_EPOCHS, MIN_SEEN_SHARE = 2, 0.96
"""A lone catalogue's final fit goes on from the trial too, if that saw this share of it."""
TUNED_SETTINGS = ("half_life", "popularity_weight", "repeat_weight", "basket_popularity")


def train(schema: Schema, dataset: Dataset, folder: Path, options: RunOptions) -> TrainedModel:
    started = time.perf_counter()
    for name, rows in dataset.items():
        if not len(rows) and schema.tables[name].stored and not schema.tables[name].refs:
            raise BadInput(f"the table {name} has no records")
    # The caller's random state stays as it was.
    with (
        process_group(options.device, options.is_distributed) as group,
        torch.random.fork_rng(devices=[]),
        torch_on_free_cores(),
    ):
        model = _Run(schema, dataset, folder, options, group).train()
    release_memory()
    model.report["seconds"] = round(time.perf_counter() - started, 1)
    model.check_finite()
    return model


class _Run:
    def __init__(
        self,
        schema: Schema,
        dataset: Dataset,
        folder: Path,
        options: RunOptions,
        group: ProcessGroup,
    ) -> None:
        self._schema, self._options, self._group = schema, options, group
        self._saved, self._saved_at = _checkpoint_to_resume(schema, options), time.monotonic()
        self._report: dict[str, Any] = {"tasks": [], "curves": [], "epochs": 0, "fit_seconds": 0}
        if self._saved:
            self._report = self._saved.metadata["report"]
        self._tokenised = TokenisedData(schema, dataset, folder, options.cache)
        self._paused: Paused | None = None

    def train(self) -> TrainedModel:
        states = self._tokenised.states(self._tokenised.everything)
        check_memory(
            self._tokenised.encodings(states), self._tokenised.dataset, self._schema.model.dim
        )
        trial = {}
        if not self._saved or self._saved.metadata["stage"] == TRIAL:
            trial = self._trial()
            release_memory()
        self._options.progress("encoding", 0, 1)
        plan = self._plan(self._tokenised.everything, states)
        tables = contents.describe(plan.data)
        earlier = self._options.earlier
        if earlier:
            copy_weights(Network.of(earlier), plan.network, plan.lr_scales)
        while trial:
            group, recommender = trial.popitem()
            plan.start_recommender(group)
            continue_recommender(recommender, plan.network.recommenders[group], plan.lr_scales)
        self._continue_catalogue(plan)
        self._final(plan, WARM_START_FRACTION if earlier else 1)
        stop_workers(self._group)
        plan.finish()
        scores = {task["name"]: task["score"] for task in self._report["tasks"]}
        scores |= labels.calibrate_and_check(plan, self._report["curves"])
        report = self._report | {"scores": scores, "tables": tables, "ranks": self._group.size}
        report["bytes_a_step"] = self._group.bytes_sent // max(self._group.steps, 1)
        report["noise"] = {n: sorted(t.noise) for n, t in plan.network.towers.items() if t.noise}
        before = Network.of(earlier) if earlier else None
        report |= neighbours.describe(plan.network, plan.data, before)
        model = plan.network.export()
        model.report = report
        return model

    def _trial(self) -> dict[InteractionGroup, RecommenderNetwork]:
        """Returns the recommenders that it trained."""
        dataset = self._tokenised.dataset
        seen, held = hold_out(self._schema, dataset)
        if not any(mask.any() for mask in held.values()):
            self._saved = None
            return {}
        plan = self._plan(seen, self._tokenised.states(seen))
        network, unseen = plan.network, {n: rows.where(held[n]) for n, rows in dataset.items()}
        whole = evaluation.with_held_out(network, plan.data, unseen)
        for space, fit in self._fits(plan, start_recommenders=plan.groups.keys()):
            evaluators: list[Evaluator]
            if group := plan.groups.get(space):
                ranking = RankingEvaluator(group, network, plan.sequences[group], plan.data, whole)
                evaluators = [ranking]
            else:
                evaluators = evaluation.table_evaluators(network, plan.data, whole, unseen, space)
            if fit.objectives and (evaluators or space & self._schema.linked):
                fit.epochs = self._schema.model.epochs
                self._run(TRIAL, plan, fit, partial(evaluation.overall_score, evaluators))
                losses, scores = zip(*fit.curve)
                curve: dict[str, Any] = {"tables": sorted(space), "loss": losses, "score": scores}
                if group:
                    ranking.tune()
                    settings = network.recommenders[group].settings
                    curve["tuned"] = {key: getattr(settings, key) for key in TUNED_SETTINGS}
                curve["labels"] = labels.calibrate_trial(self._schema, dataset, evaluators)
                self._report["curves"].append(curve | {"chosen": fit.needed_epochs})
            self._options.progress("evaluating", 0, 1)
            self._report["tasks"] += evaluation.report(evaluators)
        self._saved = None
        for name in self._schema.tables_with_taste:
            self._report["tasks"] += _score_neighbours(plan, whole, name)
        return {g: network.recommenders[g] for s, g in plan.groups.items() if s in self._curves()}

    def _can_continue(self, trial: Fit) -> bool:
        """Whether it has trained nearly all of the only table, and more epochs do no harm."""
        (rows, *others), objective = self._tokenised.dataset.values(), trial.objectives[0]
        return (
            not (others or trial.epochs or self._options.earlier or trial.is_overfitting)
            and isinstance(objective, HiddenField)
            and len(objective.examples) >= MIN_SEEN_SHARE * len(rows)
        )

    def _continue_catalogue(self, plan: Plan) -> None:
        paused, self._paused = self._paused, None
        if paused:
            (trial,), (final,) = paused.restored().towers.values(), plan.network.towers.values()
            if trial.noise == final.noise:
                plan.accumulators = continue_catalogue(trial, final, paused.accumulators)
                self._report["curves"][0]["continued"] = CONTINUED_EPOCHS

    def _final(self, plan: Plan, fraction: float) -> None:
        curves = self._curves()
        for space, fit in self._fits(plan, start_recommenders=plan.groups.keys() - curves.keys()):
            if fit.objectives:
                started = time.perf_counter()
                epochs = curves[space]["chosen"] if space in curves else fit.needed_epochs
                if "continued" in curves.get(space, ()):
                    epochs = curves[space]["continued"]
                elif space not in plan.groups:
                    has_label = any(self._schema.tables[name].label for name in space)
                    epochs = math.ceil(epochs * (1 if has_label else fraction))
                elif space in curves:
                    affordable = min(epochs, fit.epochs_within(CONTINUED_STEPS))
                    epochs = max(math.ceil(epochs * CONTINUED_FRACTION), affordable)
                fit.epochs = self._schema.model.epochs or epochs
                self._run(FINAL, plan, fit, lambda: None)
                self._report["epochs"] = max(self._report["epochs"], fit.epochs)
                self._report["fit_seconds"] += time.perf_counter() - started
        for space in plan.groups.keys() & curves.keys():
            recommender = plan.network.recommenders[plan.groups[space]]
            recommender.settings = recommender.settings._replace(**curves[space]["tuned"])

    def _curves(self) -> dict[Space, dict[str, Any]]:
        """The report's entry for each space that the trial has trained."""
        return {Space(curve["tables"]): curve for curve in self._report["curves"]}

    def _plan(self, seen: Masks, states: States) -> Plan:
        """Resuming reuses the checkpoint's vocabularies, as records may have changed since."""
        saved = self._saved.metadata if self._saved else {}
        return Plan.of(self._tokenised, seen, saved.get("states", states), saved.get("labels"))

    def _fits(
        self, plan: Plan, start_recommenders: Collection[Space]
    ) -> Iterator[tuple[Space, Fit]]:
        """A fit for each space. Resuming skips the spaces before the checkpoint's."""
        for space in plan.spaces:
            if not self._saved or self._saved.metadata["space"] == sorted(space):
                if space in start_recommenders:
                    plan.start_recommender(plan.groups[space])
                fit = Fit(plan, space, self._group)
                if self._saved:
                    fit.restore(self._saved)
                    self._saved = None
                yield space, fit
                plan.network.cpu()  # a fit that never ran has left it on the GPU

    def _run(self, stage: str, plan: Plan, fit: Fit, validate: Validator) -> None:
        options = self._options

        def after_step(title: str, done: int, total: int) -> None:
            options.progress(f"{stage}: {title}", done, total)
            if (
                options.checkpoint
                and time.monotonic() - self._saved_at >= options.checkpoint_seconds
            ):
                run_state = Checkpoint({"stage": stage, "report": self._report}, {})
                (fit.checkpoint() | run_state).write(options.checkpoint)
                self._saved_at = time.monotonic()

        send_fit_to_workers(self._group, fit, plan.data)
        fit.run(validate, after_step)
        if stage == TRIAL and self._can_continue(fit):
            self._paused = fit.paused()
        fit.finish()


def _score_neighbours(plan: Plan, whole: dict[str, Encoded], name: str) -> list[Task]:
    """Adds the taste of some users to the trial's catalogue, and lets the others judge it."""
    seen, tower, parts = plan.data[name], plan.network.towers[name], []
    for group, trained in plan.sequences.items():
        if group.items == name:
            held_out = Sequences.of(group, whole)
            trained = replace(trained, users=held_out.users, items=held_out.items)
            parts.append((trained.matrix() + held_out.matrix()).sign())
    teachers, judges = likeness.split_users(sparse.vstack(parts, format="csr"))
    add_item_taste(tower, seen, teachers[:, : len(seen)])
    return likeness.neighbour_tasks(name, tower, seen, whole[name], judges)


def _checkpoint_to_resume(schema: Schema, options: RunOptions) -> Checkpoint | None:
    if not (options.resume and options.checkpoint and options.checkpoint.exists()):
        return None
    saved = Checkpoint.read(options.checkpoint)
    if saved.metadata["schema"] != schema.model_dump(mode="json"):
        raise BadInput("the config has changed since the checkpoint: train without --resume")
    options.progress(
        f"resuming the {saved.metadata['stage']} in epoch {len(saved.metadata['curve']) + 1}", 0, 1
    )
    return saved
