"""Ridge or logistic regression with a cross-validated penalty. It is a label's baseline, and also
a part of the model, as on small data it is hard to beat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.evaluation.losses import losses
from feat2vec.model.fields.encoders import Bins, Encoder
from feat2vec.model.network.features import Matrix, smoothing

PENALTIES = (27.0, 9.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
MAX_FOLDS, ENOUGH_VALIDATED = 5, 500
"""Cross-validation uses only as many of its folds as hold so many rows."""
MAX_COEFFICIENTS, MAX_ITERATIONS, TOLERANCE = 200_000, 60, 1e-4
CATEGORY_SCALE, BIN_SCALE, TREND_SCALE = 0.5, 0.5, 0.5
"""The lengths of these inputs, relative to a text's. A shorter one is penalised more."""


class Linear(NamedTuple):
    coefficients: AnyArray
    intercept: AnyArray
    penalty: float

    def outputs(self, inputs: Matrix) -> AnyArray:
        return np.asarray(inputs @ self.coefficients + self.intercept, np.float64)


def basis(encoder: Encoder | None, size: int, is_categorical: bool) -> Matrix:
    """From a field's `size` embedding rows to the features whose coefficients are penalised. A
    number has a linear trend, and smooth departures from it."""
    if isinstance(encoder, Bins) and size > 1:
        knots = np.array(encoder.knots)
        inner = knots[1:-1] if size > 4 else knots  # the extremes may be outliers
        trend = np.clip((knots - inner.mean()) / inner.std(), -5, 5)[:, None]
        return sparse.hstack([TREND_SCALE * trend, BIN_SCALE * smoothing(encoder)])
    return sparse.eye_array(size) * (CATEGORY_SCALE if is_categorical else 1)


def fit_linear(
    task: str,
    inputs: Matrix,
    bases: Sequence[Matrix],
    targets: AnyArray,
    guess: AnyArray,
    penalty: float | None = None,
) -> Linear:
    """`inputs` has the columns of each of `bases` in turn, and its rows are in random order."""
    whole = sparse.block_diag(bases, "csc", np.float32)
    counts = np.bincount(inputs.indices, minlength=inputs.shape[1]) @ abs(whole)
    commonest = np.argsort(-counts, kind="stable")[: MAX_COEFFICIENTS // targets.shape[1]]
    whole = whole[:, commonest].tocsr()
    features = inputs @ whole
    start = Linear(np.zeros((whole.shape[1], targets.shape[1])), guess[0], penalty or 1.0)
    if penalty is None and len(targets) >= MAX_FOLDS:
        start = _cross_validated(task, features, targets, start)
    solved = _Problem(task, features, targets).solve(start)
    return solved._replace(coefficients=(whole @ solved.coefficients).astype(np.float32))


def _cross_validated(task: str, features: Matrix, targets: AnyArray, start: Linear) -> Linear:
    """Lowers the penalty until the loss rises. Returns one fold's solution at the best."""
    folds = np.arange(len(targets)) % MAX_FOLDS
    needed = min(-(-ENOUGH_VALIDATED * MAX_FOLDS // len(targets)), MAX_FOLDS)
    held = [folds == fold for fold in range(needed)]
    problems = [_Problem(task, features[~rows], targets[~rows]) for rows in held]
    tests = [(features[rows], targets[rows]) for rows in held]
    best, least = [start] * needed, np.inf
    for penalty in PENALTIES:
        found = [one.solve(last._replace(penalty=penalty)) for one, last in zip(problems, best)]
        loss = sum(losses(task, one.outputs(x), y)[0].sum() for one, (x, y) in zip(found, tests))
        if loss >= least:
            break
        best, least = found, loss
    return best[0]


class _Problem:
    def __init__(self, task: str, features: Matrix, targets: AnyArray) -> None:
        self._task, self._features, self._targets = task, features, targets
        spreads = targets.var(axis=0, dtype=np.float64)
        self._curvature = np.ones(1) if task == "regression" else spreads + 1e-3
        self._squares = np.append(features.power(2).sum(axis=0), len(targets))[:, None]
        self._unit = float(np.sqrt(spreads.sum())) or 1.0

    def solve(self, start: Linear) -> Linear:
        """By L-BFGS, in units that make the diagonal of the Hessian about one."""
        penalties = np.append(np.full(len(start.coefficients), start.penalty), 0)[:, None]
        units = self._unit * (self._squares * self._curvature + penalties) ** -0.5
        first = np.vstack([start.coefficients, start.intercept])

        def objective(flat: AnyArray) -> tuple[float, AnyArray]:
            weights = flat.reshape(first.shape) * units
            outputs = self._features @ weights[:-1].astype(np.float32) + weights[-1]
            loss, errors = losses(self._task, outputs, self._targets)
            gradient = penalties * weights
            total = loss.sum() + np.vdot(gradient, weights) / 2
            gradient[:-1] += self._features.T @ errors.astype(np.float32)
            gradient[-1] += errors.sum(axis=0)
            return total / self._unit**2, (gradient * units).ravel() / self._unit**2

        options = {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE, "maxcor": 5}
        flat = (first / units).ravel()
        flat = minimize(objective, flat, jac=True, method="L-BFGS-B", options=options).x
        weights = flat.reshape(first.shape) * units
        return Linear(weights[:-1], weights[-1], start.penalty)
