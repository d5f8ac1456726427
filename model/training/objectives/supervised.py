"""Learning a table's label."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from feat2vec.model import head
from feat2vec.model.bags import Bags, Ints, offsets_of
from feat2vec.model.columns import Column, chunked
from feat2vec.model.errors import BadInput
from feat2vec.model.fields.category import Category
from feat2vec.model.schema import Table
from feat2vec.model.training.data import Encoded
from feat2vec.model.training.network import Network
from feat2vec.model.training.objectives import Objective, Random
from feat2vec.model.training.objectives.softmax import KeySampler

BATCH = 256
WORD_DROPOUT = 0.2
RATE, DENSE_RATE = 0.15, 0.015
"""Each over the root of an epoch's steps: a label is soon learned by heart."""
FULL_CLASSES_UP_TO = 1000
HEADROOM = 0.02
"""A regression answers within its labels' range, widened by this share at each end."""


def describe_label(name: str, table: Table, column: Column) -> dict[str, Any]:
    """The head's state: its classes or range, and the logits that it starts from."""
    assert table.label
    values = column.take(np.flatnonzero(column.present))
    if not len(values):
        raise BadInput(
            f"no record of {name} has the label {table.label.field!r}", table.label.field
        )
    if table.label.task in ("regression", "binary"):
        low, high, numbers = 0.0, 1.0, np.fromiter(values, np.float64)
        if table.label.task == "regression":
            room = HEADROOM * np.ptp(numbers) or 1e-6 * max(abs(numbers[0]), 1)
            low, high = float(numbers.min() - room), float(numbers.max() + room)
        mean = (numbers.mean() - low) / (high - low)
        return {"low": low, "high": high, "prior": _logits(np.array([mean]))}
    counts = Counter(chain.from_iterable(map(Category().keys, values)))
    shares = np.array([counts[name] for name in sorted(counts)]) / len(values)
    prior = np.log(shares).tolist() if table.label.task == "multiclass" else _logits(shares)
    return {"classes": sorted(counts), "prior": prior}


def encode_labels(state: dict[str, Any], column: Column) -> Bags:
    """A bag of classes, or the one row 0 weighted by the label's place in its range."""
    if "classes" in state:
        return Bags.joined(
            map(Category().encoder({"tokens": state["classes"]}).bags, chunked(column))
        )
    low, span = state["low"], state["high"] - state["low"]
    shares = (np.fromiter(column.take(np.flatnonzero(column.present)), np.float64) - low) / span
    return Bags(
        np.zeros(len(shares), np.int32), shares.astype(np.float32), offsets_of(column.present)
    )


def label_factors(
    network: Network,
    name: str,
    own: Encoded,
    data: dict[str, Encoded],
    bags: dict[str, Bags],
    rows: Ints,
) -> torch.Tensor:
    tower = network.towers[name]
    vectors = tower.fields(bags)
    for ref, target in own.table.refs.items():
        named = own.refs[ref][rows]
        records = network.towers[target].records(
            data[target].take(np.maximum(named, 0)), without_id=0.2 * network.training
        )
        vectors[ref] = records * torch.from_numpy(named >= 0).to(records.device)[:, None]
    return head.factors(own.table, vectors, dict(tower.head))


class Supervised(Objective):
    least_steps = least_trial_steps = 100

    def __init__(self, network: Network, name: str, data: dict[str, Encoded]) -> None:
        self._network, self._name, self._data = network, name, data
        self._tower, self._own = network.towers[name], data[name]
        assert self._own.table.label and self._tower.label
        self._task = self._own.table.label.task
        column = self._own.rows.columns[self._own.table.label.field]
        self._labels = encode_labels(self._tower.label, column)
        rows = self._own.resolved
        super().__init__(rows[column.present[rows]], BATCH)
        self.rate, self.dense_rate = RATE / self.steps**0.5, DENSE_RATE / self.steps**0.5
        counts = np.bincount(self._labels.rows)
        self._sampler = KeySampler(counts, self.steps) if len(counts) > FULL_CLASSES_UP_TO else None
        weights = self._own.weights
        self._weights = weights / (weights.mean() or 1)

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        bags = {name: self._own.bags[name].take(batch) for name in self._own.table.embedded}
        for name, field in self._own.table.embedded.items():
            if field.type == "text" and field.extractor == "bag":
                kept = bags[name].thinned(WORD_DROPOUT, random)
                scales = (bags[name].lengths / np.maximum(kept.lengths, 1)).astype(np.float32)
                bags[name] = Bags(kept.rows, kept.weights * scales[kept.owners], kept.offsets)
        factors = label_factors(self._network, self._name, self._own, self._data, bags, batch)
        labels, parameters = self._labels.take(batch), dict(self._tower.head)
        weights = torch.from_numpy(self._weights[batch, None]).to(factors.device)
        log_chances = factors.new_zeros(())
        if self._sampler:
            among, labels, logs = self._sampler.sample(labels, random)
            log_chances = torch.from_numpy(logs).to(factors.device)
            rows = torch.from_numpy(among).to(factors.device)
            parameters |= {key: parameters[key][rows] for key in ("classes", "bias")}
        logits = head.scores(factors, parameters)
        wanted = torch.zeros_like(logits)
        wanted[labels.owners, labels.rows] = torch.from_numpy(labels.weights).to(logits.device)
        if self._task == "multiclass":
            return -(wanted * weights * (logits - log_chances).log_softmax(1)).sum()
        if self._task == "regression":
            return ((logits.sigmoid() - wanted).square() * weights).sum()
        # A class that was sampled stands for all the times that it was not.
        weights = weights * torch.where(wanted > 0, 1, (-log_chances).exp())
        return binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum")


def _logits(shares: np.ndarray[Any, Any]) -> list[float]:
    clipped = np.clip(shares, 1e-6, 1 - 1e-6)
    return [float(logit) for logit in np.log(clipped / (1 - clipped))]
