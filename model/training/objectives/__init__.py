"""What a model is trained to do. Each objective turns a batch of rows into a loss."""

import math

import numpy as np
import torch

from feat2vec.model.arrays.types import Ints
from feat2vec.model.training.optimiser import Damping

LEAST_BATCHES = 16

Random = np.random.Generator


class Objective:
    learning_rate: float
    """Adagrad's, for embedding tables."""
    dense_learning_rate = 0.003
    """Adam's, for all else."""
    least_steps = 200
    least_trial_steps = 200
    """Few held-out records make a noisy judge, who is not heard before this."""

    def __init__(self, examples: Ints, largest_batch: int, is_minor: bool = False) -> None:
        """A minor one's loss is so small that it only moves the rows that no other teaches."""
        self.examples, self.is_minor = examples, is_minor
        fewest = 1 if is_minor else min(LEAST_BATCHES, len(examples) // 16)
        self.steps = max(math.ceil(len(examples) / largest_batch), fewest, 1)

    def batches(self, random: Random) -> list[Ints]:
        return np.array_split(random.permutation(self.examples), self.steps)

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        """Summed over the batch."""
        raise NotImplementedError

    def finish(self, damping: Damping) -> None:
        """A last change to the weights, after the last epoch."""
