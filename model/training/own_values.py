"""Makes a record's nearest genre or tag one of its own.

Training predicts each field from the others. Where those outweigh a list, they can outvote it: a
title may suggest a genre more strongly than the film's own genres do. So each value's row is turned
towards the records that wrongly lose it, and away from those that it wrongly wins (learning vector
quantisation). Where that is rare, nothing changes.
"""

import numpy as np

from feat2vec.model.arrays.types import Floats
from feat2vec.model.inference.pooling import rescale, unit
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import matrix
from feat2vec.model.network.towers import Tower, to_array, total

MAX_VALUES, MIN_RECORDS_PER_VALUE = 256, 10
"""For rarer values, such as a cast, the rows would only memorise the sample."""
MAX_EXAMPLES = 10_000
MAX_STEPS = 60
LEARNING_RATE = 0.5
MARGIN = 0.02
"""By how much an own value's cosine should lead."""
TOLERATED_SHARE = 0.01
"""Of records whose nearest value is not their own."""


def favour_own_values(tower: Tower, data: Encoded) -> None:
    sample = np.arange(0, len(data), len(data) // MAX_EXAMPLES + 1)
    for name in tower.informative_fields:
        field, size = data.table.embedded[name], tower.encoding.encoders[name].size
        is_list = field.is_bag_of_categories and field.is_multi_token and tower.field_weights[name]
        if not is_list or len(data.bags) == 1 or not 1 < size <= MAX_VALUES:
            continue
        rows = sample[data.bags[name].lengths[sample] > 0]
        if len(rows) >= MIN_RECORDS_PER_VALUE * size:
            others = {key: bags.take(rows) for key, bags in data.bags.items() if key != name}
            rest = to_array(total(tower.parts(others).values()))
            held = matrix(data.bags[name].take(rows), size).toarray()
            weight, slack = tower.field_weights[name], tower.slack.get(name, 0)
            _adjust(to_array(tower.rows(name)), held, rest, weight, slack)


def _adjust(values: Floats, held: Floats, rest: Floats, weight: float, slack: float) -> None:
    """Turns `values` in place, and keeps their lengths. `held` is 1 where a record has a value, and
    `rest` is the sum of each record's other fields."""
    lengths, counts = np.linalg.norm(values, axis=1, keepdims=True), held.sum(axis=0)[:, None]
    one_hot = np.eye(len(values), dtype=np.float32)
    for _ in range(MAX_STEPS):
        records, keys = unit(rest + rescale(held @ values, slack, weight)[0]), unit(values)
        cosines = records @ keys.T
        own, other = np.where(held, cosines, -2), np.where(held, -2, cosines)
        lead = own.max(axis=1) - other.max(axis=1)
        if np.mean(lead < 0) <= TOLERATED_SHARE:
            return
        close = lead < MARGIN
        signs = one_hot[own[close].argmax(axis=1)] - one_hot[other[close].argmax(axis=1)]
        step = signs.T @ records[close] / (counts + MIN_RECORDS_PER_VALUE)
        values[:] = lengths * unit(keys + LEARNING_RATE * step)
