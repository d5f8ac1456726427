"""Checks a label's final model on the rows that its trial held out. It was trained on those, so a
sound model does better than the trial did."""

from collections.abc import Mapping
from math import hypot
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import Ints
from feat2vec.model.evaluation.holdout import held_out_labels
from feat2vec.model.evaluation.labels import Examples, LabelEvaluator
from feat2vec.model.report.final_model import failed_score

MAX_RELATIVE_DROP, MAX_DROP, MAX_STANDARD_ERRORS = 0.25, 0.1, 2.0
"""A final model is far worse than its trial if its skill is lower by more than all of these."""
MIN_SPREAD, SPREAD_ROWS = 1e-7, 1000
"""Outputs that differ by less over so many rows are constant, but for rounding."""


def measure(evaluator: LabelEvaluator, rows: Ints) -> dict[str, float]:
    """The network is also scored alone, as the linear model would hide its collapse."""
    skill = evaluator.skill(evaluator.held.outputs(rows), rows)
    return {
        "network_skill": evaluator.network_skill(rows),
        "skill": float(skill.mean()),
        "error": float(skill.std() / len(skill) ** 0.5),
    }


def failed_scores(final: LabelEvaluator, trial: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Nothing for a sound model. Without a trial, it is compared with guessing on all its rows."""
    held_out = held_out_labels(len(final.held.rows))
    rows = final.sample[:held_out] if held_out else final.sample
    measured, is_constant = measure(final, rows), _is_constant(final.held)
    noise = MAX_STANDARD_ERRORS * hypot(trial.get("error", 0), measured["error"])
    for key in ("skill", "network_skill"):
        before, after = trial.get(key, 0.0), measured[key]
        if is_constant or before - after > max(MAX_RELATIVE_DROP * before, MAX_DROP, noise):
            return failed_score(final.task_name, after, before, is_constant)
    return {}


def _is_constant(examples: Examples) -> bool:
    outputs = examples.network_outputs(examples.rows[:SPREAD_ROWS])
    labels = examples.labels.signatures[examples.rows]
    return bool(np.ptp(outputs, axis=0).max() < MIN_SPREAD or not np.ptp(labels))
