"""Decayed sums of histories at many points in time, in one pass over their interactions."""

from typing import Any

import numpy as np
import torch

from feat2vec.model.arrays.compiled import compiled
from feat2vec.model.arrays.types import AnyArray, Floats, Ints

SAME_BASKET, NEW_BASKET, NEW_USER = 0, 1, 2


def decayed_sums(
    vectors: torch.Tensor, starts: AnyArray, decays: Floats, ends: Ints
) -> torch.Tensor:
    """`vectors` has a row for each event, and `starts` says how each follows the one before.
    Returns the sums up to and including each of the sorted `ends`, shaped (ends, decays, dim)."""
    return _DecayedSums.apply(vectors, starts, decays, ends)  # type: ignore[no-any-return, no-untyped-call]


class _DecayedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: torch.Tensor, *layout: Any) -> torch.Tensor:
        context.layout = layout
        sums = _forward(vectors.detach().cpu().contiguous().numpy(), *layout)
        return torch.from_numpy(sums).to(vectors.device)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        found = _backward(gradient.cpu().contiguous().numpy(), *context.layout)
        return torch.from_numpy(found).to(gradient.device), None, None, None


@compiled(fastmath=True)
def _forward(vectors: Floats, starts: AnyArray, decays: Floats, ends: Ints) -> Floats:
    dim = vectors.shape[1]
    sums, running = (
        np.empty((len(ends), len(decays), dim), np.float32),
        np.zeros((len(decays), dim), np.float32),
    )
    query = 0
    for event in range(len(vectors)):
        for pool in range(len(decays)):
            kept = _kept(starts[event], decays[pool])
            for at in range(dim):
                running[pool, at] = kept * running[pool, at] + vectors[event, at]
        while query < len(ends) and ends[query] == event:
            for pool in range(len(decays)):
                for at in range(dim):
                    sums[query, pool, at] = running[pool, at]
            query += 1
    return sums


@compiled(fastmath=True)
def _backward(gradient: Floats, starts: AnyArray, decays: Floats, ends: Ints) -> Floats:
    """The same recurrence, from the last event to the first."""
    dim = gradient.shape[2]
    found, running = (
        np.zeros((len(starts), dim), np.float32),
        np.zeros((len(decays), dim), np.float32),
    )
    query = len(ends) - 1
    for event in range(len(starts) - 1, -1, -1):
        while query >= 0 and ends[query] == event:
            for pool in range(len(decays)):
                for at in range(dim):
                    running[pool, at] += gradient[query, pool, at]
            query -= 1
        for pool in range(len(decays)):
            kept = _kept(starts[event], decays[pool])
            for at in range(dim):
                found[event, at] += running[pool, at]
                running[pool, at] *= kept
    return found


@compiled()
def _kept(start: int, decay: np.float32) -> np.float32:
    if start == NEW_USER:
        return np.float32(0)
    return decay if start == NEW_BASKET else np.float32(1)
