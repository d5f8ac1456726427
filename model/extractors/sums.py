"""Extractors that add up weighted rows. Serving does the same in NumPy."""

from typing import Any

import torch
from torch.nn.functional import embedding_bag

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.extractors.base import Extractor

INIT_STD = 0.1


class RowSum(Extractor):
    """A weighted sum of embedding rows with a sparse gradient, for large vocabularies."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__(size, dim)
        self.rows = torch.nn.Parameter(torch.randn(size, dim).mul_(INIT_STD))

    def forward(self, bags: Bags) -> torch.Tensor:
        return _SparseSum.apply(self.rows, bags)  # type: ignore[no-any-return, no-untyped-call]

    def vectors(self, bags: Bags) -> torch.Tensor:
        return self.forward(bags)


class Linear(Extractor):
    """A linear projection of dense inputs."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__(size, dim)
        self.rows = torch.nn.Parameter(torch.randn(size, dim).mul_(INIT_STD))

    def forward(self, bags: Bags) -> torch.Tensor:
        return self.numbers(bags) @ self.rows


def weighted_sums(table: torch.Tensor, bags: Bags) -> torch.Tensor:
    rows, weights, offsets = (
        torch.from_numpy(array).to(table.device)
        for array in (bags.rows, bags.weights, bags.offsets.astype(bags.rows.dtype))
    )
    return embedding_bag(
        rows, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _SparseSum(torch.autograd.Function):
    """The gradient of a weighted sum is the transposed weighted sum. torch's own backward pass
    makes one row for each entry, and is several times slower."""

    @staticmethod
    def forward(context: Any, table: torch.Tensor, bags: Bags) -> torch.Tensor:
        context.bags, context.shape = bags, table.shape
        return weighted_sums(table.detach(), bags)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        rows, records_by_row = context.bags.transposed
        return torch.sparse_coo_tensor(
            torch.from_numpy(rows)[None].to(gradient.device),
            weighted_sums(gradient.contiguous(), records_by_row),
            context.shape,
            is_coalesced=True,
            check_invariants=False,
        ), None
