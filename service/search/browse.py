"""Finding records by what they say, for people rather than programs."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any
from unicodedata import normalize

import numpy as np
import orjson

from feat2vec.model.records import Record
from feat2vec.service.index.segment import Segment
from feat2vec.service.index.snapshot import Part, Snapshot

CONSIDERED = 500


def browse(snapshot: Snapshot, table: str, text: str, limit: int) -> list[dict[str, Any]]:
    """Records with this id or with this text in a value, closest match first. With no text,
    an even sample of the table."""
    view, id_name = snapshot.views[table], snapshot.schema.tables[table].id
    parts = [part for part in (view.recent, view.base) if part]
    if text:
        wanted = _plain(text)
        places = chain.from_iterable(_mentions(part, text) for part in parts)
        found = {
            s.id(row): (s, row)
            for s, row in chain(filter(None, [view.find(text)]), islice(places, CONSIDERED))
        }
        fits = {
            key: 0 if key == text else _fit(s.record(row), wanted)
            for key, (s, row) in found.items()
        }
        chosen = [found[key] for key in sorted(fits, key=fits.__getitem__) if fits[key] < np.inf]
    else:
        step = max(len(view) // limit, 1)
        chosen = [
            (p.segment, row) for p in parts for row in np.flatnonzero(p.current)[::step].tolist()
        ]
    return [
        {
            "id": segment.id(row),
            "record": {id_name: segment.id(row)} | segment.record(row),
            "embedding": segment.vectors[row] if segment.arrays["known"][row] else None,
        }
        for segment, row in chosen[:limit]
    ]


def _mentions(part: Part, text: str) -> Iterator[tuple[Segment, int]]:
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
    for start in range(0, len(part.segment), 2000):  # in pieces, as a search holds up all threads
        position, end = offsets[start], offsets[min(start + 2000, len(part.segment))]
        while match := pattern.search(documents, position, end):
            row = int(offsets.searchsorted(match.start(), "right")) - 1
            position = offsets[row + 1]
            if part.current[row]:
                yield part.segment, row


def _fit(record: Record, wanted: str) -> float:
    """The length of the shortest value that holds the text: a title beats a plot."""
    values = chain.from_iterable(v if isinstance(v, list) else [v] for v in record.values())
    texts = (_plain(str(value)) for value in values if not str(value).startswith("data:"))
    return min((len(text) for text in texts if wanted in text), default=np.inf)


def _plain(text: str) -> str:
    return normalize("NFC", text).lower()
