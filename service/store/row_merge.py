"""Applies the rule of merge.py to rows of the database."""

from dataclasses import dataclass

from feat2vec.model.records import Record
from feat2vec.model.schema import Table
from feat2vec.service.store import merge, revision_1
from feat2vec.service.store.hashed_source import HashedSource
from feat2vec.service.store.interactions import second_ref_of
from feat2vec.service.store.merge import Stored
from feat2vec.service.store.rows import NO_DIGEST, Row, file_digest


@dataclass
class RowMerge:
    table: Table
    old: Table
    """The table at the last import."""
    source_wins: bool
    differing: int = 0
    """Of the rows so far, the written values that stay although the source's differ."""
    reset: int = 0
    """Those that go only because of `source_wins`."""

    def merged(self, row: Row, source: HashedSource) -> Row:
        """The row after the import. It is empty if it is to be removed."""
        at = source.position(row.key)
        record = None if at is None else source.documents[at]
        exported = source.exported_without(row) if at is None else source.exported.of(at)
        before = self._stored(row, record)
        after = merge.merge(before, record, exported, self.source_wins)
        self.differing += (differing := merge.differing(after, record))
        if self.source_wins:
            self.reset += merge.differing(merge.merge(before, record, exported), record) - differing

        row = row._replace(source_digest=None, source_file=None)
        if after is None or after == Stored(record, is_in_source=True):
            row = row._replace(revision=None, written_at=None)
        if after is None:
            return row._replace(data=None, second_ref=None, writes=None)
        if at is not None:
            digest = NO_DIGEST if after.values is None else int(source.hashes.digests[at])
            file = file_digest(source.exported.file(at))
            row = row._replace(source_digest=digest, source_file=file)
        return row._replace(second_ref=second_ref_of(self.table, row.key)).holding(after)

    def outlives(self, row: Row, record: Record, exported: float) -> bool:
        """Whether all that was written stays, given the source's record."""
        before = self._stored(row, record)
        after = merge.merge(before, record, exported, self.source_wins)
        assert before and after
        return after.values is None or len(after.writes) == len(before.writes)

    def _stored(self, row: Row, record: Record | None) -> Stored | None:
        if row.is_tombstone:  # with the fields that the table has now
            return merge.delete(None, self.table.stored, row.time)
        stored = row.stored(self.old)
        if stored is None or record is None or row.source_digest in (None, NO_DIGEST):
            return stored
        can_patch = self.table.id is not None
        return revision_1.narrow_writes(stored, row.source_digest, record, can_patch)
