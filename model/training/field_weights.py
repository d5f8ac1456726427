"""How much each field counts in a record's vector, unless the config says."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.towers import Tower

NOISE_WEIGHT = 0.1
TEXT_WEIGHT, TEXT_WEIGHT_PER_LIFT, MAX_TEXT_WEIGHT = 1.1, 6.0, 3.0
"""A text that determines the record's other fields, as a product's name does, weighs more."""
RELATIVE_SLACK = 0.03
"""A field's slack in pooling, as a share of its vectors' mean squared length."""
UNKNOWN_LENGTH = 0.5
"""The length of an unknown token's vector, relative to a known one's."""
UNKNOWN_LENGTH_IN_LIST = 0.15
"""In a list of categories, most new values never recur, and would drown the known ones."""

ID_WEIGHT = 0.7
"""In a tower with trained id rows, the id's weight relative to the L2 norm of the others."""
CONTEXT_WEIGHT = 0.5
"""In labelled interactions, the combined weight of the context fields, where a ref weighs 1."""
FEW_VALUES_WEIGHT, LONG_TEXT_WEIGHT = 1.5, 0.5
TRAINED_SLACK = 3.0
"""With trained id rows, the rows of rare values stay short, and so count less."""


def weigh_for_likeness(tower: Tower, text_lifts: Mapping[str, float]) -> None:
    table = tower.encoding.table
    weights = dict.fromkeys([*table.embedded, *table.refs], 1.0)
    for name in table.embedded:
        if table.refs:  # without a label, only the recommender learns from context
            weights[name] = CONTEXT_WEIGHT / len(table.embedded) ** 0.5 if table.label else 0.0
        elif name in tower.noise:
            weights[name] = NOISE_WEIGHT
        elif name in text_lifts:
            lift = text_lifts[name]
            weights[name] = round(
                min(TEXT_WEIGHT + TEXT_WEIGHT_PER_LIFT * lift, MAX_TEXT_WEIGHT), 2
            )
    tower.field_weights = _with_configured(tower, weights)


def weigh_for_interactions(tower: Tower, data: Encoded) -> None:
    """For a tower that interactions train. Fields with few distinct values generalise to new
    records and weigh more. Long texts memorise old records and weigh less."""
    weights = dict.fromkeys([*data.table.embedded, *data.table.refs], 1.0)
    for name in data.table.embedded:
        extractor = tower.extractors[name]
        if name in tower.noise:
            weights[name] = NOISE_WEIGHT
        elif isinstance(extractor, RowSum) and extractor.size <= len(data) / 10:
            weights[name] = FEW_VALUES_WEIGHT
        elif isinstance(extractor, RowSum) and len(data.bags[name].rows) > 20 * len(data):
            weights[name] = LONG_TEXT_WEIGHT
    tower.field_weights = _with_configured(tower, weights)
    if data.table.id in tower.extractors:
        weigh_id(tower, ID_WEIGHT)
    if data.table.embedded:
        tower.slack = dict.fromkeys(tower.extractors, TRAINED_SLACK)


def weigh_id(tower: Tower, relative_weight: float) -> None:
    name = str(tower.encoding.table.id)
    others = math.hypot(*(weight for key, weight in tower.field_weights.items() if key != name))
    tower.field_weights[name] = relative_weight * others or 1.0


@torch.no_grad()
def typical_lengths(tower: Tower, data: Encoded) -> dict[str, tuple[float, float]]:
    """For each attribute, the root mean square length of its vectors and of its bags' weights."""
    sample, found = np.arange(0, len(data), len(data) // 2000 + 1), {}
    for name in data.table.embedded:
        bags = data.bags[name].take(sample)
        count = int(np.count_nonzero(bags.lengths)) or 1
        length = float(tower.extractors[name].vectors(bags).norm()) / count**0.5
        found[name] = (length or 1.0, bags.typical_norm)
    return found


def scale_unknown_tokens(tower: Tower, data: Encoded) -> None:
    """After training, when the lengths of known tokens' vectors are settled."""
    for name, (length, bag_length) in typical_lengths(tower, data).items():
        field = tower.encoding.fields[name]
        tower.slack.setdefault(name, RELATIVE_SLACK * length**2)
        if field.has_open_vocabulary:
            is_list = field.is_categorical and field.is_multi_token
            share = UNKNOWN_LENGTH_IN_LIST if is_list else UNKNOWN_LENGTH
            tower.unknown_scales[name] = share * length / bag_length


def _with_configured(tower: Tower, weights: dict[str, float]) -> dict[str, float]:
    fields = tower.encoding.table.fields
    return weights | {name: w for name in weights if (w := fields[name].weight) is not None}
