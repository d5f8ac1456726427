"""Evaluates label predictions on held-out records."""

from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import lsqr

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.evaluation import baselines
from feat2vec.model.evaluation.metrics import K, top_figures
from feat2vec.model.inference import head
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, matrix, unit_rows
from feat2vec.model.network.labels import encode_labels, label_factors
from feat2vec.model.network.network import Network
from feat2vec.model.report.tasks import MODEL, POPULARITY, TF_IDF, Figures, Task, task

Predictions = AnyArray


class LabelEvaluator:
    def __init__(
        self, name: str, network: Network, seen: dict[str, Encoded], whole: dict[str, Encoded]
    ) -> None:
        self._name, self._network, self._seen, self._whole = name, network, seen, whole
        self._tower, label = network.towers[name], seen[name].table.label
        assert label and self._tower.label
        self._label, self._state = label, self._tower.label
        column = whole[name].rows.columns[label.field]
        truth = encode_labels(self._state, column)
        self._rows = np.flatnonzero(truth.lengths)
        self._truth = truth.take(self._rows)
        self._train_labels = encode_labels(self._state, seen[name].rows.columns[label.field])

    @torch.no_grad()
    def _model(self) -> Predictions:
        own, logits = self._whole[self._name], []
        for rows in np.array_split(self._rows, len(self._rows) // 512 + 1):
            bags = {field: own.bags[field].take(rows) for field in own.table.embedded}
            factors = label_factors(self._network, self._name, own, self._whole, bags, rows)
            logits.append(head.scores(factors, dict(self._tower.head)).cpu().numpy())
        return self._tower.export_head().link(np.concatenate(logits))

    def _popularity(self) -> Predictions:
        means = np.bincount(self._train_labels.rows, self._train_labels.weights) / np.count_nonzero(
            self._train_labels.lengths
        )
        return self._to_label_scale(np.tile(means, (len(self._rows), 1)))

    def _tf_idf(self) -> Predictions:
        """Ridge regression, or for classes the nearest centroid."""
        labelled = np.flatnonzero(self._train_labels.lengths)
        known, asked = self._features(self._seen)[labelled], self._features(self._whole)[self._rows]
        if "classes" in self._state:
            classes = matrix(self._train_labels.take(labelled), len(self._state["classes"]))
            return np.asarray((asked @ unit_rows(classes.T @ known).T).toarray())
        mean = self._train_labels.weights.mean()
        coefficients = lsqr(known, self._train_labels.weights - mean, damp=0.7, iter_lim=40)[0]
        return self._to_label_scale(np.clip(asked @ coefficients + mean, 0.001, 0.999)[:, None])

    def _features(self, data: dict[str, Encoded]) -> Matrix:
        own = data[self._name]
        fields = list(
            baselines.by_field(self._tower.encoding, own.bags, self._seen[self._name].bags).values()
        )
        for ref, target in own.table.refs.items():
            ids = Bags.singles(own.refs[ref]).keep(own.refs[ref] >= 0)
            fields.append(matrix(ids, len(self._whole[target])))
        return baselines.joined(fields)

    def _to_label_scale(self, shares: Any) -> Predictions:
        low, high = self._state.get("low", 0), self._state.get("high", 1)
        return np.asarray(low + (high - low) * np.asarray(shares, np.float64))

    def _figures(self, predicted: Predictions) -> Figures:
        if "classes" in self._state:
            top = torch.from_numpy(predicted).topk(min(K, predicted.shape[1])).indices.numpy()
            found = top_figures(top, self._truth, predicted.shape[1])
            first = top_figures(top[:, :1], self._truth, predicted.shape[1])
            return {
                "top1": first["ndcg10"],
                "ndcg10": found["ndcg10"],
                "recall10": found["recall10"],
            }
        errors = predicted[:, 0] - self._to_label_scale(self._truth.weights)
        if self._label.task == "regression":
            return {"mse": errors**2, "mae": np.abs(errors)}
        log_loss = -np.log(np.maximum(1 - np.abs(errors), 1e-9))
        return {"mse": errors**2, "log_loss": log_loss, "accuracy": np.abs(errors) < 0.5}

    def _gain_over_guessing(self, figures: Figures) -> Predictions:
        if "classes" in self._state:
            return figures["ndcg10"] - self._figures(self._popularity())["ndcg10"]
        baseline = self._figures(self._popularity())["mse"].mean()
        return np.asarray(1 - figures["mse"] / max(baseline, 1e-30))

    def scores(self) -> list[float]:
        return (
            [float(self._gain_over_guessing(self._figures(self._model())).mean())]
            if len(self._rows)
            else []
        )

    def report(self) -> list[Task]:
        if not len(self._rows):
            return []
        methods = {MODEL: self._model(), POPULARITY: self._popularity(), TF_IDF: self._tf_idf()}
        figures = {method: self._figures(predicted) for method, predicted in methods.items()}
        name = f"{self._name}: label {self._label.field}"
        return [task(name, self._label.task, figures, self._gain_over_guessing(figures[MODEL]))]
