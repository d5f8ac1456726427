"""A softmax of each target against negatives that a batch shares, with a hand-written gradient."""

from typing import Any

import torch
from torch.nn.functional import softplus

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.extractors.sums import weighted_sums

MASKED = -30.0
"""The logit of a cell that is left out. Finite, so that a row may be all such."""


def sampled_softmax_loss(
    queries: torch.Tensor,
    keys: torch.Tensor,
    biases: torch.Tensor,
    targets: Bags,
    negatives: tuple[Ints, Floats],
    masked: Ints,
) -> torch.Tensor:
    """The logit of a key is `query @ key + bias`. `biases` get no gradient.

    `targets` holds each query's keys and their weights. `negatives` holds keys, and the log of how
    many each stands for. `masked` holds the flat cells of queries by negatives to leave out.
    """
    return _SampledSoftmax.apply(queries, keys, biases, targets, negatives, masked)  # type: ignore[no-any-return, no-untyped-call]


class _SampledSoftmax(torch.autograd.Function):
    """Computes the gradient in the forward pass, which saves several passes over the logits."""

    @staticmethod
    def forward(
        context: Any,
        queries: torch.Tensor,
        keys: torch.Tensor,
        biases: torch.Tensor,
        targets: Bags,
        negatives: tuple[Ints, Floats],
        masked: Ints,
    ) -> torch.Tensor:
        arrays = (*negatives, masked, targets.bag_indices, targets.rows, targets.weights)
        drawn, corrections, masked_cells, owners, wanted, weights = (
            torch.from_numpy(array).to(keys.device) for array in arrays
        )
        drawn_keys = keys.index_select(0, drawn)
        logits = torch.addmm(biases[drawn] + corrections, queries, drawn_keys.T)
        logits.view(-1).index_fill_(0, masked_cells, MASKED)
        first = logits[:, 0].clone()
        chances = torch.softmax(logits, 1, out=logits)
        log_sums = first - chances[:, 0].clamp_min(1e-37).log()

        scores = torch.linalg.vecdot(queries.index_select(0, owners), keys.index_select(0, wanted))
        margins = log_sums[owners] - scores - biases[wanted]
        errors = margins.sigmoid() * weights
        scales = errors.new_zeros(len(queries)).index_add_(0, owners, errors)

        pulls = Bags(targets.rows, -errors.cpu().numpy(), targets.offsets)
        pulled, by_key = pulls.transposed
        of_queries = (chances @ drawn_keys).mul_(scales[:, None]) + weighted_sums(keys, pulls)
        of_keys = torch.zeros_like(keys).index_copy_(
            0, drawn, chances.T @ (queries * scales[:, None])
        )
        of_keys.index_add_(
            0, torch.from_numpy(pulled).to(keys.device), weighted_sums(queries, by_key)
        )
        context.save_for_backward(of_queries, of_keys)
        return softplus(margins) @ weights

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        of_queries, of_keys = (each * gradient for each in context.saved_tensors)
        return of_queries, of_keys, None, None, None, None
