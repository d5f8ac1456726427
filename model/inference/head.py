"""Supervised Feat2Vec: from fields' vectors to a label.

The network reads the first numbers of each vector. Any others are the sums of a linear model's
coefficients, which lie in the last columns of the embedding rows so that one pass gives both.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats
from feat2vec.model.inference.pooling import Array
from feat2vec.model.schema import Table

TOP_CLASSES = 10
FORMAT_1_MARGIN = 0.02
"""Format 1 widened a regression's `low` and `high` by this fraction of the labels' range."""


def inputs_of(table: Table) -> list[str]:
    return [*table.embedded, *table.refs]


def factors(table: Table, vectors: Mapping[str, Array], parameters: Mapping[str, Array]) -> Array:
    """The terms of the Feat2Vec score before the sum over the last axis: an elementwise product for
    each pair of fields, plus a linear term for each field. Runs on NumPy and torch."""
    names, linear = inputs_of(table), parameters["linear"]
    scaled = {
        name: vectors[name][:, : linear.shape[1]] * parameters["gains"][at]
        for at, name in enumerate(names)
    }
    total: Any = 0
    earlier: Any = 0  # the sum of the fields so far, which gives all pairs in linear time
    for at, own in enumerate(scaled.values()):
        total += own * (earlier + linear[at])
        if table.pairs is None:
            earlier = earlier + own
    for one, other in table.pairs or ():
        total += scaled[one] * scaled[other]
    result: Array = total
    return result


def scores(factors: Array, parameters: Mapping[str, Array]) -> Array:
    """A logit for each class, or for each of a regression's knots."""
    if "classes" in parameters:
        logits = factors @ parameters["classes"].T
    else:
        logits = factors.sum(-1)[:, None]
    if "shapes" in parameters:
        logits = logits @ parameters["shapes"]
    result: Array = logits + parameters["bias"]
    return result


def softmax(logits: AnyArray) -> AnyArray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def sigmoid(logits: AnyArray) -> AnyArray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


@dataclass(frozen=True)
class Head:
    """An *output* is a logit, or for a regression a share of the way from `low` to `high`."""

    table: Table
    state: dict[str, Any]
    """`classes`; or `low` and `high`, and for a regression the `knots` between them, as shares."""
    parameters: dict[str, Floats]

    def predict(self, vectors: Mapping[str, Floats]) -> Sequence[Any]:
        values = self.link(self.outputs(vectors))
        if "classes" not in self.state:
            return list(values[:, 0].tolist())
        names, best = self.state["classes"], np.argsort(-values, 1, "stable")[:, :TOP_CLASSES]
        return [
            [{"class": names[at], "probability": chance} for at, chance in zip(top, chances)]
            for top, chances in zip(best.tolist(), np.take_along_axis(values, best, 1).tolist())
        ]

    def outputs(self, vectors: Mapping[str, Floats]) -> AnyArray:
        """The calibrated blend of the network and the linear model."""
        outputs, width = self.network_outputs(vectors), self.parameters["linear"].shape[1]
        if "scales" not in self.parameters:  # format 1
            return outputs
        of_network, of_linear = self.parameters["scales"]
        outputs = of_network * outputs + self.parameters["offset"]
        if of_linear:
            outputs += of_linear * sum(vectors[name][:, width:] for name in self.table.embedded)
        return np.asarray(outputs)

    def network_outputs(self, vectors: Mapping[str, Floats]) -> AnyArray:
        return self._outputs(scores(factors(self.table, vectors, self.parameters), self.parameters))

    @cached_property
    def guess(self) -> AnyArray:
        """The outputs that ignore the record: the classes' frequencies, or the labels' mean."""
        return self._outputs(np.array([self.state["prior"]]))

    def link(self, outputs: AnyArray) -> AnyArray:
        """Probabilities, or a regression's values."""
        if self.task == "regression":
            low, high = self.state["low"], self.state["high"]
            return np.asarray(np.clip(low + (high - low) * outputs, *self._range))
        return softmax(outputs) if self.task == "multiclass" else sigmoid(outputs)

    @property
    def task(self) -> str:
        assert self.table.label
        return self.table.label.task

    def _outputs(self, logits: AnyArray) -> AnyArray:
        logits = logits.astype(np.float64)
        if "knots" in self.state:
            return np.asarray(softmax(logits) @ np.array(self.state["knots"])[:, None])
        return sigmoid(logits) if self.task == "regression" else logits  # the first is format 1

    @cached_property
    def _range(self) -> tuple[float, float]:
        """The lowest and the highest training label."""
        low, high = self.state["low"], self.state["high"]
        if "knots" in self.state:
            return low, high
        margin = (high - low) * FORMAT_1_MARGIN / (1 + 2 * FORMAT_1_MARGIN)
        digits = 10 - math.floor(math.log10(high - low))  # so that 5 is not 5.000000000000001
        return round(low + margin, digits), round(high - margin, digits)
