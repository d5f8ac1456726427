"""What a model is trained to do. Each objective turns a batch of rows into a loss."""

import math

import numpy as np
import torch

from feat2vec.model.bags import Ints
from feat2vec.model.training.optimiser import Damping

Random = np.random.Generator


class Objective:
    rate: float
    """Adagrad's, for embedding tables."""
    dense_rate = 0.003
    """Adam's, for all else."""
    least_steps = 200
    is_minor = False
    """Its loss is so small that it only moves the rows which no other objective teaches."""

    def __init__(self, examples: Ints, largest_batch: int, least_batches: int = 16) -> None:
        self.examples = examples
        self.steps = max(
            math.ceil(len(examples) / largest_batch), min(least_batches, len(examples) // 16), 1
        )

    def batches(self, random: Random) -> list[Ints]:
        return np.array_split(random.permutation(self.examples), self.steps)

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        """Summed over the batch."""
        raise NotImplementedError

    def finish(self, damping: Damping) -> None:
        """A last change to the weights, after the last epoch."""
