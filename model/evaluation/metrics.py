"""Ranking metrics, and the interface of evaluators."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray, Ints
from feat2vec.model.progress import tracked
from feat2vec.model.report.tasks import Figures, Task
from feat2vec.model.threads import adjust_threads

K = 10
SCORES_PER_CHUNK = 1 << 21


class Evaluator(Protocol):
    """Evaluates a model on one table's held-out data."""

    def scores(self) -> list[float]:
        """Validation scores for early stopping, computed every epoch. Higher is better."""

    def report(self) -> list[Task]: ...


def chunks(count: int, width: int) -> Iterator[Ints]:
    step = max(SCORES_PER_CHUNK // max(width, 1), 1)
    parts = (np.arange(start, min(start + step, count)) for start in range(0, count, step))
    for rows in tracked("scoring", parts, count):
        adjust_threads()
        yield rows


def ranks(scores: torch.Tensor, truth: Bags) -> AnyArray:
    """The 1-based rank of each row's first correct column among the incorrect ones. Ties get their
    average rank. Overwrites `scores`."""
    first = scores[np.arange(len(truth)), truth.rows[truth.offsets[:-1]]][:, None]
    scores[truth.bag_indices, truth.rows] = -torch.inf
    # Each better column adds 1 to the sum of signs, each tie 0, and each other -1.
    signs = scores.sub_(first).sign_().sum(1).numpy()
    return np.asarray(1 + (signs + scores.shape[1]) / 2)


def rank_figures(found: AnyArray, candidates: int) -> Figures:
    return {"mpr": (found - 1) / max(candidates - 1, 1), "top1": found <= 1, "hit10": found <= K}


def top_figures(top: Ints, truth: Bags, candidates: int) -> Figures:
    """`top` holds each row's best columns in order."""
    cells = np.arange(len(top))[:, None] * candidates + top
    hits = np.isin(cells, truth.bag_indices * candidates + truth.rows)
    discounts = 1 / np.log2(np.arange(2, top.shape[1] + 2))
    ideal = np.cumsum(discounts)[np.minimum(truth.lengths, top.shape[1]) - 1]
    return {
        "ndcg10": hits @ discounts / ideal,
        "recall10": hits.sum(1) / truth.lengths,
        "coverage": np.array([len(np.unique(top)) / candidates]),
    }
