"""Scores neighbours by what held-out users choose together, with popularity taken out."""

import numpy as np
import torch
from scipy import sparse

from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.evaluation import baselines
from feat2vec.model.evaluation.metrics import K
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix
from feat2vec.model.network.towers import Tower
from feat2vec.model.report.tasks import MODEL, POPULARITY, TF_IDF, Task, task

JUDGES_ONE_IN = 3
MIN_JUDGES = 3
"""An item is scored, and can be a neighbour, if so many held-out users chose it."""
MAX_QUERIES, MAX_CANDIDATES = 1000, 10_000
TRUE_NEIGHBOURS = 50


def split_users(choices: Matrix) -> tuple[Matrix, Matrix]:
    """The rows of users by items that the model may learn from, and those that judge it."""
    is_judge = np.arange(choices.shape[0]) % JUDGES_ONE_IN == 0
    return choices[~is_judge], choices[is_judge]


def neighbour_tasks(
    name: str, tower: Tower, seen: Encoded, whole: Encoded, judges: Matrix
) -> list[Task]:
    """`whole` holds the records of `seen`, and then the held-out ones, which are new items."""
    counts = np.bincount(judges.indices, minlength=len(whole))
    judged = np.flatnonzero(counts >= MIN_JUDGES)
    old = judged[judged < len(seen)]
    candidates = np.sort(old[np.argsort(-counts[old], kind="stable")[:MAX_CANDIDATES]])
    if len(candidates) < 2 * K:
        return []
    keys = tower.all_records(whole.bags, candidates)
    fields = baselines.by_field(tower.encoding, whole.bags, seen.bags)
    features = baselines.joined(fields.values()) if fields else None
    tasks = []
    for kind, items in (("old", candidates), ("new", judged[judged >= len(seen)])):
        if len(queries := np.random.default_rng(0).permutation(items)[:MAX_QUERIES]) < K:
            continue
        scores = {
            MODEL: (tower.all_records(whole.bags, queries) @ keys.T).cpu().numpy(),
            POPULARITY: np.tile(counts[candidates].astype(np.float32), (len(queries), 1)),
        }
        if features is not None:
            scores[TF_IDF] = (features[queries] @ features[candidates].T).toarray()
        is_true = _true_neighbours(judges, queries, candidates)
        figures = {}
        for method, own in scores.items():
            own[queries[:, None] == candidates] = -np.inf
            top = torch.from_numpy(own).topk(K).indices.numpy()
            figures[method] = {"precision10": np.take_along_axis(is_true, top, 1).mean(axis=1)}
        about = f"among {len(candidates):,} {name}, by what held-out users chose together"
        skill, chance = figures[MODEL]["precision10"], is_true.mean(axis=1)
        tasks.append(task(f"{name}: neighbours of {kind} items", about, figures, skill, chance))
    return tasks


def _true_neighbours(judges: Matrix, queries: Ints, candidates: Ints) -> Mask:
    """For each query, the candidates that share the most users with it beyond what chance gives."""
    activity = np.maximum(judges.sum(axis=1), 1)
    # Each user has the same say, however many pairs of items they chose.
    weighted = (sparse.diags_array(1 / activity) @ judges).tocsc()
    together = (weighted[:, queries].T @ judges.tocsc()[:, candidates]).toarray()
    counts = judges.sum(axis=0)
    expected = np.outer(counts[queries], counts[candidates]) / counts.sum()
    surprise = (together - expected) / np.sqrt(expected)
    surprise[queries[:, None] == candidates] = 0
    count = min(TRUE_NEIGHBOURS, len(candidates) // 4)
    return np.asarray(
        (surprise >= np.partition(surprise, -count)[:, -count, None]) & (surprise > 0)
    )
