"""The one fit loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from feat2vec.model.errors import BadInput
from feat2vec.model.training.memory import release_memory
from feat2vec.model.training.network import Network
from feat2vec.model.training.objectives import Objective
from feat2vec.model.training.optimiser import Damping, Optimiser

MOST_EPOCHS = 40
PATIENCE = 2
MINOR_WEIGHT = 0.003
WORTHWHILE = 0.005
"""A relative gain on held-out data that is worth more epochs."""

Progress = Callable[[str, int, int], None]
"""Told what is being done, and how many of how many steps are."""


class Epoch(NamedTuple):
    loss: float
    score: float | None


@contextmanager
def _quick_products() -> Iterator[None]:
    """Lets matrix products round to bfloat16 where the processor has it, at twice the speed."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)


@_quick_products()
def fit(
    network: Network,
    objectives: Sequence[Objective],
    damping: Damping,
    epochs: int | None,
    judge: Callable[[], float | None] | None,
    progress: Progress,
) -> list[Epoch]:
    """Runs so many epochs or, given none, until the judge's score stops rising."""
    optimiser = Optimiser(network.parameters(), damping)
    random = np.random.default_rng(network.schema.model.seed)
    curve: list[Epoch] = []
    while len(curve) < (epochs or max(MOST_EPOCHS, least_epochs(objectives))):
        steps = [(one, batch) for one in objectives for batch in one.batches(random)]
        title = f"epoch {len(curve) + 1}" + (f" of {epochs}" if epochs else "")
        network.train()
        loss = 0.0
        for done, position in enumerate(random.permutation(len(steps)), 1):
            objective, batch = steps[position]
            batch_loss = objective.loss(batch, random) * (MINOR_WEIGHT if objective.is_minor else 1)
            optimiser.step(batch_loss, objective.rate, objective.dense_rate)
            loss += batch_loss.item()
            progress(title, done, len(steps))
        if not math.isfinite(loss):
            raise BadInput("training diverged: look for extreme values in numbers and weights")
        network.eval()
        curve.append(Epoch(loss / sum(len(batch) for _, batch in steps), judge and judge()))
        release_memory()
        if not epochs and len(curve) >= best_epochs(curve, objectives) + _patience(curve):
            break
    for objective in objectives:
        objective.finish(damping)
    return curve


def least_epochs(objectives: Sequence[Objective]) -> int:
    """Few held-out records make a noisy judge, who is not heard before this."""
    main = [one for one in objectives if not one.is_minor]
    return max(math.ceil(one.least_steps / one.steps) for one in main or objectives)


def best_epochs(curve: Sequence[Epoch], objectives: Sequence[Objective]) -> int:
    best = least_epochs(objectives)
    for count, epoch in enumerate(curve[best:], best + 1):
        record = curve[best - 1].score
        if epoch.score is not None and record is not None:
            best = count if epoch.score > record + WORTHWHILE * abs(record) else best
    return best


def _patience(curve: Sequence[Epoch]) -> int:
    return 0 if curve[-1].score is None else PATIENCE
