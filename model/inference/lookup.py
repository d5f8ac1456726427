"""Looks up the embedding rows of records' values, also of tokens that training never saw."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feat2vec.model.fields import Field
from feat2vec.model.fields.encoders import Encoder, Vocabulary
from feat2vec.model.records import Record

UNKNOWN = -1
MAX_UNKNOWN_TOKENS = 64
"""Unknown tokens past this many in one value are skipped, which bounds a request's work."""
MIN_PART = 4
"""The fewest letters of a known word that count as part of an unknown compound."""
MAX_COMPOUND = 64


class Found(NamedTuple):
    """The values of some records, record after record and field after field."""

    rows: list[int]
    """Each value's rows in its field's table. An unknown token's is `UNKNOWN`."""
    ends: list[int]
    """Where each value ends in `rows`."""
    weights: list[float]
    """For the rows of values that are not tokens."""
    spellings: list[str]
    """For each `UNKNOWN`."""


class Lookup:
    """`spelled` are the fields in which an unknown token counts by its spelling. In the others it
    is dropped. Of the fields in `only_unknown`, a torch extractor reads the known tokens."""

    def __init__(
        self, encoders: Mapping[str, Encoder], spelled: Mapping[str, Field], only_unknown: set[str]
    ) -> None:
        self._encoders, self._spelled, self._only_unknown = encoders, spelled, only_unknown
        # Bound once, as the loop below runs for every value of every request.
        self._steps: list[tuple[str, Any, Any]] = [
            (name, encoder.split, encoder.rows.get)
            if isinstance(encoder, Vocabulary)
            else (name, encoder.encode, None)
            for name, encoder in encoders.items()
        ]

    def __call__(self, records: Sequence[Record]) -> Found:
        rows, ends, weights, spellings = found = Found([], [], [], [])
        for record in records:
            for name, read, row_of in self._steps:
                if (value := record.get(name)) is None:
                    pass
                elif row_of is None:
                    own_rows, own_weights = read(value)
                    rows += own_rows
                    weights += own_weights
                else:
                    own_rows = [*map(row_of, tokens := read(value))]
                    if None in own_rows or name in self._only_unknown:
                        own_rows = self._with_unknown(name, tokens, own_rows, spellings)
                    rows += own_rows
                ends.append(len(rows))
        return found

    def _with_unknown(
        self, name: str, tokens: Sequence[str], rows: list[int | None], spellings: list[str]
    ) -> list[int]:
        known = [] if name in self._only_unknown else [row for row in rows if row is not None]
        if (field := self._spelled.get(name)) is None:
            return known
        unknown = [token for token, row in zip(tokens, rows) if row is None][:MAX_UNKNOWN_TOKENS]
        spellings += map(field.spelling, unknown)
        if field.is_bag_of_words:
            known += [row for word in unknown for row in self._known_parts(name, word)]
        return known + [UNKNOWN] * len(unknown)

    def _known_parts(self, name: str, word: str) -> Iterator[int]:
        """The rows of the longest known words that end and begin it: `damen`, `fahrrad`."""
        vocabulary = self._encoders[name]
        assert isinstance(vocabulary, Vocabulary)
        if " " in word or len(word) > MAX_COMPOUND:
            return
        known, lengths = vocabulary.rows, range(len(word) - 1, MIN_PART - 1, -1)
        for parts in ([word[-n:] for n in lengths], [word[:n] for n in lengths]):
            if part := next(filter(known.__contains__, parts), None):
                yield known[part]
