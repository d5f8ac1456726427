"""Picks validation data: records by a hash of their key, so that tomorrow's run holds out much the
same, and the latest interactions."""

import numpy as np

from feat2vec.model.arrays.columns import hashes
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.inference.events import event_times
from feat2vec.model.network.data import Masks, row_numbers
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.schema import InteractionGroup, Label, Schema

MIN_RECORDS = 200
SHARE, MAX_RECORDS, MAX_LABELLED = 0.1, 1000, 5000
MIN_LABELLED, ENOUGH_LABELS = 50, 400
"""Calibration needs examples, so a small table holds out a fifth of its labels, until so many."""
LINKED_SHARE = 0.05
"""Replaces SHARE for users and items, which take their interactions with them."""
MAX_SEEN = 200_000
"""The most records that the trial trains on, in a table without interactions."""
LATEST_SHARE, MAX_LATEST = 0.05, 50_000
PAIRS_ONE_IN, MAX_USERS = 6, 3000
"""Without a time, one in so many items is held out, of at most so many users."""


def hold_out(schema: Schema, dataset: Dataset) -> tuple[Masks, Masks]:
    """The masks of the trial's training rows, and of its validation rows. The interactions of a
    held-out record are held out with it, so that it is new to the trial."""
    held = {name: np.zeros(len(rows), bool) for name, rows in dataset.items()}
    skipped = {name: mask.copy() for name, mask in held.items()}
    groups = schema.interaction_groups
    for name, table in schema.tables.items():
        rows, is_users = dataset[name], name in schema.tables_with_histories
        if table.label:
            order = labelled_rows(rows, table.label)
            count = held_out_labels(len(order))
        elif len(rows) >= MIN_RECORDS and (is_users or (table.embedded and not table.refs)):
            share = LINKED_SHARE if name in schema.linked else SHARE
            order, count = np.argsort(rows.keys.hashes), min(int(share * len(rows)), MAX_RECORDS)
        else:
            continue
        held[name][order[:count]] = True
        skipped[name][order[count + MAX_SEEN :]] = len(schema.spaces[name]) == 1
    for group in groups:
        if sum(len(dataset[name]) for name in group.tables) >= MIN_RECORDS:
            held |= (_latest if group.is_timed else _some_pairs)(schema, group, dataset)
    new = {name: dataset[name].keys.take(np.flatnonzero(held[name])) for name in schema.linked}
    for name, table in schema.tables.items():
        for ref, target in table.refs.items():
            if len(new[target]):
                held[name] |= row_numbers(new[target], dataset[name].columns[ref]) >= 0
    return {name: ~(held[name] | skipped[name]) for name in held}, held


def labelled_rows(rows: Rows, label: Label) -> Ints:
    """The rows that have the label, those that are held out first."""
    present = np.flatnonzero(rows.columns[label.field].present)
    return present[np.argsort(rows.keys.hashes[present])]


def held_out_labels(labelled: int) -> int:
    if labelled < MIN_LABELLED:
        return 0
    return min(max(int(SHARE * labelled), min(labelled // 5, ENOUGH_LABELS)), MAX_LABELLED)


def _latest(schema: Schema, group: InteractionGroup, dataset: Dataset) -> dict[str, Mask]:
    """One moment splits all the tables. If it is that of many rows, their users' hashes decide."""
    tables = {name: schema.tables[name] for name in group.tables if schema.tables[name].time}
    times = {n: event_times(t, dataset[n].columns[str(t.time)]) for n, t in tables.items()}
    everything = np.concatenate(list(times.values()))
    if not (wanted := min(int(LATEST_SHARE * len(everything)), MAX_LATEST)):
        return {}
    moment = np.partition(everything, -wanted)[-wanted]
    share = (wanted - np.count_nonzero(everything > moment)) / np.count_nonzero(
        everything == moment
    )
    held = {name: own > moment for name, own in times.items()}
    for name, table in tables.items():
        tied = np.flatnonzero(times[name] == moment)
        users = dataset[name].columns[table.roles[0]].take(tied)
        held[name][tied] = users.hashes % 1000 < 1000 * share
    return held


def _some_pairs(schema: Schema, group: InteractionGroup, dataset: Dataset) -> dict[str, Mask]:
    """By a hash of user and item, so that rows which repeat a pair are held out together."""
    everyone = dataset[group.users].keys
    chosen = everyone.take(np.argsort(-everyone.hashes)[:MAX_USERS])
    held = {}
    for name in group.tables:
        users, items = (dataset[name].columns[ref] for ref in schema.tables[name].roles)
        theirs = np.flatnonzero(row_numbers(chosen, users) >= 0)
        pairs = hashes(map(" ".join, zip(users.take(theirs), items.take(theirs))))
        held[name] = np.zeros(len(users), bool)
        held[name][theirs] = pairs % PAIRS_ONE_IN == 0
    return held
