"""Free text, in any script."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Literal
from unicodedata import normalize

import regex

from feat2vec.model.fields.base import clean_text
from feat2vec.model.fields.category import Textual
from feat2vec.model.fields.encoders import Components, Encoder, Vocabulary

MOST_TOKENS = 300_000
LONGEST_SEQUENCE = 250

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(
    rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+|\p{{So}})", regex.V1
)
_ASCII_WORDS = re.compile(r"[a-z0-9]+")


def words(text: str) -> list[str]:
    """Lower-case words. Scripts without spaces give their characters and pairs of them."""
    if text.isascii():
        return _ASCII_WORDS.findall(text.lower())
    found: list[str] = []
    for unspaced, word in _RUNS.findall(normalize("NFKC", text).casefold()):
        found += [word] if word else [*unspaced, *map("".join, pairwise(unspaced))]
    return found


class Text(Textual):
    type: Literal["text"] = "text"
    ngrams: Literal[1, 2] | None = None
    model: str = "sentence-transformers/all-MiniLM-L6-v2"

    extractors: ClassVar[tuple[str, ...]] = ("bag", "cnn", "pretrained")

    def parse(self, raw: Any) -> str | None:
        if raw is None or raw == []:
            return None
        text = clean_text(raw)
        return None if self._is_missing(text.strip()) else text

    def keys(self, value: Any) -> Sequence[str]:
        return (normalize("NFC", value.strip()),)

    def tokens(self, text: str) -> list[str]:
        found = words(text)
        if self.extractor != "bag":
            return found[:LONGEST_SEQUENCE]
        if self.ngrams == 2:
            found += map(" ".join, pairwise(found.copy()))
        return list(dict.fromkeys(found))

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        if self.extractor == "pretrained":
            return Components.centred(values)
        counts = Vocabulary.count(map(self.tokens, values))
        # A pair that occurs once could only memorise its record.
        kept = sorted(token for token, count in counts.items() if count > 1 or " " not in token)
        if len(kept) > MOST_TOKENS:
            kept = sorted(sorted(kept, key=counts.__getitem__, reverse=True)[:MOST_TOKENS])
        if self.extractor != "bag":
            return {"tokens": kept}
        rarity = [round(math.log1p(len(values) / counts[token]), 3) for token in kept]
        return {"tokens": kept, "weights": rarity}

    def encoder(self, state: dict[str, Any]) -> Encoder:
        if self.extractor == "pretrained":
            return Components(state)
        return Vocabulary(state, self.tokens)
