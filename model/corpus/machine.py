"""A factorization machine: a row's score is its variables' biases plus the dot product of each pair
of their vectors. Threads update it without locks (Hogwild), as they seldom collide."""

from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.compiled import compiled, prefetch
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.corpus.counts import Numbers

INIT_STD = 0.01
MAX_ERROR = np.float32(4)
"""Errors are clipped to this, because early steps would otherwise overshoot."""
CACHE_LINE = 16
"""Floats per cache line. Vectors are padded to whole lines with zeros, which stay zero."""
PREFETCH_ROWS = 8
"""Without prefetching, cache misses on rare words take two thirds of the time."""


class FactorizationMachine(NamedTuple):
    factors: Floats
    scalars: Floats
    """For each variable its bias, and Adagrad's sum of squares."""

    @classmethod
    def start(cls, biases: Floats, dim: int, random: np.random.Generator) -> "FactorizationMachine":
        width = -(-dim // CACHE_LINE) * CACHE_LINE
        memory = np.zeros(len(biases) * width + CACHE_LINE, np.float32)
        aligned = memory[-memory.ctypes.data // 4 % CACHE_LINE :][: len(biases) * width]
        factors = aligned.reshape(len(biases), width)
        factors[:, :dim] = INIT_STD * random.standard_normal((len(biases), dim), np.float32)
        return cls(factors, np.stack([biases, np.ones_like(biases)], axis=1))

    def step(
        self, groups: Bags, left: Numbers, right: Numbers, targets: Floats, learning_rate: float
    ) -> Floats:
        """One Adagrad step on half of each row's squared error, in turn. Returns the errors."""
        rows, values, offsets = groups.rows, groups.weights, groups.offsets
        return _step(
            self.factors,
            self.scalars,
            rows,
            values,
            offsets,
            left,
            right,
            targets,
            np.float32(learning_rate),
        )


@compiled(fastmath=True, error_model="numpy")
def _step(
    factors: Floats,
    scalars: Floats,
    variables: Numbers,
    values: Floats,
    offsets: Ints,
    left: Numbers,
    right: Numbers,
    targets: Floats,
    learning_rate: np.float32,
) -> Floats:
    width = factors.shape[1]
    total, errors = np.empty(width, np.float32), np.empty_like(targets)
    for row in range(len(targets)):
        soon = min(row + PREFETCH_ROWS, len(targets) - 1)
        for group in (left[soon], right[soon]):
            for entry in range(offsets[group], offsets[group + 1]):
                prefetch(scalars, 2 * variables[entry])
                for at in range(0, width, CACHE_LINE):
                    prefetch(factors, variables[entry] * width + at)

        # A dot product with the running sum of earlier vectors covers every pair once.
        error = -targets[row]
        for at in range(width):
            total[at] = 0
        for group in (left[row], right[row]):
            for entry in range(offsets[group], offsets[group + 1]):
                variable, value = variables[entry], values[entry]
                product = scalars[variable, 0]
                for at in range(width):
                    product += total[at] * factors[variable, at]
                    total[at] += value * factors[variable, at]
                error += value * product
        errors[row] = error

        error = min(max(error, -MAX_ERROR), MAX_ERROR)
        for group in (left[row], right[row]):
            for entry in range(offsets[group], offsets[group + 1]):
                variable, value = variables[entry], values[entry]
                step = learning_rate * error * value / np.sqrt(scalars[variable, 1])
                squares = np.float32(0)
                for at in range(width):
                    others = total[at] - value * factors[variable, at]
                    squares += others * others
                    factors[variable, at] -= step * others
                scalars[variable, 0] -= step
                scalars[variable, 1] += (error * value) ** 2 * (squares + 1) / (width + 1)
    return errors
