"""A softmax over many keys, whose gradient comes from a few keys drawn by their probability.

The exact gradient takes two more matrix products as large as that of the logits. This one is
unbiased and takes none.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feat2vec.model.arrays.compiled import compiled
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Floats
from feat2vec.model.threads import in_parallel

DRAWS = 32
"""Key i is in the stratum i % DRAWS, and each query draws one key from each stratum."""
BLOCK = 256
"""The logits of so many queries stay in a core's cache."""

Rows = NDArray[np.int32]


def resampled_softmax_loss(
    queries: torch.Tensor,
    keys: torch.Tensor,
    targets: Rows,
    bias: Any,
    margin: float,
    random: np.random.Generator,
) -> torch.Tensor:
    """`softmax_loss` on the CPU, if each query has one target and the logits lie within about 25
    of zero."""
    uniform = random.random((len(queries), DRAWS), np.float32)
    inputs = targets, np.asarray(bias, np.float32), np.float32(np.exp(-margin)), uniform
    return _ResampledSoftmax.apply(queries, keys, *inputs)  # type: ignore[no-any-return, no-untyped-call]


class _ResampledSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        queries: torch.Tensor,
        keys: torch.Tensor,
        targets: Rows,
        bias: Floats,
        target_factor: np.float32,
        uniform: Floats,
    ) -> torch.Tensor:
        left, right = queries.detach().numpy(), keys.detach().numpy()

        def draw(block: slice) -> tuple[float, Rows, Floats]:
            return _draw(left[block] @ right.T, targets[block], bias, target_factor, uniform[block])

        blocks = in_parallel(draw, slices(len(left), BLOCK), torch.get_num_threads())
        losses, drawn, errors = zip(*blocks)
        context.arrays = left, right, np.concatenate(drawn), np.concatenate(errors)
        return queries.new_tensor(sum(losses))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        queries, keys, drawn, errors = context.arrays
        of_queries, of_keys = _gradients(queries, keys, drawn, errors * gradient.item())
        return torch.from_numpy(of_queries), torch.from_numpy(of_keys), None, None, None, None


@compiled(fastmath=True)
def _gradients(queries: Floats, keys: Floats, drawn: Rows, errors: Floats) -> tuple[Floats, Floats]:
    of_queries, of_keys = np.zeros(queries.shape, np.float32), np.zeros(keys.shape, np.float32)
    for query in range(len(queries)):
        for draw in range(drawn.shape[1]):
            key, error = drawn[query, draw], errors[query, draw]
            for at in range(keys.shape[1]):
                of_queries[query, at] += error * keys[key, at]
                of_keys[key, at] += error * queries[query, at]
    return of_queries, of_keys


@compiled(fastmath=True, error_model="numpy")
def _draw(
    logits: Floats, targets: Rows, bias: Floats, target_factor: np.float32, uniform: Floats
) -> tuple[float, Rows, Floats]:
    """The loss and, for each query, the drawn keys and its target with their logits' gradients."""
    count, strata = len(bias), uniform.shape[1]
    depth = -(-count // strata)
    odds = np.zeros(depth * strata, np.float32)
    sums = np.zeros((depth + 1, strata), np.float32)
    levels, below = np.empty(strata, np.float32), np.empty(strata, np.int32)
    drawn = np.empty((len(logits), strata + 1), np.int32)
    errors, loss = np.empty((len(logits), strata + 1), np.float32), 0.0
    for query in range(len(logits)):
        target = targets[query]
        for key in range(count):
            odds[key] = _exp(logits[query, key] + bias[key])
        target_odds = odds[target] * target_factor
        odds[target] = 0
        # Inverse transform sampling in all strata at once, so that the loops vectorise.
        for step in range(depth):
            for stratum in range(strata):
                sums[step + 1, stratum] = sums[step, stratum] + odds[step * strata + stratum]
        others = np.float32(0)
        for stratum in range(strata):
            others += sums[depth, stratum]
            levels[stratum], below[stratum] = uniform[query, stratum] * sums[depth, stratum], 0
        for step in range(1, depth):
            for stratum in range(strata):
                below[stratum] += sums[step, stratum] < levels[stratum]
        total = others + target_odds
        loss -= np.log(target_odds / total)
        for stratum in range(strata):
            drawn[query, stratum] = min(below[stratum] * strata + stratum, count - 1)
            errors[query, stratum] = sums[depth, stratum] / total
        drawn[query, strata], errors[query, strata] = target, -others / total
    return loss, drawn, errors


@compiled(fastmath=True, inline="always")
def _exp(x: np.float32) -> np.float32:
    """exp(x / 64) ** 64 by Taylor's series, as Numba's own `exp` does not vectorise."""
    x, one = x * np.float32(1 / 64), np.float32(1)
    y = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
    y = one + x * (one + x * (np.float32(1 / 2) + x * y))
    for _ in range(6):
        y *= y
    return y
