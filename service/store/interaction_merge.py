"""The rules of an import that only interactions have. They run before the merge by key."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass

import numpy as np

from feat2vec.model.arrays.columns import Column
from feat2vec.model.arrays.types import Mask
from feat2vec.model.records import KEY_JOINT, Record, Rows
from feat2vec.model.schema import Table
from feat2vec.model.sources.expiry import oldest_kept, times_of
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store.interactions import (
    MARKER_SUFFIX,
    is_deleted_by,
    pair_of,
    time_of,
    tombstone,
    without_repeat,
)
from feat2vec.service.store.rows import Row

Outlives = Callable[[Row, Record, float], bool]
"""See `RowMerge.outlives`."""


@dataclass
class InteractionMerge:
    table: Table
    source: Rows
    exported: Exported
    written: dict[str, Row]
    """Changed in place, to the writes that are left for the merge by key."""
    oldest: float = -np.inf
    """The date before which rows expire, as Unix time."""

    def settle(self, imported: Column, deleted: Sequence[Set[str]], outlives: Outlives) -> Mask:
        """Which rows of the source to merge. `deleted` holds the deleted ids of each ref."""
        self._drop_naming(deleted)
        is_kept, rows = np.ones(len(self.source), bool), self._rows_of_written_pairs()
        for key in [key for key in rows if self._is_deleted(key)]:
            is_kept[rows.pop(key)] = False
            # For an erasure to find, as that removes the marker.
            self.written.setdefault(key, tombstone(key, self.written[pair_of(key) + MARKER_SUFFIX]))
        self._keep_writes_after_deletions()
        self._settle_repeats(rows, imported, outlives)
        self._drop_exported_timeless(rows)
        if self.table.keep_days is not None:
            is_kept &= self._expire(is_kept, self.table.keep_days)
        return is_kept

    def is_expired(self, key: str) -> bool:
        time = None if self.table.keep_days is None else time_of(self.table, key)
        return time is not None and time < self.oldest

    def _drop(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            del self.written[key]

    def _drop_naming(self, deleted: Sequence[Set[str]]) -> None:
        """Database revision 1 stored interactions that were written after their id's DELETE."""
        self._drop(
            key
            for key in self.written
            if any(id in ids for id, ids in zip(key.split(KEY_JOINT), deleted))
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
                self.written[key] = write._replace(source_digest=None, source_file=None)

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
                key not in known and self.exported.of(rows[key]) >= write.time
                for key in uncovered[first]
            )
            (record,) = self.source.take(np.array([row])).records()
            if has_grown or not outlives(write, record, self.exported.of(row)):
                self._drop([first])
            else:
                self.written |= {key: tombstone(key, write) for key in uncovered[first]}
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
            and write.time <= exports[pair_of(key)]
            and time_of(self.table, key) is None
        )

    def _expire(self, is_kept: Mask, keep_days: float) -> Mask:
        """Drops old writes, and says which rows of the source are recent. Tombstones never expire,
        as a longer `keep_days` would then bring their rows back."""
        written = {
            key: write.time if (time := time_of(self.table, key)) is None else time
            for key, write in self.written.items()
            if write.data is not None
        }
        times = times_of(self.table, self.source)
        self.oldest = oldest_kept(np.append(times[is_kept], list(written.values())), keep_days)
        self._drop(key for key, time in written.items() if time < self.oldest)
        return ~(times < self.oldest)
