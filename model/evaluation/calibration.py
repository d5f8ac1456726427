"""Calibration by temperature scaling, which also blends several predictors."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.evaluation.losses import losses

WEIGHT_DEVIATION, TOTAL_DEVIATION = 0.3, 0.2
"""Few examples would mislead, so normal priors keep the weights near equal and their sum near 1."""
MIN_WEIGHT = 0.01


def blend(parts: Sequence[AnyArray], weights: Sequence[float], guess: AnyArray) -> AnyArray:
    """Moves from the `guess` towards each of the outputs in `parts`, by its weight."""
    return guess + sum(weight * (part - guess) for weight, part in zip(weights, parts))


def blend_weights(
    task: str, parts: Sequence[AnyArray], guess: AnyArray, targets: AnyArray
) -> list[float]:
    """The weights with the least loss on these held-out examples."""
    equal, moves = np.full(len(parts), 1 / len(parts)), np.stack(parts) - guess
    precision, variance = np.eye(len(parts)) / WEIGHT_DEVIATION**2 + 1 / TOTAL_DEVIATION**2, 1.0
    if task == "regression":  # makes squared error a log likelihood, like the other losses
        variance = max(min(np.mean((part - targets) ** 2) for part in parts), 1e-20)

    def objective(weights: AnyArray) -> tuple[float, AnyArray]:
        loss, errors = losses(task, guess + np.tensordot(weights, moves, 1), targets)
        pull = precision @ (weights - equal)
        return (
            loss.sum() / variance + pull @ (weights - equal) / 2,
            np.tensordot(moves, errors, 2) / variance + pull,
        )

    bounds = [(MIN_WEIGHT, None)] * len(parts)
    return list(minimize(objective, equal, jac=True, bounds=bounds, tol=1e-5).x.tolist())
