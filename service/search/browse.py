"""Finds stored records for a person who types an id or a few words."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints
from feat2vec.model.records import Record
from feat2vec.model.schema import Table
from feat2vec.service.index.folded import (
    folded_columns,
    folded_fields,
    joined_words,
    split_words,
    text_of,
)
from feat2vec.service.index.segment import Segment
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import LiveSegment

MIN_SHORTLIST = 100
MAX_SCANNED_WORDS = 6
"""Each costs a pass over the table's text. Further words are checked in the shortlist."""
MAX_GRADED_CHARACTERS = 1000
"""In a longer value, words count as found `INSIDE`, as splitting it would be slow."""
WHOLE_TITLE = 0
_BRACKETS = re.compile(r"\([^()]*\)")

Place = tuple[Segment, int]


class Fit(IntEnum):
    """How well a value fits the words that were typed, best first."""

    WHOLE = 0
    WORDS = 1
    BEGINNINGS = 2
    INSIDE = 3
    NONE = 4


class _Rank(NamedTuple):
    """Sorts the best match first."""

    grade: int
    minus_likes: float
    title_length: int
    id: str


def fit_of(words: Sequence[str], value: str) -> Fit:
    joined = joined_words(value)
    if not all(word in joined for word in words):
        return Fit.NONE
    if len(value) > MAX_GRADED_CHARACTERS:
        return Fit.INSIDE
    letters = sorted("".join(words))
    # A title may end in a year or a translation: `It (2017)`.
    if any(sorted("".join(split_words(v))) == letters for v in (value, _BRACKETS.sub("", value))):
        return Fit.WHOLE
    own = {*split_words(value), *joined.split()}
    if own.issuperset(words):
        return Fit.WORDS
    is_begun = all(any(each.startswith(word) for each in own) for word in words)
    return Fit.BEGINNINGS if is_begun else Fit.INSIDE


def title_field(table: Table) -> str | None:
    """The field by which people know a record."""
    texts = [name for name, field in table.stored.items() if field.is_text]
    categories = [name for name, field in table.stored.items() if field.type == "category"]
    called_so = [n for n in (*texts, *categories) if n.lower() in ("title", "name")]
    ending_so = [name for name in texts if name.lower().endswith(("title", "name"))]
    return next(iter(called_so + ending_so + texts), None)


def browse(snapshot: Snapshot, table: str, text: str, limit: int) -> list[dict[str, Any]]:
    """The records with this id or with all these words, best match first. With no text, an even
    sample of the table."""
    view = snapshot.views[table]
    if text:
        places = _find(snapshot, table, text, limit)
    else:
        step = max(len(view) // limit, 1)
        places = [
            (p.segment, row) for p in view.parts for row in np.flatnonzero(p.live)[::step].tolist()
        ]
    return [_match(snapshot.schema.tables[table], *place) for place in places[:limit]]


def look_up(snapshot: Snapshot, table: str, ids: Sequence[str]) -> list[dict[str, Any]]:
    """In the order of `ids`, without those that are unknown."""
    places = filter(None, map(snapshot.views[table].find, ids))
    return [_match(snapshot.schema.tables[table], *place) for place in places]


def _match(table: Table, segment: Segment, row: int) -> dict[str, Any]:
    return {
        "id": segment.id(row),
        "record": {table.id: segment.id(row)} | segment.record(row),
        "embedding": segment.vectors[row] if segment.known[row] else None,
    }


def _find(snapshot: Snapshot, name: str, text: str, limit: int) -> list[Place]:
    view, table, words = snapshot.views[name], snapshot.schema.tables[name], split_words(text)
    title, ranks = title_field(table), dict[Place, _Rank]()
    for part in view.parts if words else ():
        segment, likes = part.segment, _likes(snapshot, name, part.segment)
        for row in set(_shortlist(part, table, words, likes, max(limit, MIN_SHORTLIST))):
            record = segment.record(row) | {str(table.id): segment.id(row)}
            if (grade := _grade(table, title, record, words)) is not None:
                length = len(text_of(record.get(title or "")))
                ranks[segment, row] = _Rank(grade, -likes[row], length, segment.id(row))
    places = sorted(ranks, key=ranks.__getitem__)
    if exact := view.find(text) or view.find(text.strip()):
        # Who types `2012` means the film of that name, and only then the one with that id.
        follows_title = any(ranks[p].grade == WHOLE_TITLE and p != exact for p in places[:1])
        places = [place for place in places if place != exact]
        places.insert(int(follows_title), exact)
    return places


def _likes(snapshot: Snapshot, table: str, segment: Segment) -> Floats:
    counts = (segment.arrays[r.counts_key] for r in snapshot.relations if r.items == table)
    return sum(counts, np.zeros(len(segment), np.float32))


def _shortlist(
    part: LiveSegment, table: Table, words: Sequence[str], likes: Floats, size: int
) -> Iterator[int]:
    """Rows that hold the words. A whole value is the shortest that can hold them, so each field's
    shortest values are taken, besides the most liked records."""
    columns, anywhere = folded_columns(part.segment, table), part.live
    in_field = dict.fromkeys(columns, part.live)
    for word in sorted(dict.fromkeys(words), key=len, reverse=True)[:MAX_SCANNED_WORDS]:
        found = {name: column.containing(word) for name, column in columns.items()}
        in_field = {name: mask & found[name] for name, mask in in_field.items()}
        anywhere = anywhere & np.logical_or.reduce(list(found.values()))
    for name, mask in in_field.items():
        rows = np.flatnonzero(mask)
        yield from _lowest(rows, columns[name].lengths(rows) + 1 / (2 + likes[rows]), size)
        yield from _lowest(rows, -likes[rows], size)
    rows = np.flatnonzero(anywhere)
    yield from _lowest(rows, -likes[rows], size)


def _lowest(rows: Ints, keys: AnyArray, count: int) -> list[int]:
    return list(
        (rows[np.argpartition(keys, count)[:count]] if len(rows) > count else rows).tolist()
    )


def _grade(table: Table, title: str | None, record: Record, words: Sequence[str]) -> int | None:
    """From the best: the whole title; the whole id; words of either, and then their beginnings;
    words anywhere, by their fit. None if a word is absent."""
    texts = {name: text_of(record.get(name)) for name in folded_fields(table)}
    in_title, in_id = (fit_of(words, texts.get(name or "", "")) for name in (title, table.id))
    if in_title == Fit.WHOLE:
        return WHOLE_TITLE
    if in_id == Fit.WHOLE:
        return 1
    if (in_either := min(in_title, in_id)) <= Fit.BEGINNINGS:
        return 1 + in_either
    fit = fit_of(words, " ".join(texts.values()))
    return None if fit == Fit.NONE else 4 + 2 * fit + (in_title == Fit.NONE)
