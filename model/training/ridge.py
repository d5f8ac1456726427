"""Ridge regression from a table's sparse features, for what needs no gradient descent."""

import numpy as np

from feat2vec.model.arrays.types import Floats
from feat2vec.model.network.features import Matrix

ITERATIONS = 20


def ridge(inputs: Matrix, targets: Floats, weights: Floats, penalty: float) -> Floats:
    """The coefficients for every column of `targets`, by preconditioned conjugate gradients.
    `weights` has one for each row."""
    transposed, weights = inputs.T.tocsr(), weights[:, None]
    diagonal = transposed.multiply(transposed) @ weights + penalty
    residual = transposed @ (weights * targets)
    solution, direction, last = np.zeros_like(residual), np.zeros_like(residual), 1.0
    for _ in range(ITERATIONS):
        step = residual / diagonal
        if (size := np.vdot(residual, step)) < 1e-9:
            break
        direction, last = step + size / last * direction, size
        change = transposed @ (weights * (inputs @ direction)) + penalty * direction
        rate = size / np.vdot(direction, change)
        solution += rate * direction
        residual -= rate * change
    return np.asarray(solution, np.float32)
