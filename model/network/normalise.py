"""`pooling.rescale` with a hand-written gradient, which takes half of autograd's passes."""

from typing import Any

import torch

from feat2vec.model.inference.pooling import rescale


def normalise(
    vectors: torch.Tensor, slack: float = 0, factor: float | torch.Tensor = 1
) -> torch.Tensor:
    return _Normalise.apply(vectors, slack, factor)  # type: ignore[no-any-return, no-untyped-call]


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: torch.Tensor, slack: float, factor: Any) -> torch.Tensor:
        scaled, inverse = rescale(vectors, slack, factor)
        context.save_for_backward(vectors, inverse, inverse * factor)
        return scaled

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        vectors, inverse, scales = context.saved_tensors
        product = gradient * vectors
        along = product.sum(-1, keepdim=True).mul_(inverse).mul_(inverse)
        return (
            torch.addcmul(gradient, vectors, along, value=-1, out=product).mul_(scales),
            None,
            None,
        )
