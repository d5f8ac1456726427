"""`keep_days`: which interactions are too old to keep."""

import time

import numpy as np

from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.fields.date import seconds_of
from feat2vec.model.records import Rows
from feat2vec.model.schema import Table

DAY = 86_400
MIN_SUSPECTS = 3


def unexpired(table: Table, rows: Rows) -> Rows:
    if table.keep_days is None:
        return rows
    times = times_of(table, rows)
    return rows.where(~(times < oldest_kept(times, table.keep_days)))


def times_of(table: Table, rows: Rows) -> AnyArray:
    """Each row's date as Unix time. A missing one is NaN, and so is never too old."""
    dates = rows.columns[str(table.time)]
    return np.fromiter((np.nan if date is None else seconds_of(date) for date in dates), float)


def oldest_kept(times: AnyArray, keep_days: float) -> float:
    known = np.sort(times[~np.isnan(times)])
    if not len(known):
        return -np.inf
    return _newest(known, max_gap=max(1, keep_days / 10) * DAY) - keep_days * DAY


def _newest(ordered: AnyArray, max_gap: float) -> float:
    """Where the data ends. A few wrong dates must not expire all other rows, so a minority in the
    future is ignored, and the newest 1% count only up to the first long gap among them."""
    past = ordered[ordered <= time.time() + DAY]
    if 2 * len(past) >= len(ordered):
        ordered = past
    suspects = min(max(MIN_SUSPECTS, len(ordered) // 100), len(ordered) // 2)
    newest = ordered[-suspects - 1 :]
    return float(newest[np.argmax(np.diff(newest, append=np.inf) > max_gap)])
