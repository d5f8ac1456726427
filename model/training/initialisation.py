"""The weights that training starts from, and each embedding row's learning rate."""

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.disk import slices
from feat2vec.model.extractors.cnn import Cnn
from feat2vec.model.extractors.sums import INIT_STD, Linear, RowSum
from feat2vec.model.fields.spelling import hash_table
from feat2vec.model.inference.hashing import spelled_vectors
from feat2vec.model.inference.pooling import unit
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.towers import Tower
from feat2vec.model.training.optimiser import LrScales

WORD_LR_SCALE = 0.05
"""Words learn slowly, so that rare ones keep their spelling and find each other."""
SINGLE_FIELD_LR_SCALE = 0.2
"""A table's only field has no other to learn from, and soon overfits."""
PROJECTION_LENGTH = 1.2
"""The longer the principal axes, the less Adam's steps change what a pretrained encoder knew."""
WHITENING = 0.35
"""The strongest axes hold what most inputs share. Each is shrunk by this power of its variance."""
MAX_PROJECTED = 20_000

RARE_COUNT = 5
"""When interactions train a token that n records have, its learning rate is scaled by
n / (n + this). Otherwise rare tokens memorise those records, and say nothing of new ones."""
SUPERVISED_RARE_COUNT, RARE_SHARE_OF_CLASS = 20, 0.05
"""The first replaces RARE_COUNT in a table with a label, unless the second's share of a class's
records is less: the tokens that mark a small class are all rare."""
SUPERVISED_INIT_SCALE = 0.2
"""Shrinks the random initial embeddings, which would otherwise remain as noise in predictions."""
NCE_INIT_SCALE = 0.1
"""Shrinks the random initial embeddings under the NCE objective, to reduce noise in scores."""
CNN_LR_SCALE = 4.0
"""Raises a supervised CNN's word learning rate, as those gradients pass through the filters."""
CNN_DENSE_LR_SCALE = 0.25
"""Lowers that of its layers. Pooled activations are all positive, so Adam's steps add up over them,
and one step at the full rate can move every prediction to an end of the label's range."""


@torch.no_grad()
def init_for_likeness(tower: Tower, data: Encoded, is_nce: bool) -> LrScales:
    """Tokens start from their spelling, and dense inputs from their principal axes."""
    scales, table = {}, hash_table(tower.dim)
    for name, field in data.table.embedded.items():
        extractor = tower.extractors[name]
        if isinstance(extractor, Linear):
            extractor.rows.copy_(_principal_axes(data.bags[name], extractor))
        elif isinstance(extractor, RowSum):
            if field.has_open_vocabulary:
                tokens = tower.encoding.encoders[name].entities
                for part in slices(len(tokens), 1 << 16):
                    spelled = spelled_vectors([*map(field.spelling, tokens[part])], table)
                    extractor.rows[part] = torch.from_numpy(spelled) * _start_length(tower)
            if is_nce:
                extractor.rows.mul_(NCE_INIT_SCALE)
            elif field.is_bag_of_words and field.has_open_vocabulary:
                scales[extractor.rows] = torch.full([extractor.size], WORD_LR_SCALE)
            elif len(data.table.embedded) == 1:
                scales[extractor.rows] = torch.full([extractor.size], SINGLE_FIELD_LR_SCALE)
    return scales


@torch.no_grad()
def init_for_label(tower: Tower, data: Encoded) -> LrScales:
    assert tower.label
    class_size = len(data) / len(tower.label.get("classes", [None]))
    rare_count = min(SUPERVISED_RARE_COUNT, RARE_SHARE_OF_CLASS * class_size)
    if any(field.word_vectors_path for field in data.table.embedded.values()):
        rare_count = SUPERVISED_RARE_COUNT  # a corpus's words must stay near those never seen
    scales = _damp_rare_tokens(tower, data, rare_count)
    for extractor in (tower.extractors[name] for name in data.table.embedded):
        if isinstance(extractor, Cnn):
            scales[extractor.rows] = torch.full([extractor.size], CNN_LR_SCALE)
            for layer in (extractor.filters, extractor.output):
                scales |= dict.fromkeys(layer.parameters(), torch.tensor(CNN_DENSE_LR_SCALE))
        if isinstance(extractor, Cnn | RowSum):
            extractor.rows.mul_(SUPERVISED_INIT_SCALE)
    return scales


@torch.no_grad()
def init_for_interactions(tower: Tower, data: Encoded, likeness: Tower | None = None) -> LrScales:
    """Starts from the directions of a trained `likeness` tower of the same table, if given."""
    for name in data.table.embedded if likeness else ():
        assert likeness
        extractor = tower.extractors[name]
        extractor.load_state_dict(likeness.extractors[name].state_dict())
        if isinstance(extractor, RowSum):
            extractor.rows.copy_(unit(extractor.rows) * _start_length(tower))
    return _damp_rare_tokens(tower, data, RARE_COUNT)


def _damp_rare_tokens(tower: Tower, data: Encoded, rare_count: float) -> LrScales:
    scales = {}
    for name in data.table.embedded:
        if isinstance(extractor := tower.extractors[name], RowSum) and extractor.rows.requires_grad:
            counts = torch.from_numpy(data.bags[name].counts(extractor.size))
            scales[extractor.rows] = (counts / (counts + rare_count)).to(extractor.rows.device)
            extractor.rows.mul_(scales[extractor.rows][:, None])
    return scales


def _start_length(tower: Tower) -> float:
    """That of a randomly initialised row."""
    return float(INIT_STD * tower.dim**0.5)


def _principal_axes(bags: Bags, extractor: Linear) -> torch.Tensor:
    """A projection that keeps the inputs' cosines as well as `dim` numbers can."""
    present = np.flatnonzero(bags.lengths)
    sample = bags.take(present[:: len(present) // MAX_PROJECTED + 1])
    inputs = extractor.numbers(sample).double()
    variances, axes = torch.linalg.eigh(inputs.T @ inputs)
    variances, axes = variances[-extractor.dim :], axes[:, -extractor.dim :]
    if extractor.size > extractor.dim:
        axes = axes * (1 + variances / variances.mean().clamp_min(1e-12)) ** -WHITENING
    # Turned at random, as the other fields' vectors fill all dimensions evenly.
    turn = torch.linalg.qr(torch.randn(extractor.dim, axes.shape[1], dtype=axes.dtype))[0]
    return torch.matmul(PROJECTION_LENGTH * axes, turn.T).float()
