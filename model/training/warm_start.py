"""Continuing from an earlier model, whose vocabularies may be smaller."""

import numpy as np
import torch

from feat2vec.model.arrays.types import Ints
from feat2vec.model.errors import BadInput
from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.fields.encoders import Bins, Encoder, Vocabulary
from feat2vec.model.network.data import row_numbers
from feat2vec.model.network.towers import Network, Tower
from feat2vec.model.training.optimiser import Damping

CARRIED_STEPS = 0.05
"""Adagrad starts with long steps, which would undo what a carried row has learned."""


@torch.no_grad()
def carry_over(earlier: Network, network: Network, damping: Damping) -> None:
    if earlier.schema.model.dim != network.schema.model.dim:
        raise BadInput("a warm start needs the same `dim` as the served model")
    for name in network.towers.keys() & earlier.towers.keys():
        old, new = earlier.towers[name], network.towers[name]
        for field, kind in new.encoding.fields.items():
            before = old.encoding.fields.get(field)
            if before and (before.shape, before.extractor) == (kind.shape, kind.extractor):
                _carry_field(old, new, field, damping)
        same_inputs = old.field_weights.keys() == new.field_weights.keys()
        if (
            same_inputs
            and old.label
            and new.label
            and old.label.get("classes") == new.label.get("classes")
        ):
            new.head.load_state_dict(old.head.state_dict())


def _carry_field(old: Tower, new: Tower, field: str, damping: Damping) -> None:
    sources = _matching_rows(old.encoding.encoders[field], new.encoding.encoders[field])
    before = dict(old.extractors[field].named_parameters())
    tables = {m.rows for m in new.extractors[field].modules() if isinstance(m, RowSum)}
    for name, parameter in new.extractors[field].named_parameters():
        if parameter in tables and parameter.shape[1:] == before[name].shape[1:]:
            is_carried = torch.from_numpy(sources >= 0)
            parameter[is_carried] = before[name][sources[sources >= 0]]
            damping[parameter] = damping.get(parameter, 1) * torch.where(
                is_carried, CARRIED_STEPS, 1
            )
        elif parameter.shape == before[name].shape:
            parameter.copy_(before[name])


def _matching_rows(old: Encoder, new: Encoder) -> Ints:
    """For each new row, the old one that means the same, or -1."""
    if isinstance(old, Vocabulary):
        return row_numbers(old.entities, new.entities)
    if isinstance(old, Bins) and isinstance(new, Bins) and old.size:
        return np.asarray(np.abs(np.subtract.outer(new.knots, old.knots)).argmin(axis=1))
    return np.full(new.size, -1)
