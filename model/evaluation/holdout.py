"""Sets data aside by a hash of its key, so that tomorrow's run holds out much the same."""

import math
from collections import defaultdict
from collections.abc import Sequence
from heapq import nsmallest

import numpy as np

from feat2vec.model.bags import Mask
from feat2vec.model.records import Rows, fingerprint
from feat2vec.model.schema import Schema, Table
from feat2vec.model.training.data import Dataset

SHARE = 0.1
FEWEST_RECORDS = 200
MOST_RECORDS = 1000
MOST_LABELLED = 5000
MOST_ACTORS = 2000


def hold_out(schema: Schema, dataset: Dataset) -> tuple[Dataset, Dataset]:
    """What a trial may see, and what it is scored on. The interactions of a held-out record
    are held out with it, which makes it cold."""
    held: dict[str, Mask] = {}
    for name, table in schema.tables.items():
        held[name] = np.zeros(len(dataset[name]), bool)
        if len(dataset[name]) >= FEWEST_RECORDS and (
            table.label or (table.embedded and not table.refs)
        ):
            count = min(
                int(SHARE * len(held[name])), MOST_LABELLED if table.label else MOST_RECORDS
            )
            held[name][_lowest_hashes(dataset[name].keys, count)] = True
    for name, table in schema.tables.items():
        rows = dataset[name]
        if table.refs and not table.label and len(rows) >= FEWEST_RECORDS:
            held[name] = _latest_of_each_actor(table, rows)
        for ref, target in table.refs.items():
            if cold := {dataset[target].keys[row] for row in np.flatnonzero(held[target])}:
                held[name] |= np.fromiter(map(cold.__contains__, rows.columns[ref]), bool)
    return (
        {name: rows.where(~held[name]) for name, rows in dataset.items()},
        {name: rows.where(held[name]) for name, rows in dataset.items()},
    )


def _lowest_hashes(keys: Sequence[str], count: int) -> list[int]:
    hashes = np.fromiter(map(fingerprint, keys), np.int64)
    return list(np.argsort(hashes)[:count])


def _latest_of_each_actor(table: Table, rows: Rows) -> Mask:
    """By time where there is one, else by hash. Everyone keeps at least one interaction."""
    actors = rows.columns[table.roles[0]]
    chosen = set(nsmallest(MOST_ACTORS, set(actors), key=fingerprint))
    by_actor = defaultdict(list)
    for row in np.flatnonzero(np.fromiter(map(chosen.__contains__, actors), bool)).tolist():
        by_actor[actors[row]].append(row)

    def order(row: int) -> tuple[float, int]:
        time = rows.columns[table.time][row] if table.time else None
        moment = -np.inf if time is None else table.stored[str(table.time)].keys(time)[0]
        return float(moment), fingerprint(rows.keys[row])

    held = np.zeros(len(rows), bool)
    for own in by_actor.values():
        count = min(math.ceil(SHARE * len(own)), len(own) - 1)
        held[sorted(own, key=order, reverse=True)[:count]] = True
    return held
