"""The factorization machine: a row's score is its variables' biases, plus the dot product of each
pair of their vectors. Threads step it side by side without locks, as they seldom meet."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, void
from numba.extending import intrinsic

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.corpus.counts import Numbers

SPREAD = 0.01
LARGEST_ERROR = np.float32(4)
"""In a step. Early ones would otherwise overshoot."""
LINE = 16
"""Numbers in a cache line. Vectors are padded to whole lines with zeros, which stay zero."""
AHEAD = 8


class Machine(NamedTuple):
    factors: Floats
    scalars: Floats
    """For each variable its bias, and Adagrad's sum of squares."""

    @classmethod
    def start(cls, biases: Floats, dim: int, random: np.random.Generator) -> "Machine":
        width = -(-dim // LINE) * LINE
        memory = np.zeros(len(biases) * width + LINE, np.float32)
        aligned = memory[-memory.ctypes.data // 4 % LINE :][: len(biases) * width]
        factors = aligned.reshape(len(biases), width)
        factors[:, :dim] = SPREAD * random.standard_normal((len(biases), dim), np.float32)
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


def _prefetching(_: Any, array: Any, index: Any) -> Any:
    """Asks for a cache line. Waiting for rare words' vectors would take two thirds of the time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, number(1), number(3), number(1)])

    return void(array, index), generate


_prefetch: Any = intrinsic(_prefetching)


@njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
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
        soon = min(row + AHEAD, len(targets) - 1)
        for group in (left[soon], right[soon]):
            for entry in range(offsets[group], offsets[group + 1]):
                _prefetch(scalars, 2 * variables[entry])
                for at in range(0, width, LINE):
                    _prefetch(factors, variables[entry] * width + at)

        # Each variable meets the sum of those before it, which covers every pair once.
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

        error = min(max(error, -LARGEST_ERROR), LARGEST_ERROR)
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
