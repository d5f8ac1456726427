"""Substring search over stored records, for the explorer page."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import orjson

from feat2vec.model.fields.unicode import normalize
from feat2vec.model.records import Record
from feat2vec.service.index.segment import Segment
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import LiveSegment

MAX_MATCHES = 500
"""The scan stops after this many matches, and only those are ranked."""


def browse(snapshot: Snapshot, table: str, text: str, limit: int) -> list[dict[str, Any]]:
    """Records with this id or with this text in a value, closest match first. With no text,
    an even sample of the table."""
    view, id_name = snapshot.views[table], snapshot.schema.tables[table].id
    parts = view.parts
    if text:
        wanted = _normalised(text)
        places = chain.from_iterable(_rows_containing(part, text) for part in parts)
        found = {
            s.id(row): (s, row)
            for s, row in chain(filter(None, [view.find(text)]), islice(places, MAX_MATCHES))
        }
        lengths = {
            key: 0 if key == text else _shortest_match_length(s.record(row), wanted)
            for key, (s, row) in found.items()
        }
        chosen = [
            found[key] for key in sorted(lengths, key=lengths.__getitem__) if lengths[key] < np.inf
        ]
    else:
        step = max(len(view) // limit, 1)
        chosen = [
            (p.segment, row) for p in parts for row in np.flatnonzero(p.live)[::step].tolist()
        ]
    return [
        {
            "id": segment.id(row),
            "record": {id_name: segment.id(row)} | segment.record(row),
            "embedding": segment.vectors[row] if segment.arrays["known"][row] else None,
        }
        for segment, row in chosen[:limit]
    ]


def _rows_containing(part: LiveSegment, text: str) -> Iterator[tuple[Segment, int]]:
    """Searches the stored JSON as bytes, which needs no index and no decoding."""

    def either_case(letter: str) -> bytes:
        forms = (
            normalize(form, cased)
            for form in ("NFC", "NFD")
            for cased in (letter.lower(), letter.upper())
        )
        return b"(?:%s)" % b"|".join(
            re.escape(orjson.dumps(form)[1:-1]) for form in dict.fromkeys(forms)
        )

    pattern = re.compile(b"".join(map(either_case, normalize("NFC", text))))
    documents, offsets = part.segment.arrays["records"].data, part.segment.arrays["records/offsets"]
    for start in range(0, len(part.segment), 2000):  # in chunks, as a regex search holds the GIL
        position, end = offsets[start], offsets[min(start + 2000, len(part.segment))]
        while match := pattern.search(documents, position, end):
            row = int(offsets.searchsorted(match.start(), "right")) - 1
            position = offsets[row + 1]
            if part.live[row]:
                yield part.segment, row


def _shortest_match_length(record: Record, wanted: str) -> float:
    """The length of the shortest value containing the text, so a title ranks above a long text."""
    values = chain.from_iterable(v if isinstance(v, list) else [v] for v in record.values())
    texts = (_normalised(str(value)) for value in values if not str(value).startswith("data:"))
    return min((len(text) for text in texts if wanted in text), default=np.inf)


def _normalised(text: str) -> str:
    return normalize("NFC", text).lower()
