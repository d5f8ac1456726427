"""What a model is trained to do. Each objective turns a batch of rows into a loss."""

import math

import numpy as np
import torch

from feat2vec.model.arrays.types import Ints
from feat2vec.model.training.optimiser import LrScales

MIN_BATCHES = 16

Random = np.random.Generator


class Objective:
    """A training loss over the rows of one table.

    To add one, subclass this in a new module of this folder, set `learning_rate`, pass the rows
    to train on to `__init__`, and implement `loss`. Then return it from `Plan.objectives` in
    `training/plan.py`. If users choose it by name, add that to `ModelSettings.objective` in
    `schema.py`. `Fit` does the batching, optimisation and early stopping.
    """

    learning_rate: float
    """Adagrad's learning rate, for embedding tables."""
    dense_learning_rate = 0.003
    """Adam's learning rate, for dense parameters."""
    anneals = False
    """Whether learning rates fall linearly to zero in a fit with a fixed number of epochs."""
    patience = 2
    """Early stopping ends training after this many epochs without improvement."""
    min_steps = 200
    """Minimum steps of the final fit."""
    min_trial_steps = 200
    """Minimum steps before early stopping applies, as a small validation set is noisy."""

    def __init__(self, examples: Ints, max_batch: int, is_auxiliary: bool = False) -> None:
        """An auxiliary objective's loss is scaled down so far that it only affects the embedding
        rows that no other objective trains."""
        self.examples, self.is_auxiliary = examples, is_auxiliary
        min_batches = 1 if is_auxiliary else min(MIN_BATCHES, len(examples) // 16)
        self.steps = max(math.ceil(len(examples) / max_batch), min_batches, 1)

    def batches(self, random: Random) -> list[Ints]:
        return np.array_split(random.permutation(self.examples), self.steps)

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        """The loss of the rows in `batch`, summed rather than averaged."""
        raise NotImplementedError

    def finish(self, lr_scales: LrScales) -> None:
        """Optional post-processing of the weights after the last epoch."""
