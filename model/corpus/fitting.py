"""Weighted least squares on the logarithms of counts."""

import math
from typing import Any

import numpy as np

from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Floats
from feat2vec.model.corpus.counts import Counts, Numbers
from feat2vec.model.corpus.machine import Machine
from feat2vec.model.corpus.parallel import in_parallel
from feat2vec.model.progress import Progress
from feat2vec.model.report.tasks import MODEL, POPULARITY, task
from feat2vec.model.schema import ModelSettings

LEARNING_RATE = 0.12
POWER = 0.75
EPOCHS, MOST_EPOCHS, LEAST_ROWS = 8, 200, 2_000_000
"""A small corpus gets more epochs, until so many rows have gone by."""
SLICE = 1 << 16
MOST_HELD_OUT, FEWEST_HELD_OUT = 20_000, 200

Random = np.random.Generator
Sample = tuple[Numbers, Numbers, Floats]


class Sampler:
    """Takes each row with its weight, min(1, (count / cutoff) ** POWER), as the chance. That gives
    the weighted loss's gradient on average, and skips most rare pairs.

    With smoothing, a target is the log of the count plus what chance would give, and each row is
    followed by its left side with another's right, at a count of zero. The observed rows alone
    never show which words avoid each other."""

    def __init__(self, counts: Counts, cutoff: float, random: Random) -> None:
        self._counts = counts
        self._thresholds = cutoff * random.random(2 * SLICE, np.float32) ** (1 / POWER)
        self._intercept = np.log(counts.counts[:SLICE]).mean()

    def draw(self, rows: slice, random: Random) -> Sample:
        counts, levels = self._counts.counts[rows], self._counts.levels
        chosen = np.flatnonzero(counts > self._thresholds[random.integers(SLICE) :][: len(counts)])
        left, right = self._counts.left[rows][chosen], self._counts.right[rows][chosen]
        if levels is None:
            return left, right, np.log(counts[chosen]) - self._intercept
        observed = np.zeros(2 * len(chosen), np.float32)
        observed[::2] = counts[chosen]
        left, right = left.repeat(2), np.stack([right, random.permutation(right)], axis=1).ravel()
        return left, right, np.log(observed + np.exp(levels[left] + levels[right]))


def fit(
    counts: Counts, settings: ModelSettings, cutoff: float, progress: Progress
) -> tuple[Floats, dict[str, Any]]:
    """Each variable's vector, and the report's scores and curves."""
    random = np.random.default_rng(settings.seed)
    sampler, rows = Sampler(counts, cutoff, random), len(counts.counts)
    machine = Machine.start(_first_biases(counts), settings.dim, random)
    held = min(rows // 100, MOST_HELD_OUT) if rows >= 100 * FEWEST_HELD_OUT else 0
    left, right, targets = held_out = sampler.draw(slice(held), random)
    parts = list(slices(rows, SLICE, start=held))
    epochs = settings.epochs or min(max(EPOCHS, math.ceil(LEAST_ROWS / rows)), MOST_EPOCHS)

    def learn(job: tuple[int, Random]) -> tuple[float, int]:
        errors = machine.step(counts.groups, *sampler.draw(parts[job[0]], job[1]), LEARNING_RATE)
        return float(np.square(errors).sum()), len(errors)

    guessing = (
        targets if counts.levels is None else targets - counts.levels[left] - counts.levels[right]
    )
    guessing = np.square(guessing - guessing.sum() / max(len(guessing), 1))
    losses, scores = [], []
    for epoch in range(1, epochs + 1):
        loss, taken = 0.0, 0
        jobs = zip(random.permutation(len(parts)), random.spawn(len(parts)))
        for done, (squares, count) in enumerate(in_parallel(learn, jobs), 1):
            loss, taken = loss + squares, taken + count
            progress(f"training: epoch {epoch} of {epochs}", done, len(parts))
        errors = np.square(machine.step(counts.groups, *held_out, learning_rate=0))
        skill = 1 - errors / (guessing.sum() / max(len(guessing), 1) or 1)
        losses.append(loss / max(taken, 1))
        scores.append(float(skill.mean()) if len(skill) else None)

    methods = {MODEL: {"mse": errors}, POPULARITY: {"mse": guessing}}
    tasks = [task("words: counts", "the logs of counts", methods, skill)] if len(skill) else []
    curve = {"tables": ["words"], "loss": losses, "score": scores, "chosen": epochs}
    return machine.factors[:, : settings.dim], {"tasks": tasks, "curves": [curve], "epochs": epochs}


def _first_biases(counts: Counts) -> Floats:
    """A word or context starts at its frequency, which a rare one has too few rows to learn."""
    groups, biases = counts.groups, np.zeros(counts.variables, np.float32)
    if counts.levels is not None:
        used = np.flatnonzero(groups.lengths)
        # A word's most frequent group has the last say.
        used = used[np.argsort(counts.levels[used])]
        biases[groups.rows[groups.offsets[used]]] = counts.levels[used]
    return biases
