"""Evaluates a catalogue: predicts each field of a held-out record from its other fields."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray, Ints
from feat2vec.model.evaluation import baselines
from feat2vec.model.evaluation.metrics import chunks, rank_figures, ranks
from feat2vec.model.inference.pooling import unit
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, matrix, unit_rows
from feat2vec.model.network.towers import Tower, total
from feat2vec.model.report.tasks import MODEL, POPULARITY, TF_IDF, Task, task

MAX_CANDIDATES = 25_000
NEIGHBOURS = 30


class TestSet(NamedTuple):
    records: Ints
    candidates: Bags
    truth: Bags
    """For each record, the indices of its correct candidates."""


class FieldEvaluator:
    def __init__(self, name: str, tower: Tower, seen: Encoded, unseen: Encoded) -> None:
        self._name, self._tower, self._seen = name, tower, seen
        self._bags = {field: unseen.bags[field] for field in seen.table.embedded}
        self._test_sets = {field: self._test_set(field) for field in self._bags}

    def _test_set(self, field: str) -> TestSet:
        bags = self._bags[field]
        others = sum(each.lengths for name, each in self._bags.items() if name != field)
        records = np.flatnonzero((bags.lengths > 0) & (others > 0))
        bags = bags.take(records)
        if not self._seen.table.fields[field].is_categorical:
            _, first, truth = np.unique(bags.signatures, True, True)
            return TestSet(records, bags.take(first), Bags.singles(truth))
        size = self._tower.encoding.encoders[field].size
        sampled = np.random.default_rng(0).permutation(size)[:MAX_CANDIDATES]
        entities = np.union1d(sampled, bags.rows)
        rows = entities.searchsorted(bags.rows).astype(np.int32)
        return TestSet(records, Bags.singles(entities), Bags(rows, bags.weights, bags.offsets))

    @torch.no_grad()
    def _model_ranks(self) -> dict[str, AnyArray]:
        parts = self._tower.parts(self._bags)
        everything, found = total(parts.values()), {}
        for field, test_set in self._test_sets.items():
            queries = unit(everything - parts[field])[test_set.records]
            keys = unit(self._tower.extractors[field].vectors(test_set.candidates))
            found[field] = self._ranks(test_set, lambda rows, q=queries, k=keys: q[rows] @ k.T)
        return found

    @staticmethod
    def _ranks(test_set: TestSet, score: Callable[..., torch.Tensor]) -> AnyArray:
        each = chunks(len(test_set.records), len(test_set.candidates))
        return np.concatenate(
            [[], *(ranks(score(rows).cpu(), test_set.truth.take(rows)) for rows in each)]
        )

    def scores(self) -> list[float]:
        """Mean reciprocal ranks."""
        found = self._model_ranks()
        ranked = (found[field] for field in self._tower.informative_fields)
        return [float(np.mean(1 / each)) for each in ranked if len(each)]

    def report(self) -> list[Task]:
        tasks, neighbours = [], self._tf_idf_neighbours()
        for field, found in self._model_ranks().items():
            test_set, size = self._test_sets[field], self._tower.encoding.encoders[field].size
            count = len(test_set.candidates)
            name, about = f"{self._name}.{field}", f"from the other fields, among {count:,} values"
            if count < 2 or not len(found):
                # A constant or empty field gets a zero score, so that promotion notices the loss.
                tasks += [task(name, about, {}, found[:0])] * (size < 2)
                continue
            values = matrix(self._seen.bags[field], size)
            keys = unit_rows(matrix(test_set.candidates, size)).T
            popularity = torch.from_numpy(np.asarray(values.sum(axis=0) @ keys, np.float32))
            voted = neighbours[field][test_set.records] @ values @ keys
            prior = 1e-3 * popularity / popularity.abs().max().clamp_min(1e-9)
            methods = {
                MODEL: found,
                POPULARITY: self._ranks(
                    test_set, lambda rows, p=popularity: p.repeat(len(rows), 1)
                ),
                TF_IDF: self._ranks(
                    test_set, lambda rows, v=voted, p=prior: torch.from_numpy(v[rows].toarray()) + p
                ),
            }
            figures = {method: rank_figures(each, count) for method, each in methods.items()}
            tasks.append(task(name, about, figures, skill=1 - 2 * figures[MODEL]["mpr"]))
        return tasks

    def _tf_idf_neighbours(self) -> dict[str, Matrix]:
        """For each field, the seen records most like each held-out one in the other fields."""
        encoding, seen = self._tower.encoding, self._seen.bags
        keys = {n: m.T.tocsr() for n, m in baselines.by_field(encoding, seen, seen).items()}
        queries = baselines.by_field(encoding, self._bags, seen)
        found, count = defaultdict(list), min(NEIGHBOURS, len(self._seen))
        for rows in chunks(len(next(iter(self._bags.values()))), len(self._seen) * len(keys) // 4):
            likeness = {n: torch.from_numpy((queries[n][rows] @ keys[n]).toarray()) for n in keys}
            everything = total(likeness.values())
            for field, own in likeness.items():
                weights, best = torch.topk(own.neg_().add_(everything), count, sorted=False)
                offsets = np.arange(len(rows) + 1) * count
                nearest = Bags(
                    best.numpy().ravel().astype(np.int32), weights.numpy().ravel() ** 3, offsets
                )
                found[field].append(matrix(nearest, len(self._seen)))
        return {field: sparse.vstack(parts, format="csr") for field, parts in found.items()}
