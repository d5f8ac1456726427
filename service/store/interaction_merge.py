"""The rules of an import that only interactions have. They run before the merge by key."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field

import numpy as np

from feat2vec.model.arrays.columns import Column
from feat2vec.model.arrays.types import Mask
from feat2vec.model.records import KEY_JOINT, Record, Rows
from feat2vec.model.schema import Table
from feat2vec.model.sources import Exported
from feat2vec.model.sources.expiry import oldest_kept, times_of
from feat2vec.service.store.interactions import (
    MARKER_SUFFIX,
    HttpWrite,
    is_deleted_by,
    pair_of,
    time_of,
    without_repeat,
)

Outlives = Callable[[HttpWrite, Record, float], bool]
"""Whether a write stays, given the source's record with its key and when that was exported."""


@dataclass
class InteractionMerge:
    table: Table
    source: Rows
    exported: Exported
    written: dict[str, HttpWrite]
    """Changed in place, to the writes that are left for the merge by key."""
    dropped: list[str] = field(default_factory=list)
    """Writes to remove from the database. Their going is not shrinkage."""
    tombstones: dict[str, float] = field(default_factory=dict)
    """Repeats in the source that need a tombstone, with the time of the write that covers them."""
    oldest: float = -np.inf
    """The date before which rows expire, as Unix time."""

    def settle(self, imported: Column, erased: list[Set[str]], outlives: Outlives) -> Mask:
        """Which rows of the source to merge. `erased` holds the erased ids of each ref."""
        self._drop_tombstones_of(erased)
        is_kept, rows = np.ones(len(self.source), bool), self._rows_of_written_pairs()
        for key in [key for key in rows if self._is_deleted(key)]:
            is_kept[rows.pop(key)] = False
        self._keep_writes_after_deletions()
        self._settle_repeats(rows, imported, outlives)
        self._drop_exported_timeless(rows)
        if self.table.keep_days is not None:
            is_kept &= self._expire(is_kept, self.table.keep_days)
        return is_kept

    def count_expired(self, keys: Iterable[str]) -> int:
        if self.table.keep_days is None:
            return 0
        times = (time_of(self.table, key) for key in keys)
        return sum(time is not None and time < self.oldest for time in times)

    def _drop(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            del self.written[key]
            self.dropped.append(key)

    def _drop_tombstones_of(self, erased: list[Set[str]]) -> None:
        """An erasure removes its id's tombstones, but a write that came after it may leave more."""
        self._drop(
            key
            for key, write in self.written.items()
            if write.data is None
            and any(id in ids for id, ids in zip(key.split(KEY_JOINT), erased))
        )

    def _rows_of_written_pairs(self) -> dict[str, int]:
        pairs = set(map(pair_of, self.written))
        keys = self.source.keys if pairs else ()
        return {key: row for row, key in enumerate(keys) if pair_of(key) in pairs}

    def _is_deleted(self, key: str) -> bool:
        marker = self.written.get(pair_of(key) + MARKER_SUFFIX)
        return marker is not None and is_deleted_by(marker, self.table, key)

    def _keep_writes_after_deletions(self) -> None:
        """The source's deleted rows are hidden from the merge, which must not take a PUT of such a
        key for a record that has left the source."""
        for key, write in self.written.items():
            if write.source_digest is not None and self._is_deleted(key):
                self.written[key] = write._replace(source_digest=None)

    def _settle_repeats(self, rows: dict[str, int], imported: Column, outlives: Outlives) -> None:
        """A key and its repeats are one record: either the write stays, or all the source's rows
        come. A further repeat that was exported after a PUT is a change of that record."""
        uncovered = defaultdict(list)
        for key in rows.keys() - self.written.keys():
            if (first := without_repeat(key)) in self.written:
                uncovered[first].append(key)
        known = {key for key in imported if key in rows} if uncovered else set()
        covered = {first for key in self.written if (first := without_repeat(key)) != key}
        for first in (uncovered.keys() | covered) & rows.keys() & self.written.keys():
            write, row = self.written[first], rows[first]
            has_grown = write.data is not None and any(
                key not in known and self.exported.of(rows[key]) >= write.at
                for key in uncovered[first]
            )
            (record,) = self.source.take(np.array([row])).records()
            if has_grown or not outlives(write, record, self.exported.of(row)):
                self._drop([first])
            else:
                self.tombstones |= dict.fromkeys(uncovered[first], write.at)
        self.written |= {key: HttpWrite(None, at) for key, at in self.tombstones.items()}
        self._drop(key for key in self.written if without_repeat(key) not in self.written)

    def _drop_exported_timeless(self, rows: dict[str, int]) -> None:
        """An export that follows a click holds that click with its time."""
        exports: dict[str, float] = defaultdict(float)
        for key, row in rows.items():
            if key not in self.written or self.written[key].data is not None:
                exports[pair_of(key)] = max(exports[pair_of(key)], self.exported.of(row))
        self._drop(
            key
            for key, write in self.written.items()
            if write.data is not None
            and key not in rows
            and write.at <= exports[pair_of(key)]
            and time_of(self.table, key) is None
        )

    def _expire(self, is_kept: Mask, keep_days: float) -> Mask:
        """Drops old writes, and says which rows of the source are recent. Tombstones never expire,
        as a longer `keep_days` would then bring their rows back."""
        written = {
            key: write.at if (time := time_of(self.table, key)) is None else time
            for key, write in self.written.items()
            if write.data is not None
        }
        times = times_of(self.table, self.source)
        self.oldest = oldest_kept(np.append(times[is_kept], list(written.values())), keep_days)
        self._drop(key for key, time in written.items() if time < self.oldest)
        return ~(times < self.oldest)
