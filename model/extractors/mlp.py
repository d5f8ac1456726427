"""A multilayer perceptron for numbers and vectors."""

import torch
from torch import nn

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.extractors.base import Extractor


class Mlp(Extractor):
    """Three dense layers. The biases matter: without them, inputs that differ only in scale would
    get the same direction."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__(size, dim)
        first = nn.Linear(max(size, 1), dim)
        self.layers = nn.Sequential(
            first, nn.ReLU(), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim)
        )

    def forward(self, bags: Bags) -> torch.Tensor:
        return self.layers(self.numbers(bags))  # type: ignore[no-any-return]
