"""Cross-entropy over a matrix of scores, with its gradient worked out by hand."""

from typing import Any

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Floats, Ints

UNIFORM_KEYS = 512


def softmax_loss(
    queries: torch.Tensor, keys: torch.Tensor, wanted: Bags, bias: Any, margin: float = 0
) -> torch.Tensor:
    """Cross-entropy of the logits `queries @ keys.T + bias`. `wanted` holds each query's target
    keys and their weights. `margin` is subtracted from the targets' logits."""
    bias = torch.from_numpy(np.asarray(bias, np.float32)).to(keys.device)
    return _Softmax.apply(queries, keys, wanted, bias, margin)  # type: ignore[no-any-return, no-untyped-call]


class KeySampler:
    """Candidates for a sampled softmax: the batch's targets, plus uniform negatives."""

    def __init__(self, wanted_by: Ints, steps: int) -> None:
        missed = (1 - 1 / steps) ** wanted_by * np.exp(-UNIFORM_KEYS / len(wanted_by))
        self._log_probs = np.log1p(-missed).astype(np.float32)

    def sample(self, wanted: Bags, random: np.random.Generator) -> tuple[Ints, Bags, Floats]:
        """The candidates, `wanted` as indices into them, and their log sampling probabilities."""
        extra = random.integers(len(self._log_probs), size=UNIFORM_KEYS)
        keys, places = np.unique(
            np.append(wanted.rows, extra).astype(np.int64), return_inverse=True
        )
        rows = places[: len(wanted.rows)].astype(np.int32)
        return keys, Bags(rows, wanted.weights, wanted.offsets), self._log_probs[keys]


class _Softmax(torch.autograd.Function):
    """Computes the gradient in the forward pass, which saves several passes over the logits."""

    @staticmethod
    def forward(
        context: Any,
        queries: torch.Tensor,
        keys: torch.Tensor,
        wanted: Bags,
        bias: torch.Tensor,
        margin: float,
    ) -> torch.Tensor:
        bag_indices, cells, weights = (
            torch.from_numpy(array).to(keys.device)
            for array in (
                wanted.bag_indices,
                wanted.bag_indices * len(keys) + wanted.rows,
                wanted.weights,
            )
        )
        logits = torch.addmm(bias, queries, keys.T)
        if margin:
            logits.view(-1)[cells] -= margin
        errors = torch.softmax(logits, 1, out=logits)
        loss = -(errors.view(-1)[cells].clamp_min(1e-30).log() * weights).sum()
        totals = weights.new_zeros(len(queries)).index_add_(0, bag_indices, weights)
        errors.view(-1).index_add_(0, cells, -weights / totals[bag_indices])
        scale = totals[:, None]
        context.save_for_backward((errors @ keys) * scale, errors.T @ (queries * scale))
        return loss

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        of_queries, of_keys = context.saved_tensors
        return of_queries * gradient, of_keys * gradient, None, None, None
