"""A source's rows with their hashes, by which an import finds what has changed."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from feat2vec.model.arrays.columns import CHUNK, Column, ColumnWriter, chunked, fingerprint, hashes
from feat2vec.model.arrays.disk import DiskArray, slices
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.records import Rows, to_json
from feat2vec.model.schema import Table
from feat2vec.model.sources.exported import Exported
from feat2vec.service.store.rows import Row, file_digest
from feat2vec.service.store.tables import records

NO_FILE = 0


class Hashes(NamedTuple):
    """Keys, and for each its `Row.source_digest` and `Row.source_file`."""

    keys: Column
    digests: Ints
    files: Ints

    @property
    def versions(self) -> Ints:
        return self.keys.hashes ^ self.digests

    def has_key(self, keys: Column | Iterable[str]) -> Mask:
        return np.isin(self.keys.hashes, keys.hashes if isinstance(keys, Column) else hashes(keys))


def read_untouched(connection: sa.Connection, name: str) -> Hashes:
    """The stored rows that hold nothing but what the last import wrote."""
    c, keys, digests, files = records.c, ColumnWriter(), DiskArray(np.int64), DiskArray(np.int64)
    query = sa.select(c.key, c.source_digest, c.source_file)
    query = query.where(c.table_name == name, c.revision.is_(None), c.erased_revision.is_(None))
    for chunk in chunked(connection.execute(query.execution_options(yield_per=10_000))):
        keys.extend(key for key, _, _ in chunk)
        digests.append([digest for _, digest, _ in chunk])
        files.append([file or NO_FILE for _, _, file in chunk])
    return Hashes(keys.finish(), digests.finish(), files.finish())


class HashedSource:
    def __init__(self, table: Table, rows: Rows, exported: Exported) -> None:
        self.rows, self.exported, self._table = rows, exported, table
        self.files = {file_digest(file): file for file in exported.files}
        documents, digests = ColumnWriter(), DiskArray(np.int64)
        for texts in chunked(map(to_json, rows.records())):
            documents.extend_json(texts)
            digests.append(hashes(texts))
        self.documents = documents.finish()
        """Each record as it is stored."""
        files = np.broadcast_to(np.int64(NO_FILE), len(rows))
        if exported.file_of_row is not None:
            files = np.array(list(self.files), np.int64)[exported.file_of_row]
        self.hashes = Hashes(rows.keys, digests.finish(), files)

    def position(self, key: str) -> int | None:
        wanted, (ordered, order) = fingerprint(key), self._by_hash
        at = int(ordered.searchsorted(wanted))
        return int(order[at]) if at < len(order) and ordered[at] == wanted else None

    def exported_without(self, row: Row) -> float:
        """The time of the export that lacks a row. For a file that left, the newest file's."""
        if row.source_file is None or not self.files:
            return self.exported.earliest
        if row.source_file in self.files:
            return self.files[row.source_file].exported
        return self.exported.latest

    def to_store(self, positions: Ints) -> Iterator[tuple[Any, ...]]:
        """The first fields of each `Row`."""
        parts = map(self.documents.take(positions).json, slices(len(positions), CHUNK))
        texts = (str(document, "utf-8") for part in parts for document in part)
        refs, (keys, digests, files) = list(self._table.refs), self.hashes
        return zip(
            keys.take(positions),
            texts,
            self.rows.columns[refs[-1]].take(positions) if refs else repeat(None),
            digests[positions].data,
            files[positions].data if self.files else repeat(None),
        )

    @cached_property
    def _by_hash(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.rows.keys.hashes)
        return self.rows.keys.hashes[order], order
