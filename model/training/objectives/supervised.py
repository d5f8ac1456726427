"""Learning a table's label."""

import math

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Ints
from feat2vec.model.inference import head
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.labels import between_knots, encode_labels, label_vectors
from feat2vec.model.network.network import Network
from feat2vec.model.training.objectives import Objective, Random
from feat2vec.model.training.objectives.softmax import KeySampler

BATCH = 256
WORD_DROPOUT = 0.2
LEARNING_RATE = 0.15
"""Divided by sqrt(steps per epoch), because supervised training overfits quickly."""
DENSE_LEARNING_RATE = 0.015
"""The learning rate of dense layers, also divided by sqrt(steps per epoch)."""
FULL_CLASSES_UP_TO = 1000
PATIENCE_STEPS = 48
"""A label that depends only on pairs of fields gains nothing for about so many steps."""


class Supervised(Objective):
    """Cross-entropy for every task. Squared error through a bounded output has no gradient at the
    bounds, so one large step could leave every prediction there for good."""

    min_steps = min_trial_steps = 32

    def __init__(self, network: Network, name: str, data: dict[str, Encoded]) -> None:
        self._network, self._name, self._data = network, name, data
        self._tower, self._own = network.towers[name], data[name]
        assert self._own.table.label and self._tower.label
        self._task, self._knots = self._own.table.label.task, self._tower.label.get("knots")
        column = self._own.rows.columns[self._own.table.label.field]
        self._labels = encode_labels(self._tower.label, column)
        rows = self._own.resolved
        super().__init__(rows[column.present[rows]], BATCH)
        self.learning_rate, self.dense_learning_rate = (
            LEARNING_RATE / self.steps**0.5,
            DENSE_LEARNING_RATE / self.steps**0.5,
        )
        self.patience = max(self.patience, math.ceil(PATIENCE_STEPS / self.steps))
        counts = np.bincount(self._labels.rows)
        self._sampler = KeySampler(counts, self.steps) if len(counts) > FULL_CLASSES_UP_TO else None
        weights = self._own.weights
        self._weights = weights / (weights.mean() or 1)

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        bags = {name: self._own.bags[name].take(batch) for name in self._own.table.embedded}
        for name, field in self._own.table.embedded.items():
            if field.is_bag_of_words:
                kept = bags[name].dropout(WORD_DROPOUT, random)
                scales = (bags[name].lengths / np.maximum(kept.lengths, 1)).astype(np.float32)
                bags[name] = Bags(kept.rows, kept.weights * scales[kept.bag_indices], kept.offsets)
        vectors = label_vectors(self._network, self._name, self._own, self._data, bags, batch)
        labels, parameters = self._labels.take(batch), dict(self._tower.head)
        if self._knots:
            labels = between_knots(labels.weights, self._knots)
        factors = head.factors(self._own.table, vectors, parameters)
        weights = torch.from_numpy(self._weights[batch, None]).to(factors.device)
        log_probs = factors.new_zeros(())
        if self._sampler:
            among, labels, logs = self._sampler.sample(labels, random)
            log_probs = torch.from_numpy(logs).to(factors.device)
            rows = torch.from_numpy(among).to(factors.device)
            parameters |= {key: parameters[key][rows] for key in ("classes", "bias")}
        logits = head.scores(factors, parameters)
        wanted = torch.zeros_like(logits)
        wanted[labels.bag_indices, labels.rows] = torch.from_numpy(labels.weights).to(logits.device)
        if self._task in ("multiclass", "regression"):
            return -(wanted * weights * (logits - log_probs).log_softmax(1)).sum()
        # Importance weighting: a sampled negative counts 1 / its sampling probability.
        weights = weights * torch.where(wanted > 0, 1, (-log_probs).exp())
        return binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum")
