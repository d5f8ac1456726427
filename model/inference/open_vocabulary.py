"""Encodes a value whose words or categories training may never have seen."""

import math
from collections.abc import Iterator
from typing import Any

from feat2vec.model.arrays.bags import Bag
from feat2vec.model.fields import Field
from feat2vec.model.fields.encoders import Vocabulary

MAX_UNKNOWN_TOKENS = 64
"""Unknown tokens past this many in one value are skipped, which bounds a request's work."""
MIN_PART = 4
"""The fewest letters of a known word that count as part of an unknown compound."""
MAX_COMPOUND = 64


class OpenVocabulary:
    """Like `Vocabulary.encode`, but an unknown token adds the hashed rows of its spelling.

    `first_hash_row` is where those rows start, counted from the field's own first row. `scale`
    multiplies their weights. `with_known=False` leaves the known tokens to a torch extractor.
    """

    def __init__(
        self,
        field: Field,
        vocabulary: Vocabulary,
        first_hash_row: int,
        scale: float,
        with_known: bool,
    ) -> None:
        self._field, self._vocabulary = field, vocabulary
        self._first_hash_row, self._scale, self._with_known = first_hash_row, scale, with_known
        self._max_idf = max(vocabulary.idf or [1.0])

    def encode(self, value: Any) -> Bag:
        vocabulary = self._vocabulary
        tokens = vocabulary.split(value)
        found = list(map(vocabulary.rows.get, tokens))
        if None not in found and self._with_known:
            return vocabulary.weighted(found)
        rows = [row for row in found if row is not None] if self._with_known else []
        unknown = [token for token, row in zip(tokens, found) if row is None][:MAX_UNKNOWN_TOKENS]
        if vocabulary.idf is None:
            weights, unknown_weight = [1.0] * len(rows), self._scale
        else:
            rows += [row for word in unknown for row in self._known_parts(word)]
            weights = [vocabulary.idf[row] for row in rows]
            length = math.hypot(*weights, self._max_idf * len(unknown) ** 0.5)
            weights = [weight / length for weight in weights]
            unknown_weight = self._scale * self._max_idf / length
        for token in unknown:
            hash_rows, hash_weights = self._field.spelling(token)
            rows += [row + self._first_hash_row for row in hash_rows]
            weights += [weight * unknown_weight for weight in hash_weights]
        return rows, weights

    def _known_parts(self, word: str) -> Iterator[int]:
        """The rows of the longest known words that end and begin it: `damen`, `fahrrad`."""
        if " " in word or len(word) > MAX_COMPOUND:
            return
        known, lengths = self._vocabulary.rows, range(len(word) - 1, MIN_PART - 1, -1)
        for parts in ((word[-n:] for n in lengths), (word[:n] for n in lengths)):
            if part := next(filter(known.__contains__, parts), None):
                yield known[part]
