"""What follows a label's fit: the linear model, calibration, and the check of the final model."""

from collections.abc import Iterable
from math import hypot
from typing import Any

import numpy as np

from feat2vec.model.evaluation.holdout import held_out_labels
from feat2vec.model.evaluation.labels import Examples, LabelEvaluator
from feat2vec.model.evaluation.linear import Linear
from feat2vec.model.evaluation.metrics import Evaluator
from feat2vec.model.network.towers import Tower, to_array
from feat2vec.model.report.final_model import failed_score
from feat2vec.model.training.plan import Plan

COEFFICIENT_SCALE = 2.0**-12
"""The linear model's coefficients are stored this much smaller, so as not to affect likeness."""
MAX_RELATIVE_DROP, MAX_DROP, MAX_STANDARD_ERRORS = 0.25, 0.1, 2.0
"""A final model is far worse than its trial if its skill is lower by more than all of these."""
MIN_SPREAD, SPREAD_ROWS = 1e-7, 1000
"""Outputs that differ by less over so many rows are constant, but for rounding."""

Trial = dict[str, Any]
"""What a label's trial chose and scored. It is kept in the report, and so in checkpoints."""


def calibrate_trial(plan: Plan, evaluators: Iterable[Evaluator]) -> dict[str, Trial]:
    """Calibrates the trial's heads on the held-out rows. Returns what it chose, by table."""
    trials = {}
    for evaluator in evaluators:
        if isinstance(evaluator, LabelEvaluator) and len(rows := evaluator.sample):
            parts, linear = [evaluator.held.network_outputs(rows)], None
            if _has_linear_model(plan, evaluator.name):
                linear = evaluator.linear
                parts.append(evaluator.linear_outputs(rows))
            weights = evaluator.weights(*parts)
            _write(evaluator.tower, weights, linear)
            choices = {"weights": weights, "penalty": linear and linear.penalty}
            trials[evaluator.name] = choices | _measure(evaluator)
    return trials


def calibrate_and_check(plan: Plan, curves: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Calibrates the final heads as the trial chose, and scores them on the rows that it held out.
    They were trained on those, so a sound model does better. Returns the scores that failed."""
    trials = {name: trial for curve in curves for name, trial in curve["labels"].items()}
    failed: dict[str, dict[str, float]] = {}
    for name in (name for name, table in plan.schema.tables.items() if table.label):
        evaluator = LabelEvaluator(name, plan.network, plan.data, plan.data)
        trial, linear = trials.get(name, {}), None
        if _has_linear_model(plan, name):
            linear = evaluator.seen.fit_linear(trial.get("penalty"))
        _write(evaluator.tower, trial.get("weights", [0.5, 0.5] if linear else [1.0]), linear)
        is_constant = _is_constant(evaluator.held)
        evaluator.sample = evaluator.sample[: held_out_labels(len(evaluator.held.rows)) or None]
        final = _measure(evaluator)
        for key in ("network_skill", "skill"):
            before, after = trial.get(key, 0.0), final[key]
            noise = MAX_STANDARD_ERRORS * hypot(trial.get("error", 0), final["error"])
            if is_constant or before - after > max(MAX_RELATIVE_DROP * before, MAX_DROP, noise):
                failed |= failed_score(evaluator.task_name, after, before, is_constant)
    return failed


def _has_linear_model(plan: Plan, name: str) -> bool:
    """Labelled interactions read all the columns of the tables that they name."""
    tower = plan.network.towers[name]
    return tower.head["linear"].shape[1] < tower.dim and name not in plan.schema.labelled_targets


def _write(tower: Tower, weights: list[float], linear: Linear | None) -> None:
    """Makes the tower's head compute `calibration.blend`."""
    offset = (1 - sum(weights)) * tower.export_head().guess[0]
    if linear:
        offset, start = offset + weights[1] * linear.intercept, 0
        for name in tower.encoding.table.embedded:
            columns = to_array(tower.rows(name))[:, -len(offset) :]
            own = linear.coefficients[start : start + len(columns)]
            columns[:], start = COEFFICIENT_SCALE * own, start + len(columns)
    to_array(tower.head["scales"])[:] = weights[0], weights[1] / COEFFICIENT_SCALE if linear else 0
    to_array(tower.head["offset"])[:] = offset


def _is_constant(examples: Examples) -> bool:
    outputs = examples.network_outputs(examples.rows[:SPREAD_ROWS])
    labels = examples.labels.signatures[examples.rows]
    return bool(np.ptp(outputs, axis=0).max() < MIN_SPREAD or not np.ptp(labels))


def _measure(evaluator: LabelEvaluator) -> dict[str, float]:
    """The network is also scored alone, as the linear model would hide its collapse."""
    skill = evaluator.skill(evaluator.held.outputs(evaluator.sample), evaluator.sample)
    return {
        "network_skill": evaluator.scores()[0],
        "skill": float(skill.mean()),
        "error": float(skill.std() / len(skill) ** 0.5),
    }
