"""Evaluates label predictions on held-out records."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import AnyArray, Floats, Ints
from feat2vec.model.evaluation.calibration import blend, blend_weights
from feat2vec.model.evaluation.holdout import MAX_SEEN
from feat2vec.model.evaluation.linear import Linear, basis, fit_linear
from feat2vec.model.evaluation.losses import losses
from feat2vec.model.evaluation.metrics import SCORES_PER_CHUNK, K, chunks, top_figures
from feat2vec.model.inference.head import Head
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, matrix, unit_rows
from feat2vec.model.network.labels import encode_labels, label_vectors
from feat2vec.model.network.network import Network
from feat2vec.model.network.towers import to_array
from feat2vec.model.report.tasks import LINEAR, MODEL, POPULARITY, TF_IDF, Figures, Task, task

MAX_LINEAR_CLASSES = 128
"""With more classes, logistic regression would take longer than the network."""
MAX_LINEAR_PRODUCTS = 1 << 26
"""The linear model learns from only as many rows as take so many multiplications a pass."""
MIN_CALIBRATION_ROWS = 1000

Method = Callable[[Ints], AnyArray]
"""From rows to a head's outputs."""


class Examples:
    """The rows of a table that have a label, and what the model makes of them."""

    def __init__(self, name: str, network: Network, data: dict[str, Encoded]) -> None:
        self._name, self._network, self._data = name, network, data
        self._tower, self._own = network.towers[name], data[name]
        assert self._own.table.label and self._tower.label
        column = self._own.rows.columns[self._own.table.label.field]
        self.labels = encode_labels(self._tower.label, column)
        self.classes = len(self._tower.label.get("classes", [None]))
        rows = np.flatnonzero(self.labels.lengths)
        self.rows = rows[np.argsort(self._own.rows.keys.hashes[rows])]
        """In the order of `hold_out`, which is random."""

    def targets(self, rows: Ints) -> Floats:
        return np.asarray(matrix(self.labels.take(rows), self.classes).toarray())

    def outputs(self, rows: Ints) -> AnyArray:
        return self._through(Head.outputs, rows)

    def network_outputs(self, rows: Ints) -> AnyArray:
        return self._through(Head.network_outputs, rows)

    def inputs(self, rows: Ints) -> Matrix:
        """The linear model's: a column for each embedding row, and each record that a ref names."""
        own, encoders = self._own, self._tower.encoding.encoders
        parts = [matrix(own.bags[n].take(rows), encoders[n].size) for n in own.table.embedded]
        for ref, target in own.table.refs.items():
            named = own.refs[ref][rows]
            parts.append(matrix(Bags.singles(named).keep(named >= 0), len(self._data[target])))
        return sparse.hstack(parts, format="csr")

    def fit_linear(self, penalty: float | None = None) -> Linear:
        table, encoders = self._own.table, self._tower.encoding.encoders
        bases = [
            basis(encoders[name], encoders[name].size, field.is_categorical)
            for name, field in table.embedded.items()
        ]
        bases += [basis(None, len(self._data[target]), True) for target in table.refs.values()]
        entries = sum(len(self._own.bags[name].rows) for name in table.embedded) / len(self._own)
        affordable = int(MAX_LINEAR_PRODUCTS / self.classes / (entries + len(table.refs) + 1))
        rows, head = self.rows[: min(affordable, MAX_SEEN)], self._tower.export_head()
        inputs, targets = self.inputs(rows), self.targets(rows)
        return fit_linear(head.task, inputs, bases, targets, head.guess, penalty)

    @torch.no_grad()
    def _through(self, step: Callable[[Head, dict[str, Floats]], AnyArray], rows: Ints) -> AnyArray:
        own, head, found = self._own, self._tower.export_head(), []
        for part in slices(len(rows), 512):
            bags = {field: own.bags[field].take(rows[part]) for field in own.table.embedded}
            vectors = label_vectors(self._network, self._name, own, self._data, bags, rows[part])
            found.append(step(head, {name: to_array(each) for name, each in vectors.items()}))
        return np.concatenate(found)


