"""A table's labels as training targets, and the network's output for them."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags, offsets_of
from feat2vec.model.arrays.columns import Column, chunked
from feat2vec.model.arrays.types import AnyArray, Ints
from feat2vec.model.errors import BadInput
from feat2vec.model.fields.category import Category
from feat2vec.model.inference import head
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.network import Network
from feat2vec.model.schema import Table

RANGE_MARGIN = 0.02
"""A regression's output range is the labels' range, widened by this fraction at each end."""


def describe_label(name: str, table: Table, column: Column) -> dict[str, Any]:
    """The prediction head's state: its classes or output range, and its initial biases."""
    assert table.label
    values = column.take(np.flatnonzero(column.present))
    if not len(values):
        raise BadInput(
            f"no record of {name} has the label {table.label.field!r}", table.label.field
        )
    if table.label.task in ("regression", "binary"):
        low, high, numbers = 0.0, 1.0, np.fromiter(values, np.float64)
        if table.label.task == "regression":
            margin = RANGE_MARGIN * np.ptp(numbers) or 1e-6 * max(abs(numbers[0]), 1)
            low, high = float(numbers.min() - margin), float(numbers.max() + margin)
        mean = (numbers.mean() - low) / (high - low)
        return {"low": low, "high": high, "prior": _logits(np.array([mean]))}
    counts = Counter(chain.from_iterable(map(Category().keys, values)))
    shares = np.array([counts[name] for name in sorted(counts)]) / len(values)
    prior = np.log(shares).tolist() if table.label.task == "multiclass" else _logits(shares)
    return {"classes": sorted(counts), "prior": prior}


def encode_labels(state: dict[str, Any], column: Column) -> Bags:
    """Targets as bags: a label's classes, or row 0 weighted by the label scaled to [0, 1]."""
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
            data[target].take(np.maximum(named, 0)), id_dropout=0.2 * network.training
        )
        vectors[ref] = records * torch.from_numpy(named >= 0).to(records.device)[:, None]
    return head.factors(own.table, vectors, dict(tower.head))


def _logits(shares: AnyArray) -> list[float]:
    clipped = np.clip(shares, 1e-6, 1 - 1e-6)
    return [float(logit) for logit in np.log(clipped / (1 - clipped))]
