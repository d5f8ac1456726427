"""A table's labels as training targets, and the vectors that predict them."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags, offsets_of
from feat2vec.model.arrays.columns import Column, chunked
from feat2vec.model.arrays.types import AnyArray, Floats, Ints
from feat2vec.model.errors import BadInput
from feat2vec.model.fields.category import Category
from feat2vec.model.fields.encoders import quantile_points
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.network import Network
from feat2vec.model.schema import Table

MAX_KNOTS = 16
"""A regression predicts a distribution over at most so many quantiles of its labels."""


def describe_label(name: str, table: Table, column: Column) -> dict[str, Any]:
    """The prediction head's state: its classes or range, and its initial biases."""
    assert table.label
    values = column.take(np.flatnonzero(column.present))
    if not len(values):
        raise BadInput(
            f"no record of {name} has the label {table.label.field!r}", table.label.field
        )
    if table.label.task == "binary":
        share = np.fromiter(values, np.float64).mean(keepdims=True)
        return {"low": 0.0, "high": 1.0, "prior": _logits(share)}
    if table.label.task == "regression":
        numbers = np.fromiter(values, np.float64)
        state: dict[str, Any] = {"low": float(numbers.min()), "high": float(numbers.max())}
        shares = _shares(state, numbers)
        knots = quantile_points(shares.tolist(), MAX_KNOTS)
        bags = between_knots(shares, knots)
        prior = np.log(np.bincount(bags.rows, bags.weights) / len(shares))
        return state | {"knots": knots, "prior": prior.tolist()}
    counts = Counter(chain.from_iterable(map(Category().keys, values)))
    shares = np.array([counts[name] for name in sorted(counts)]) / len(values)
    logits = np.log(shares).tolist() if table.label.task == "multiclass" else _logits(shares)
    return {"classes": sorted(counts), "prior": logits}


def encode_labels(state: dict[str, Any], column: Column) -> Bags:
    """Targets as bags: a label's classes, or row 0 weighted by the label scaled to [0, 1]."""
    if "classes" in state:
        return Bags.joined(
            map(Category().encoder({"tokens": state["classes"]}).bags, chunked(column))
        )
    shares = _shares(state, np.fromiter(column.take(np.flatnonzero(column.present)), np.float64))
    return Bags(np.zeros(len(shares), np.int32), shares, offsets_of(column.present))


def between_knots(shares: Floats, knots: list[float]) -> Bags:
    """For each share, the distribution over its two nearest knots whose mean it is."""
    position = np.interp(shares, knots, np.arange(len(knots)))
    rows, fraction = np.column_stack([np.floor(position), np.ceil(position)]), position % 1
    weights = np.column_stack([1 - fraction, fraction]).astype(np.float32)
    pairs = Bags(rows.astype(np.int32).ravel(), weights.ravel(), 2 * np.arange(len(shares) + 1))
    return pairs.keep(pairs.weights > 0)


def label_vectors(
    network: Network,
    name: str,
    own: Encoded,
    data: dict[str, Encoded],
    bags: dict[str, Bags],
    rows: Ints,
) -> dict[str, torch.Tensor]:
    """The vector of each of the head's inputs."""
    vectors = network.towers[name].fields(bags)
    for ref, target in own.table.refs.items():
        named = own.refs[ref][rows]
        records = network.towers[target].records(
            data[target].take(np.maximum(named, 0)), id_dropout=0.2 * network.training
        )
        vectors[ref] = records * torch.from_numpy(named >= 0).to(records.device)[:, None]
    return vectors


def _shares(state: dict[str, Any], numbers: AnyArray) -> Floats:
    return np.asarray((numbers - state["low"]) / (state["high"] - state["low"] or 1), np.float32)


def _logits(shares: AnyArray) -> list[float]:
    clipped = np.clip(shares, 1e-6, 1 - 1e-6)
    return [float(logit) for logit in np.log(clipped / (1 - clipped))]