class LabelEvaluator:
    def __init__(
        self, name: str, network: Network, seen: dict[str, Encoded], whole: dict[str, Encoded]
    ) -> None:
        self.name, self.tower = name, network.towers[name]
        self.seen = Examples(name, network, whole | {name: seen[name]})
        self.held = Examples(name, network, whole)
        head = self.tower.export_head()
        self._task, self._guess = head.task, head.guess
        most = max(SCORES_PER_CHUNK // self.held.classes, MIN_CALIBRATION_ROWS)
        self.sample = self.held.rows[:most]
        """The held-out rows that choose the epoch and the calibration."""

    @cached_property
    def linear(self) -> Linear:
        return self.seen.fit_linear()

    def linear_outputs(self, rows: Ints) -> AnyArray:
        return self.linear.outputs(self.held.inputs(rows))

    def weights(self, *parts: AnyArray) -> list[float]:
        """Those that calibrate and blend these outputs for the `sample`."""
        return blend_weights(self._task, parts, self._guess, self.held.targets(self.sample))

    def skill(self, outputs: AnyArray, rows: Ints) -> AnyArray:
        """Each row's gain over guessing, as a share of guessing's mean loss."""
        return _gain(*(self._losses(each, rows) for each in (outputs, self._guesses(rows))))

    def network_skill(self, rows: Ints) -> float:
        """The network's own, once calibrated, as overconfidence alone is no reason to stop."""
        parts = [self.held.network_outputs(rows)]
        weights = blend_weights(self._task, parts, self._guess, self.held.targets(rows))
        return float(self.skill(blend(parts, weights, self._guess), rows).mean())

    def scores(self) -> list[float]:
        return [self.network_skill(self.sample)] if len(self.sample) else []

    def report(self) -> list[Task]:
        if not len(self.sample):
            return []
        methods: dict[str, Method] = {MODEL: self.held.outputs, POPULARITY: self._guesses}
        if len(self.seen.rows) and self.held.classes <= MAX_LINEAR_CLASSES:
            methods[LINEAR] = self.linear_outputs
        elif len(self.seen.rows):
            methods[TF_IDF] = self._nearest_centroid()
        figures = {name: self._figures(method) for name, method in methods.items()}
        ours, guessing = (next(iter(figures[name].values())) for name in (MODEL, POPULARITY))
        return [task(self.task_name, self._task, figures, _gain(ours, guessing))]

    @property
    def task_name(self) -> str:
        label = self.tower.encoding.table.label
        assert label
        return f"{self.name}: label {label.field}"

    def _guesses(self, rows: Ints) -> AnyArray:
        return self._guess.repeat(len(rows), axis=0)

    def _nearest_centroid(self) -> Method:
        """The cosines with each class's mean, centred and calibrated."""
        rows = self.seen.rows[:MAX_SEEN]
        members = matrix(self.seen.labels.take(rows), self.seen.classes)
        centroids = unit_rows(members.T @ unit_rows(self.seen.inputs(rows))).T.tocsr()

        def cosines(rows: Ints) -> AnyArray:
            found = (unit_rows(self.held.inputs(rows)) @ centroids).toarray()
            return np.asarray(found - found.mean(axis=1, keepdims=True))

        sampled = cosines(self.sample)
        spread = sampled.std() or 1
        (weight,) = self.weights(self._guess + sampled / spread)
        return lambda rows: self._guess + weight / spread * cosines(rows)

    def _losses(self, outputs: AnyArray, rows: Ints) -> AnyArray:
        return losses(self._task, outputs, self.held.targets(rows))[0]

    def _figures(self, method: Method) -> Figures:
        parts = (self.held.rows[part] for part in chunks(len(self.held.rows), self.held.classes))
        found = [self._figures_of(method(rows), rows) for rows in parts]
        return {metric: np.concatenate([part[metric] for part in found]) for metric in found[0]}

    def _figures_of(self, outputs: AnyArray, rows: Ints) -> Figures:
        head, truth = self.tower.export_head(), self.held.labels.take(rows)
        if "classes" in head.state:
            top = torch.from_numpy(outputs).topk(min(K, outputs.shape[1])).indices.numpy()
            found = top_figures(top, truth, outputs.shape[1])
            return {
                "log_loss": self._losses(outputs, rows),
                "top1": top_figures(top[:, :1], truth, outputs.shape[1])["ndcg10"],
                "ndcg10": found["ndcg10"],
                "recall10": found["recall10"],
            }
        low, high = head.state["low"], head.state["high"]
        errors = head.link(outputs)[:, 0] - (low + (high - low) * truth.weights.astype(np.float64))
        if self._task == "regression":
            return {"mse": errors**2, "mae": np.abs(errors)}
        loss = self._losses(outputs, rows)
        return {"log_loss": loss, "mse": errors**2, "accuracy": np.abs(errors) < 0.5}


def _gain(losses: AnyArray, guessing: AnyArray) -> AnyArray:
    return np.asarray((guessing - losses) / max(guessing.mean(), 1e-30))
