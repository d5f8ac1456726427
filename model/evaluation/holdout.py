"""Sets data aside by a hash of its key, so that tomorrow's run holds out much the same."""

import math

import numpy as np

from feat2vec.model.arrays.columns import hashes
from feat2vec.model.arrays.types import Mask
from feat2vec.model.network.data import Masks, row_numbers
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.schema import Schema, Table

SHARE = 0.1
MIN_RECORDS = 200
MAX_RECORDS = 1000
MAX_LABELLED = 5000
MAX_ACTORS = 2000
MAX_SEEN = 200_000
"""Of a table without interactions, the trial needs no more to choose the epochs."""


def hold_out(schema: Schema, dataset: Dataset) -> tuple[Masks, Masks]:
    """What a trial may see, and what it is scored on. The interactions of a held-out record
    are held out with it, which makes it cold."""
    held = {name: np.zeros(len(rows), bool) for name, rows in dataset.items()}
    skipped = {name: mask.copy() for name, mask in held.items()}
    for name, table in schema.tables.items():
        rows = dataset[name]
        if len(rows) < MIN_RECORDS:
            continue
        if table.refs and not table.label:
            held[name] = _latest_of_each_actor(table, rows)
        elif table.label or table.embedded:
            count = min(int(SHARE * len(rows)), MAX_LABELLED if table.label else MAX_RECORDS)
            order = np.argsort(rows.keys.hashes)
            held[name][order[:count]] = True
            skipped[name][order[count + MAX_SEEN :]] = len(schema.spaces[name]) == 1
    cold = {name: dataset[name].keys.take(np.flatnonzero(held[name])) for name in schema.linked}
    for name, table in schema.tables.items():
        for ref, target in table.refs.items():
            if len(cold[target]):
                held[name] |= row_numbers(cold[target], dataset[name].columns[ref]) >= 0
    return {name: ~(held[name] | skipped[name]) for name in held}, held


def _latest_of_each_actor(table: Table, rows: Rows) -> Mask:
    """By time where there is one, else by hash. Everyone keeps at least one interaction."""
    actors = rows.columns[table.roles[0]]
    everyone = list(set(actors))
    chosen = [everyone[at] for at in np.argsort(hashes(everyone))[:MAX_ACTORS]]
    numbers = row_numbers(chosen, actors)
    theirs = np.flatnonzero(numbers >= 0)
    own, moments = rows.take(theirs), np.zeros(len(theirs))
    if table.time:
        field, times = table.stored[table.time], own.columns[table.time]
        moments = np.array([-np.inf if time is None else field.keys(time)[0] for time in times])
    ordered = theirs[np.lexsort((own.keys.hashes, moments, numbers[theirs]))]
    held = np.zeros(len(rows), bool)
    for history in np.split(ordered, np.cumsum(np.bincount(numbers[theirs]))[:-1]):
        held[history[::-1][: min(math.ceil(SHARE * len(history)), len(history) - 1)]] = True
    return held
