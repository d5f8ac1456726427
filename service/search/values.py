"""The values that a field holds, for a person who chooses one to filter by."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import Ints
from feat2vec.model.records import reread
from feat2vec.model.schema import Table
from feat2vec.service.index.filters import check_comparable
from feat2vec.service.index.folded import folded_columns, split_words
from feat2vec.service.index.segment import Segment
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import LiveSegment
from feat2vec.service.search.browse import MAX_SCANNED_WORDS, Fit, fit_of

MAX_CANDIDATES = 1000
"""So many of the commonest values are read, and so many of the shortest."""


def field_values(snapshot: Snapshot, table: str, field: str, text: str, limit: int) -> list[Any]:
    """The values with all the words of `text`: the best fit first, and then the commonest."""
    spec, words, counts = snapshot.schema.tables[table], split_words(text), Counter[Any]()
    check_comparable(spec, field)
    for part in snapshot.views[table].parts:
        for value, count in _counted(part, spec, field, words):
            counts[value] += count
    fits = {value: fit_of(words, str(value)) if words else Fit.WHOLE for value in counts}
    best = sorted(counts, key=lambda value: (fits[value], -counts[value], value))[:limit]
    return [{"value": value, "count": counts[value]} for value in best if fits[value] != Fit.NONE]


def field_range(snapshot: Snapshot, table: str, field: str) -> list[Any] | None:
    """The lowest and the highest value of a number or a date."""
    spec, ends = snapshot.schema.tables[table], []
    for part in snapshot.views[table].parts if check_comparable(spec, field).ordered else ():
        keys, rows = part.segment.column(field)
        if len(live := np.flatnonzero(part.live[rows])):
            positions = live[[keys[live].argmin(), keys[live].argmax()]]
            ends += [_value(part.segment, spec, field, rows, at) for at in positions]
    return [min(ends), max(ends)] if ends else None


def _counted(
    part: LiveSegment, table: Table, field: str, words: Sequence[str]
) -> Iterator[tuple[Any, int]]:
    """Values of the rows that hold the words. A list's other elements are among them."""
    column, holds_words = folded_columns(part.segment, table)[field], part.live
    for word in words[:MAX_SCANNED_WORDS]:
        holds_words = holds_words & column.containing(word)
    keys, rows = part.segment.column(field)
    chosen = np.flatnonzero(holds_words[rows])
    _, firsts, counts = np.unique(keys[chosen], return_index=True, return_counts=True)
    positions = chosen[firsts]
    commonest = np.argsort(-counts, kind="stable")[:MAX_CANDIDATES]
    shortest = np.argsort(column.lengths(rows[positions]), kind="stable")[:MAX_CANDIDATES]
    for at in np.union1d(commonest, shortest).tolist():
        yield _value(part.segment, table, field, rows, positions[at]), int(counts[at])


def _value(segment: Segment, table: Table, field: str, rows: Ints, position: int) -> Any:
    """Filter columns hold hashes, so the value at a position is read from its record."""
    value = reread(table, segment.record(rows[position]))[field]
    return value[position - rows.searchsorted(rows[position])] if isinstance(value, list) else value
