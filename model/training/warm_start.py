"""Copies weights from an earlier model or from the trial, whose vocabularies may differ."""

from collections.abc import Iterator

import numpy as np
import torch

from feat2vec.model.arrays.types import Ints
from feat2vec.model.errors import BadInput
from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.fields.encoders import Bins, Encoder, Vocabulary
from feat2vec.model.network.data import row_numbers
from feat2vec.model.network.network import Network
from feat2vec.model.network.recommender import RecommenderNetwork
from feat2vec.model.network.towers import Tower
from feat2vec.model.training.optimiser import Accumulators, LrScales

COPIED_LR_SCALE = 0.05
"""Lowers the learning rate of copied rows, which Adagrad's large first steps would overwrite."""
CONTINUED_LR_SCALE, CONTINUED_DENSE_LR_SCALE = 0.25, 0.7

CopiedTable = tuple[torch.nn.Parameter, torch.nn.Parameter, torch.Tensor]
"""An old embedding table, the new one, and for each new row the old one that it copies, or -1."""


@torch.no_grad()
def copy_weights(earlier: Network, network: Network, lr_scales: LrScales) -> None:
    if earlier.schema.model.dim != network.schema.model.dim:
        raise BadInput("a warm start needs the same `dim` as the served model")
    for name in network.towers.keys() & earlier.towers.keys():
        old, new = earlier.towers[name], network.towers[name]
        if new.label or name in network.schema.labelled_targets:
            continue  # it would overfit more every night, and the trial's calibration not hold
        old.remove_taste()
        new.taste = old.taste
        _copy_tower(old, new, lr_scales, COPIED_LR_SCALE)


@torch.no_grad()
def continue_recommender(
    trial: RecommenderNetwork, final: RecommenderNetwork, lr_scales: LrScales
) -> None:
    """Lets the final fit go on from the trial's weights, with shorter steps."""
    for (_, old), (_, new) in zip(trial.towers, final.towers):
        _copy_tower(old, new, lr_scales, CONTINUED_LR_SCALE)
    final.weights.load_state_dict(trial.weights.state_dict())
    for weights in final.weights.values():
        lr_scales[weights] = lr_scales.get(weights, 1) * torch.tensor(CONTINUED_DENSE_LR_SCALE)


@torch.no_grad()
def continue_catalogue(trial: Tower, final: Tower, accumulators: Accumulators) -> Accumulators:
    """Lets the final fit go on from the trial's weights. Returns Adagrad's state for it, so that
    known tokens take steps as short as the trial's last, and new ones as long as its first."""
    return {
        new: torch.where(sources >= 0, accumulators[old][sources], 0)
        for old, new, sources in _copied_tables(trial, final)
        if old in accumulators and len(old)
    }


def _copy_tower(old: Tower, new: Tower, lr_scales: LrScales, scale: float) -> None:
    for _, table, sources in _copied_tables(old, new):
        lr_scales[table] = lr_scales.get(table, 1) * torch.where(sources >= 0, scale, 1)


def _copied_tables(old: Tower, new: Tower) -> list[CopiedTable]:
    """Copies the weights of the fields that both towers have."""
    copied: list[CopiedTable] = []
    for field, kind in new.encoding.fields.items():
        before = old.encoding.fields.get(field)
        if before and (before.shape, before.extractor) == (kind.shape, kind.extractor):
            copied += _copy_field(old, new, field)
    return copied


def _copy_field(old: Tower, new: Tower, field: str) -> Iterator[CopiedTable]:
    encoders = old.encoding.encoders[field], new.encoding.encoders[field]
    sources = torch.from_numpy(_matching_rows(*encoders))
    before = dict(old.extractors[field].named_parameters())
    tables = {m.rows for m in new.extractors[field].modules() if isinstance(m, RowSum)}
    for name, parameter in new.extractors[field].named_parameters():
        if parameter in tables and parameter.shape[1:] == before[name].shape[1:]:
            parameter[sources >= 0] = before[name][sources[sources >= 0]]
            yield before[name], parameter, sources
        elif parameter.shape == before[name].shape:
            parameter.copy_(before[name])


def _matching_rows(old: Encoder, new: Encoder) -> Ints:
    """For each new embedding row, the old row of the same token or nearest bin, or -1."""
    if isinstance(old, Vocabulary):
        return row_numbers(old.entities, new.entities)
    if isinstance(old, Bins) and isinstance(new, Bins) and old.size:
        return np.asarray(np.abs(np.subtract.outer(new.knots, old.knots)).argmin(axis=1))
    return np.full(new.size, -1)
