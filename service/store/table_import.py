"""Plans the import of one table.

Rows that no write has touched are compared by their hashes, in arrays. The others go through the
rule of merge.py one by one.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.records import Rows
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store.erased_interactions import find_erased, hashes_name, read_erased
from feat2vec.service.store.file_sizes import FileSizes
from feat2vec.service.store.hashed_source import NO_FILE, HashedSource, read_untouched
from feat2vec.service.store.interaction_merge import InteractionMerge
from feat2vec.service.store.interactions import read_record
from feat2vec.service.store.row_merge import RowMerge
from feat2vec.service.store.rows import Row, select_rows
from feat2vec.service.store.schema_changes import Former, carry_over, is_rekeyed
from feat2vec.service.store.tables import records

WHOLE_SOURCE = ""
Changes = tuple[str, Iterable[Sequence[Any]]]
"""A `table_name`, and rows to stage under it."""


class Counts(NamedTuple):
    added: int
    changed: int
    deleted: int
    differing: int
    """Written values that still differ from the source."""
    reset: int
    """Written values that `source_wins` replaces."""


class TablePlan:
    def __init__(
        self,
        connection: sa.Connection,
        name: str,
        rule: RowMerge,
        former: Former,
        rows: Rows,
        exported: Exported,
    ) -> None:
        self._name, self._rule, self._table, self._former = name, rule, rule.table, former
        self.file_sizes = FileSizes(connection, name, exported.sizes)
        self._before = read_untouched(connection, name)
        is_touched = records.c.revision.is_not(None) | records.c.erased_revision.is_not(None)
        self._touched = {row.key: row for row in select_rows(connection, records, name, is_touched)}
        written = carry_over(rule.old, rule.table, self._touched.values())

        self._hashes_of_erased: list[Row] = []
        self._interactions: InteractionMerge | None = None
        if rule.table.refs:
            rows, exported = self._settle_interactions(connection, rows, exported, written)
        self._source = HashedSource(rule.table, rows, exported)
        self._merged = {
            key: rule.merged(written.get(key, Row(key)), self._source)
            for key in sorted(self._touched.keys() | written.keys())
        }

        now, before = self._source.hashes, self._before
        self._is_plain, self._was_plain = ~now.has_key(self._merged), ~before.has_key(self._merged)
        self._gone = np.flatnonzero(self._was_plain & ~before.has_key(now.keys))
        is_same = np.isin(now.versions ^ now.files, before.versions ^ before.files)
        # In the order of their keys, in which a B-tree fills fastest.
        self._to_store = now.keys.order[(self._is_plain & ~is_same)[now.keys.order]]
        self._rewritten = [r for key, r in self._merged.items() if r != self._touched.get(key)]
        self.counts = Counts(*self._count_changes(), rule.differing, rule.reset)

    @cached_property
    def rows(self) -> Rows:
        """The table after the import. Written rows come last, in the order of writing."""
        written = [row for row in self._merged.values() if row.revision is not None]
        rows = self._source.rows.where(~self._source.hashes.has_key(row.key for row in written))
        live = sorted((row.time, row.key, row.data) for row in written if row.data is not None)
        reread = ((key, read_record(self._table, data, at)) for at, key, data in live)
        return Rows.of(self._table, chain(rows.keyed(), reread)) if live else rows

    @cached_property
    def added(self) -> Rows:
        """The rows that are new to the source and will be imported."""
        now = self._source.hashes
        known = (key for key, row in self._touched.items() if row.source_digest is not None)
        is_known = now.has_key(self._before.keys) | now.has_key(known)
        return self._source.rows.where(~is_known & ~self._is_deleted)

    @cached_property
    def files(self) -> dict[str, tuple[int, int]]:
        """For each file of a glob that the last import read too, its rows then and now, without
        deleted and expired ones. Any other source is one entry, `WHOLE_SOURCE`."""
        if not self._table.stored or is_rekeyed(self._rule.old, self._table):
            return {}
        then, now = (
            self._rows_by_file_before(),
            _tally(self._source.hashes.files[~self._is_deleted]),
        )
        if then[NO_FILE] or not self._source.files:
            return {WHOLE_SOURCE: (then.total(), now.total())} if then.total() else {}
        files = self._source.files.items()
        return {file.name: (then[digest], now[digest]) for digest, file in files if then[digest]}

    @cached_property
    def left_with_files(self) -> int:
        """How many rows are deleted because their whole file has left the glob."""
        gone = _tally(self._before.files[self._gone])
        emptied = (self._touched.get(row.key) for row in self._rewritten if row.data is None)
        gone.update(row.source_file for row in emptied if row and row.data)
        return sum(count for file, count in gone.items() if file and file not in self._source.files)

    @property
    def has_changes(self) -> bool:
        return bool(
            self._gone.size or self._to_store.size or self._rewritten or self._hashes_of_erased
        )

    def changes(self) -> list[Changes]:
        return [
            (self._name, zip(self._before.keys.take(self._gone))),
            (self._name, self._source.to_store(self._to_store)),
            (self._name, self._rewritten),
            (hashes_name(self._name), self._hashes_of_erased),
            self.file_sizes.changes(),
        ]

    def merge_again(self, rows: list[Row]) -> list[Row]:
        """What to stage for rows that were written since the plan was made."""
        written = carry_over(self._rule.old, self._table, rows)
        every = {row.key: Row(row.key) for row in rows} | written
        return [self._rule.merged(row, self._source) for row in every.values()]

    def _settle_interactions(
        self, connection: sa.Connection, rows: Rows, exported: Exported, written: dict[str, Row]
    ) -> tuple[Rows, Exported]:
        """Takes from the source, and from `written`, what the merge by key must not see."""
        erased = [read_erased(connection, target) for target in self._table.refs.values()]
        is_erased, self._hashes_of_erased = find_erased(
            connection, self._name, self._table, self._former, rows, exported, erased
        )
        rows, exported = rows.where(~is_erased), exported.where(~is_erased)
        deleted = [{key for key, until in ids.items() if until == math.inf} for ids in erased]
        self._interactions = InteractionMerge(self._table, rows, exported, written)
        is_kept = self._interactions.settle(self._before.keys, deleted, self._rule.outlives)
        return rows.where(is_kept), exported.where(is_kept)

    @cached_property
    def _is_deleted(self) -> Mask:
        return self._source.hashes.has_key(k for k, row in self._merged.items() if row.data is None)

    def _count_changes(self) -> tuple[int, int, int]:
        now, before = self._source.hashes, self._before
        is_changed = self._is_plain & ~np.isin(now.versions, before.versions)
        added = int((is_changed & ~now.has_key(before.keys)).sum())
        changed, deleted = int(is_changed.sum()) - added, len(self._gone)
        others = np.flatnonzero(~self._was_plain)
        digests = dict(zip(before.keys.take(others), before.digests[others].tolist()))
        digests |= {key: fingerprint(row.data) for key, row in self._touched.items() if row.data}
        for row in self._rewritten:
            if row.data is None:
                deleted += row.key in digests
            elif row.key not in digests:
                added += 1
            else:
                changed += digests[row.key] != fingerprint(row.data)
        return added, changed, deleted

    def _rows_by_file_before(self) -> Counter[int | None]:
        before, rules = self._before, self._interactions
        imported = [r for r in self._touched.values() if r.data and r.source_digest is not None]
        touched = [(row.key, row.source_file or NO_FILE) for row in imported]
        counts = _tally(before.files) + Counter(file for _, file in touched)
        if rules and self._table.keep_days is not None:
            gone = zip(before.keys.take(self._gone), before.files[self._gone].tolist())
            counts.subtract(file for key, file in chain(gone, touched) if rules.is_expired(key))
        return counts


def _tally(files: Ints) -> Counter[int | None]:
    distinct, counts = np.unique(files, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist())))
