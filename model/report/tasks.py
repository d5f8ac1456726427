"""The parts of a quality report that every kind of training writes."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray

MODEL, POPULARITY, TF_IDF, LINEAR = "feat2vec", "popularity", "tf-idf", "linear model"
SHOWN, SHOWN_NEIGHBOURS = 8, 5

Figures = dict[str, AnyArray]
"""For each metric, its value on each example."""
Task = dict[str, Any]


def task(
    name: str,
    about: str,
    methods: dict[str, Figures],
    skill: AnyArray,
    baseline: AnyArray | None = None,
    candidates: int | None = None,
) -> Task:
    """One task's entry in the report. `skill` is the model's score on each example, and `baseline`
    that of guessing, unless it is about zero. The model check compares the lead of the first.
    `lead_errors` are the standard errors of its lead over each method in the first metric.
    `candidates` is how many items were ranked, if scores fall as that grows."""
    first = {method: next(iter(figures.values())) for method, figures in methods.items()}
    baseline = np.zeros(len(skill)) if baseline is None else baseline
    score = (*_mean_and_error(skill - baseline), *_mean_and_error(baseline))
    return {
        "name": name,
        "about": about,
        "examples": len(skill),
        "methods": {
            method: {metric: float(np.mean(values)) for metric, values in figures.items()}
            for method, figures in methods.items()
        },
        "score": dict(zip(("value", "error", "baseline", "baseline_error"), score))
        | ({} if candidates is None else {"candidates": candidates}),
        "lead_errors": {
            method: _mean_and_error(np.subtract(first[MODEL], own, dtype=float))[1]
            for method, own in first.items()
            if method != MODEL
        },
    }


def _mean_and_error(values: AnyArray) -> tuple[float, float]:
    if not len(values):
        return 0.0, 0.0
    return float(values.mean()), float(values.std() / len(values) ** 0.5)


def sample_neighbours(title: str, nearest: Iterable[tuple[str, float]]) -> dict[str, Any]:
    shown = islice(nearest, SHOWN_NEIGHBOURS)
    return {"record": title, "nearest": [{"record": n, "score": round(s, 3)} for n, s in shown]}
