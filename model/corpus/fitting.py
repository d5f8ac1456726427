"""Weighted least squares on the logarithms of counts."""

import math
from typing import Any

import numpy as np

from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Floats
from feat2vec.model.corpus.counts import Counts, Numbers
from feat2vec.model.corpus.machine import FactorizationMachine
from feat2vec.model.progress import Progress
from feat2vec.model.report.tasks import MODEL, POPULARITY, task
from feat2vec.model.schema import ModelSettings
from feat2vec.model.threads import in_parallel

LEARNING_RATE = 0.12
POWER = 0.75
EPOCHS, MAX_EPOCHS = 8, 200
MIN_ROWS = 2_000_000
"""A small corpus gets more than EPOCHS, until it has trained on MIN_ROWS rows in total."""
SLICE = 1 << 16
MAX_HELD_OUT, MIN_HELD_OUT = 20_000, 200

Random = np.random.Generator
Sample = tuple[Numbers, Numbers, Floats]


class Sampler:
    """Samples each row with probability min(1, (count / cutoff) ** POWER). In expectation that
    gives the gradient of the weighted loss, and it skips most rare pairs.

    With smoothing, the target is log(count + count expected by chance), and each row is followed
    by a negative sample with a count of zero. Observed rows alone never show which words do not
    co-occur.
    """

    def __init__(self, counts: Counts, cutoff: float, random: Random) -> None:
        self._counts = counts
        self._thresholds = cutoff * random.random(2 * SLICE, np.float32) ** (1 / POWER)
        self._intercept = np.log(counts.counts[:SLICE]).mean()

    def draw(self, rows: slice, random: Random) -> Sample:
        counts, log_marginals = self._counts.counts[rows], self._counts.log_marginals
        chosen = np.flatnonzero(counts > self._thresholds[random.integers(SLICE) :][: len(counts)])
        left, right = self._counts.left[rows][chosen], self._counts.right[rows][chosen]
        if log_marginals is None:
            return left, right, np.log(counts[chosen]) - self._intercept
        observed = np.zeros(2 * len(chosen), np.float32)
        observed[::2] = counts[chosen]
        left, right = left.repeat(2), np.stack([right, random.permutation(right)], axis=1).ravel()
        return left, right, np.log(observed + np.exp(log_marginals[left] + log_marginals[right]))


def fit(
    counts: Counts, settings: ModelSettings, cutoff: float, progress: Progress
) -> tuple[Floats, dict[str, Any]]:
    """Each variable's vector, and the report's scores and curves."""
    random = np.random.default_rng(settings.seed)
    sampler, rows = Sampler(counts, cutoff, random), len(counts.counts)
    machine = FactorizationMachine.start(_initial_biases(counts), settings.dim, random)
    held = min(rows // 100, MAX_HELD_OUT) if rows >= 100 * MIN_HELD_OUT else 0
    left, right, targets = held_out = sampler.draw(slice(held), random)
    parts = list(slices(rows, SLICE, start=held))
    epochs = settings.epochs or min(max(EPOCHS, math.ceil(MIN_ROWS / rows)), MAX_EPOCHS)

    def learn(job: tuple[int, Random]) -> tuple[float, int]:
        errors = machine.step(counts.groups, *sampler.draw(parts[job[0]], job[1]), LEARNING_RATE)
        return float(np.square(errors).sum()), len(errors)

    baseline = (
        targets
        if counts.log_marginals is None
        else targets - counts.log_marginals[left] - counts.log_marginals[right]
    )
    baseline = np.square(baseline - baseline.sum() / max(len(baseline), 1))
    losses, scores = [], []
    for epoch in range(1, epochs + 1):
        loss, taken = 0.0, 0
        jobs = zip(random.permutation(len(parts)), random.spawn(len(parts)))
        for done, (squares, count) in enumerate(in_parallel(learn, jobs), 1):
            loss, taken = loss + squares, taken + count
            progress(f"training: epoch {epoch} of {epochs}", done, len(parts))
        errors = np.square(machine.step(counts.groups, *held_out, learning_rate=0))
        skill = 1 - errors / (baseline.sum() / max(len(baseline), 1) or 1)
        losses.append(loss / max(taken, 1))
        scores.append(float(skill.mean()) if len(skill) else None)

    methods = {MODEL: {"mse": errors}, POPULARITY: {"mse": baseline}}
    tasks = [task("words: counts", "the logs of counts", methods, skill)] if len(skill) else []
    curve = {"tables": ["words"], "loss": losses, "score": scores, "chosen": epochs}
    return machine.factors[:, : settings.dim], {"tasks": tasks, "curves": [curve], "epochs": epochs}


def _initial_biases(counts: Counts) -> Floats:
    """Initial biases from log frequency, which a rare word has too few rows to learn."""
    groups, biases = counts.groups, np.zeros(counts.variables, np.float32)
    if counts.log_marginals is not None:
        used = np.flatnonzero(groups.lengths)
        # Ascending order, so that a word's most frequent group is written last and wins.
        used = used[np.argsort(counts.log_marginals[used])]
        biases[groups.rows[groups.offsets[used]]] = counts.log_marginals[used]
    return biases
