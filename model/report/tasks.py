"""The parts of a quality report that every kind of training writes."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray

MODEL, POPULARITY, TF_IDF = "feat2vec", "popularity", "tf-idf"
SHOWN, SHOWN_NEIGHBOURS = 8, 5

Figures = dict[str, AnyArray]
"""For each metric, its value on each example."""
Task = dict[str, Any]


def task(name: str, about: str, methods: dict[str, Figures], skill: AnyArray) -> Task:
    """One task's entry in the report. `skill` is the model's score on each example, about zero for
    guessing. Its mean is compared with the served model's before promotion."""
    count = len(skill)
    return {
        "name": name,
        "about": about,
        "examples": count,
        "methods": {
            method: {metric: float(np.mean(values)) for metric, values in figures.items()}
            for method, figures in methods.items()
        },
        "score": {
            "value": float(skill.mean()) if count else 0.0,
            "error": float(skill.std() / count**0.5) if count else 0.0,
        },
    }


def sample_neighbours(title: str, nearest: Iterable[tuple[str, float]]) -> dict[str, Any]:
    shown = islice(nearest, SHOWN_NEIGHBOURS)
    return {"record": title, "nearest": [{"record": n, "score": round(s, 3)} for n, s in shown]}
