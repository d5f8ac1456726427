"""How much each field counts in a record's vector, unless the config says."""

import math

from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.towers import Tower

ID = 0.7
"""Beside all attributes together."""
CONTEXT = 0.5
"""Of all context fields together, beside a ref."""
BROAD, LONG = 1.5, 0.5
SLACK = 3.0


def weigh_fields(tower: Tower, data: Encoded) -> None:
    table = data.table
    weights = dict.fromkeys([*table.embedded, *table.refs], 1.0)
    for name in table.embedded:
        if table.refs:
            weights[name] = CONTEXT / len(table.embedded) ** 0.5
        elif data.has_history and isinstance(tower.extractors[name], RowSum):
            weights[name] = _transfer(
                tower.extractors[name].size, len(data.bags[name].rows), len(data)
            )
    weights |= {name: w for name in weights if (w := table.fields[name].weight) is not None}
    if table.id in data.bags:
        weights[str(table.id)] = ID * math.hypot(*weights.values()) or 1.0
    tower.field_weights = weights
    tower.slack = SLACK if data.has_history and table.embedded else 0.0


def _transfer(distinct: int, entries: int, records: int) -> float:
    """Taste carries over to new records through values that many share. A long text can instead
    tell every old record apart, and would be used for that."""
    if distinct <= records / 10:
        return BROAD
    return LONG if entries > 20 * records else 1.0
