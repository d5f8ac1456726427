"""What follows a label's fit: adding the linear model, and calibration."""

from collections.abc import Iterable
from typing import Any

from feat2vec.model.evaluation.labels import LabelEvaluator
from feat2vec.model.evaluation.linear import Linear
from feat2vec.model.evaluation.metrics import Evaluator
from feat2vec.model.network.head import linear_columns
from feat2vec.model.network.labels import describe_label
from feat2vec.model.network.towers import Tower, to_array
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.schema import Schema
from feat2vec.model.training.final_check import failed_scores, measure
from feat2vec.model.training.plan import Plan

COEFFICIENT_SCALE = 2.0**-12
"""The linear model's coefficients are stored this much smaller, so as not to affect likeness."""

Trial = dict[str, Any]
"""What a label's trial chose and scored. It is kept in the report, and so in checkpoints."""


def calibrate_trial(
    schema: Schema, dataset: Dataset, evaluators: Iterable[Evaluator]
) -> dict[str, Trial]:
    """Calibrates the trial's heads on the held-out rows. Returns what it chose, by table."""
    trials = {}
    for evaluator in evaluators:
        if isinstance(evaluator, LabelEvaluator) and len(rows := evaluator.sample):
            parts, linear = [evaluator.held.network_outputs(rows)], None
            if _has_linear_model(schema, evaluator.name, dataset[evaluator.name]):
                linear = evaluator.linear
                parts.append(evaluator.linear_outputs(rows))
            weights = evaluator.weights(*parts)
            _write(evaluator.tower, weights, linear)
            choices = {"weights": weights, "penalty": linear and linear.penalty}
            trials[evaluator.name] = choices | measure(evaluator, rows)
    return trials


def calibrate_and_check(plan: Plan, curves: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Calibrates the final heads as the trial chose. Returns the scores of those that fail."""
    trials = {name: trial for curve in curves for name, trial in curve["labels"].items()}
    failed: dict[str, dict[str, float]] = {}
    for name in (name for name, table in plan.schema.tables.items() if table.label):
        evaluator = LabelEvaluator(name, plan.network, plan.data, plan.data)
        trial, linear = trials.get(name, {}), None
        if _has_linear_model(plan.schema, name, plan.data[name].rows):
            linear = evaluator.seen.fit_linear(trial.get("penalty"))
        _write(evaluator.tower, trial.get("weights", [0.5, 0.5] if linear else [1.0]), linear)
        failed |= failed_scores(evaluator, trial)
    return failed


def _has_linear_model(schema: Schema, name: str, everything: Rows) -> bool:
    """Goes by all the rows, as the trial may lack a class and yet must be built like the final
    model. Labelled interactions read all the columns of the tables that they name."""
    table = schema.tables[name]
    assert table.label
    label = describe_label(name, table, everything.columns[table.label.field])
    return (
        linear_columns(table, schema.model.dim, label) > 0 and name not in schema.labelled_targets
    )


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
