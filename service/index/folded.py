"""Records' values without case, accents and punctuation, in which `/browse` looks for words."""

import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import AnyArray, Arrays, Ints, Mask
from feat2vec.model.fields.words import without_accents
from feat2vec.model.records import Record, reread
from feat2vec.model.schema import Table
from feat2vec.service.index.segment import Segment

_ASCII_PUNCTUATION = string.punctuation.encode()
_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]+")


class FoldedColumn(NamedTuple):
    """One field's folded text for all rows of a segment. A NUL ends each row's."""

    text: AnyArray
    offsets: Ints

    def containing(self, word: str) -> Mask:
        wanted, text = word.encode(), self.text
        found, last = np.zeros(len(self.offsets) - 1, bool), len(wanted) - 1
        for part in slices(len(text) - last):
            ends = text[part.start + last : part.stop + last]
            starts = part.start + np.flatnonzero((text[part] == wanted[0]) & (ends == wanted[-1]))
            for step in range(1, last):
                starts = starts[text[starts + step] == wanted[step]]
            found[self.offsets.searchsorted(starts, "right") - 1] = True
        return found

    def lengths(self, rows: Ints) -> Ints:
        return np.asarray(self.offsets[rows + 1] - self.offsets[rows])


def split_words(text: str) -> list[str]:
    """`Spider-Man` is `spider` and `man`."""
    return _PUNCTUATION.sub(" ", without_accents(text)).replace("\0", " ").split()


def joined_words(text: str) -> str:
    """`Spider-Man` is `spiderman`, which holds the words of both ways to type it."""
    return _PUNCTUATION.sub("", without_accents(text))


def text_of(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def folded_fields(table: Table) -> list[str]:
    return [str(table.id), *(name for name, field in table.stored.items() if field.is_comparable)]


def folded_arrays(table: Table, ids: Sequence[str], records: Sequence[Record]) -> Arrays:
    """The arrays of each field's `FoldedColumn`, as a segment stores them."""
    arrays: Arrays = {}
    for name in folded_fields(table):
        texts = ids if name == table.id else [text_of(record.get(name)) for record in records]
        # ASCII is folded for all rows at once, which is ten times faster.
        lines = "\0".join([*(t if t.isascii() else joined_words(t) for t in texts), ""]).encode()
        text = np.frombuffer(lines.lower().translate(None, _ASCII_PUNCTUATION), np.uint8)
        arrays[f"{name}/folded/text"] = text
        arrays[f"{name}/folded/offsets"] = np.append(0, np.flatnonzero(text == 0) + 1)
    return arrays


def folded_columns(segment: Segment, table: Table) -> dict[str, FoldedColumn]:
    """Index files hold them. Recent writes are folded when asked for, to keep writing fast."""

    def fold() -> Arrays:
        rows = range(len(segment))
        records = [reread(table, segment.record(row)) for row in rows]
        return folded_arrays(table, segment.ids(rows), records)

    arrays = segment.arrays
    if f"{table.id}/folded/text" not in arrays:
        arrays = segment.cache.get(b"folded", fold, lambda a: sum(v.nbytes for v in a.values()))
    return {
        name: FoldedColumn(arrays[f"{name}/folded/text"], arrays[f"{name}/folded/offsets"])
        for name in folded_fields(table)
    }
