"""For the report: sample neighbours, each field's contribution, and overlap with the last model."""

from typing import Any

import numpy as np
import torch

from feat2vec.model.arrays.types import Ints
from feat2vec.model.evaluation.metrics import K, chunks
from feat2vec.model.network.data import Encoded, encode_table
from feat2vec.model.network.network import Network
from feat2vec.model.network.towers import Tower, total
from feat2vec.model.report.tasks import SHOWN, sample_neighbours

SAMPLE_SIZE = 300
MAX_COMPARED = 200_000


@torch.no_grad()
def describe(network: Network, data: dict[str, Encoded], before: Network | None) -> dict[str, Any]:
    described: dict[str, Any] = {"neighbours": {}, "contributions": {}, "kept_neighbours": {}}
    for name in network.schema.searchable:
        tower, own = network.towers[name], _subsample(data[name])
        if len(own) < 2 or name in network.schema.tables_with_histories:
            continue
        vectors = tower.all_records(own.bags, np.arange(len(own)))
        known = np.flatnonzero(vectors.any(1).cpu().numpy())
        if not len(sample := np.random.default_rng(0).permutation(known)[:SAMPLE_SIZE]):
            continue
        scores, nearest = _nearest(vectors, sample)
        if own.table.embedded:
            described["contributions"][name] = _contributions(tower, own, sample, vectors[nearest])
            described["neighbours"][name] = [
                sample_neighbours(
                    _title(own, row),
                    zip((_title(own, other) for other in others.tolist()), row_scores.tolist()),
                )
                for row, others, row_scores in zip(sample[:SHOWN], nearest, scores)
            ]
        if before and name in before.towers and _can_embed(before.towers[name], own):
            old = before.towers[name]
            old_vectors = old.all_records(
                encode_table(old.encoding, own.rows, {}).bags, np.arange(len(own))
            )
            kept = (nearest[:, :, None] == _nearest(old_vectors, sample)[1][:, None]).any(2)
            described["kept_neighbours"][name] = round(kept.float().mean().item(), 3)
    return described


def _subsample(data: Encoded) -> Encoded:
    if len(data) <= MAX_COMPARED:
        return data
    rows = np.sort(np.random.default_rng(0).choice(len(data), MAX_COMPARED, replace=False))
    return Encoded(data.table, data.rows.take(rows), data.take(rows), {})


def _nearest(vectors: torch.Tensor, sample: Ints) -> tuple[torch.Tensor, torch.Tensor]:
    found = []
    for rows in chunks(len(sample), len(vectors)):
        scores = vectors[sample[rows]] @ vectors.T
        scores[np.arange(len(rows)), sample[rows]] = -torch.inf
        found.append(scores.topk(min(K, len(vectors) - 1)))
    return torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])


def _contributions(
    tower: Tower, data: Encoded, sample: Ints, nearest: torch.Tensor
) -> dict[str, float]:
    """Each field's share of the scores between records and their neighbours."""
    parts = tower.parts(data.take(sample))
    towards = nearest.mean(1) / total(parts.values()).norm(dim=1, keepdim=True)
    shares = {name: (part * towards).sum().item() for name, part in parts.items()}
    return {name: round(share / (sum(shares.values()) or 1), 3) for name, share in shares.items()}


def _can_embed(old: Tower, data: Encoded) -> bool:
    """Whether an earlier tower can embed these rows."""
    now = data.table.stored
    fields = old.encoding.table.embedded.items()
    return all(name in now and now[name].shape == field.shape for name, field in fields)


def _title(data: Encoded, row: int) -> str:
    texts = (name for name, field in data.table.stored.items() if field.is_text)
    text = next(filter(None, (data.rows.columns[name][row] for name in texts)), None)
    return data.rows.keys[row] if text is None else f"{text[:80]} ({data.rows.keys[row]})"
