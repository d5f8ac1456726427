"""Supervised Feat2Vec: from fields' vectors to a label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats
from feat2vec.model.inference.pooling import Array
from feat2vec.model.schema import Table

TOP_CLASSES = 10


def inputs_of(table: Table) -> list[str]:
    return [*table.embedded, *table.refs]


def pairs_of(table: Table) -> list[tuple[str, str]]:
    return list(combinations(inputs_of(table), 2)) if table.pairs is None else table.pairs


def factors(table: Table, vectors: Mapping[str, Array], parameters: Mapping[str, Array]) -> Array:
    """The terms of the Feat2Vec score before the sum over the last axis: an elementwise product for
    each pair of fields, plus a linear term for each field. Runs on NumPy and torch."""
    names = inputs_of(table)
    scaled = {name: vectors[name] * parameters["gains"][at] for at, name in enumerate(names)}
    terms = [scaled[name] * parameters["linear"][at] for at, name in enumerate(names)]
    terms += [scaled[one] * scaled[other] for one, other in pairs_of(table)]
    total: Array = sum(terms[1:], terms[0])
    return total


def scores(factors: Array, parameters: Mapping[str, Array]) -> Array:
    if "classes" in parameters:
        logits: Array = factors @ parameters["classes"].T + parameters["bias"]
    else:
        logits = factors.sum(-1)[:, None] + parameters["bias"]
    return logits


@dataclass(frozen=True)
class Head:
    table: Table
    state: dict[str, Any]
    """`classes`, or the `low` and `high` between which a regression's answers lie."""
    parameters: dict[str, Floats]

    def predict(self, vectors: Mapping[str, Floats]) -> Sequence[Any]:
        values = self.link(scores(factors(self.table, vectors, self.parameters), self.parameters))
        if "classes" not in self.state:
            return [float(value) for value in values[:, 0]]
        best = np.argsort(-values, axis=1, kind="stable")[:, :TOP_CLASSES]
        return [
            [{"class": self.state["classes"][at], "probability": float(row[at])} for at in top]
            for row, top in zip(values, best)
        ]

    def link(self, logits: Floats) -> AnyArray:
        assert self.table.label
        wide = logits.astype(np.float64)
        if self.table.label.task == "multiclass":
            return np.asarray(np.exp(wide - np.logaddexp.reduce(wide, axis=1, keepdims=True)))
        low, high = self.state.get("low", 0.0), self.state.get("high", 1.0)
        return np.asarray(low + (high - low) * np.exp(-np.logaddexp(0, -wide)))
