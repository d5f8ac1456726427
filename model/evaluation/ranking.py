"""The test for interactions: does an actor's top ten hold what it went on to choose?"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.evaluation import baselines
from feat2vec.model.evaluation.holdout import MAX_ACTORS
from feat2vec.model.evaluation.metrics import K, chunks, top_figures
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.towers import Network
from feat2vec.model.report.tasks import MODEL, POPULARITY, TF_IDF, Figures, Task, task

Scorer = Callable[[Ints], torch.Tensor]
"""Scores every item of a test set for the actors at the given positions."""


class TestSet(NamedTuple):
    actors: Ints
    items: Ints
    truth: Bags
    seen: Bags
    """Like `truth`: for each actor, positions among the items."""


class RankingEvaluator:
    """`seen` holds the interactions and records of training. `whole` holds the held-out
    interactions, and the records of training followed by the held-out ones."""

    def __init__(
        self, name: str, network: Network, seen: dict[str, Encoded], whole: dict[str, Encoded]
    ) -> None:
        table = seen[name].table
        self._name, self._network, self._seen, self._whole = name, network, seen, whole
        self._actors, self._items = (table.refs[ref] for ref in table.roles)
        shape = len(whole[self._actors]), len(whole[self._items])
        self._history = baselines.matrix(seen[name].choices(*shape), shape[1])
        later = baselines.matrix(whole[name].choices(*shape), shape[1])
        self._later = later - later.multiply(self._history > 0)
        (warm_actors, cold_actors), (warm_items, cold_items) = map(
            self._warm_and_cold, (self._actors, self._items)
        )
        test_sets = {
            "warm": self._test_set(warm_actors, warm_items),
            f"cold {self._items}": self._test_set(warm_actors, cold_items),
            f"cold {self._actors} asking": self._test_set(cold_actors, warm_items),
        }
        self._test_sets = {
            kind: q for kind, q in test_sets.items() if len(q.actors) and len(q.items) > K
        }

    def _warm_and_cold(self, name: str) -> tuple[Mask, Mask]:
        data = self._whole[name]
        has_id = data.bags[str(data.table.id)].lengths > 0
        return has_id, ~has_id & np.any([bags.lengths > 0 for bags in data.bags.values()], axis=0)

    def _test_set(self, actors: Mask, items: Mask) -> TestSet:
        columns = np.flatnonzero(items)
        truth = self._later[:, columns]
        rows = np.flatnonzero(actors & (np.diff(truth.indptr) > 0))
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_ACTORS])
        return TestSet(rows, columns, _bags(truth[rows]), _bags(self._history[rows][:, columns]))

    def _model(self, test_set: TestSet) -> Scorer:
        actors, items = (
            self._network.towers[name].all_records(self._whole[name].bags, rows)
            for name, rows in ((self._actors, test_set.actors), (self._items, test_set.items))
        )
        return lambda rows: (actors[rows] @ items.T).cpu()

    def _popularity(self, test_set: TestSet) -> Scorer:
        counts = np.bincount(self._history.indices, minlength=self._history.shape[1])
        shuffle = np.random.default_rng(0).random(len(test_set.items))  # cold items all tie
        scores = torch.from_numpy(counts[test_set.items] + shuffle).float()
        return lambda rows: scores.repeat(len(rows), 1)

    def _tf_idf(self, test_set: TestSet) -> Scorer:
        """Items like those that the actor chose or, for a cold one, that alike actors chose."""
        history = self._history[test_set.actors]
        if history.nnz or not self._seen[self._actors].table.embedded:
            profiles, keys = history @ self._item_features, self._item_features[test_set.items]
        else:
            features = self._features(self._actors)
            profiles, keys = features[test_set.actors], (self._history.T @ features)[test_set.items]
        keys = keys.T.tocsr()
        return lambda rows: torch.from_numpy((profiles[rows] @ keys).toarray())

    @cached_property
    def _item_features(self) -> baselines.Matrix:
        """An item without attributes is described by who chose it."""
        if self._seen[self._items].table.embedded:
            return self._features(self._items)
        choosers = _bags(self._history.T.tocsr())
        return baselines.tf_idf(choosers, choosers, self._history.shape[0])

    def _features(self, name: str) -> baselines.Matrix:
        encoding = self._network.towers[name].encoding
        fields = baselines.by_field(encoding, self._whole[name].bags, self._seen[name].bags)
        return baselines.joined(fields.values())

    @staticmethod
    def _figures(test_set: TestSet, scorer: Scorer) -> Figures:
        tops = []
        for rows in chunks(len(test_set.actors), len(test_set.items)):
            scores, seen = scorer(rows), test_set.seen.take(rows)
            scores[seen.bag_indices, seen.rows] = -torch.inf
            tops.append(scores.topk(K).indices.numpy())
        return top_figures(np.concatenate(tops), test_set.truth, len(test_set.items))

    def scores(self) -> list[float]:
        test_sets = self._test_sets.values()
        return [float(self._figures(q, self._model(q))["ndcg10"].mean()) for q in test_sets]

    def report(self) -> list[Task]:
        methods = {MODEL: self._model, POPULARITY: self._popularity, TF_IDF: self._tf_idf}
        tasks = []
        for kind, test_set in self._test_sets.items():
            figures = {
                name: self._figures(test_set, make(test_set)) for name, make in methods.items()
            }
            about = f"{self._actors} pick from {len(test_set.items):,} {self._items}"
            tasks.append(task(f"{self._name}: {kind}", about, figures, figures[MODEL]["ndcg10"]))
        return tasks


def _bags(rows: baselines.Matrix) -> Bags:
    return Bags(rows.indices.astype(np.int32), rows.data, rows.indptr.astype(np.int64))
