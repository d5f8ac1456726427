"""Free text, in any script."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from feat2vec.model.arrays.types import Ints
from feat2vec.model.fields.base import clean_text
from feat2vec.model.fields.category import Textual
from feat2vec.model.fields.encoders import Components, Encoder, Vocabulary
from feat2vec.model.fields.markup import without_markup
from feat2vec.model.fields.spelling import NO_SPELLING, with_ngrams
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.fields.words import tagged_words, without_accents, words

MAX_TOKENS = 300_000
MAX_SEQUENCE = 250
LEADING_WORDS = 5
"""With bigrams, this many leading words also get a start-of-text token (`^ word`), because a title
or verdict often comes first."""


class Text(Textual):
    type: Literal["text"] = "text"
    ngrams: Literal[1, 2] | None = None
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    init: str | None = None
    freeze: bool = False
    tags: str | None = None
    tagger: str | Literal[False] = "en_core_web_sm"

    extractors: ClassVar[tuple[str, ...]] = ("bag", "cnn", "pretrained")
    is_text: ClassVar[bool] = True

    @pydantic.model_validator(mode="after")
    def _check_init(self) -> Self:
        if self.init is None and (self.freeze or self.tags):
            raise ValueError("`freeze` and `tags` need `init`")
        if self.init is not None and (self.extractor not in ("bag", "cnn") or self.ngrams == 2):
            raise ValueError("`init` is for the single words of the extractors bag and cnn")
        return self

    @property
    def has_tokens(self) -> bool:
        return self.extractor != "pretrained"

    @property
    def is_bag_of_words(self) -> bool:
        return self.extractor == "bag"

    @property
    def is_multi_token(self) -> bool:
        return self.has_tokens

    @property
    def has_open_vocabulary(self) -> bool:
        return self.has_tokens and self.init is None

    @property
    def is_frozen(self) -> bool:
        return self.freeze

    @property
    def word_vectors_path(self) -> str | None:
        return self.init

    @property
    def tag_attribute(self) -> str | None:
        return self.tags

    @property
    def tagger_pipeline(self) -> str | None:
        return self.tagger if self.tags and self.tagger else None

    @property
    def pretrained_model(self) -> str | None:
        return self.model if self.extractor == "pretrained" else None

    def with_supervised_defaults(self) -> Self:
        """Turns on bigrams: a label often depends on one ("not good"), similarity seldom does."""
        if self.ngrams is None and self.init is None:
            return self.model_copy(update={"ngrams": 2})
        return self

    def parse(self, raw: Any) -> str | None:
        if raw is None or raw == []:
            return None
        text = clean_text(raw)
        return None if self._is_missing(text.strip()) else text

    def keys(self, value: Any) -> Sequence[str]:
        return (normalize("NFC", value.strip()),)

    def tokens(self, value: str, is_format_1: bool = False) -> list[str]:
        """The vocabularies of format 1 keep markup and accents. A corpus's words keep accents."""
        if not is_format_1:
            value = without_markup(value)
            value = value if value.isascii() or self.init else without_accents(value)
        found = tagged_words(value) if self.tags else words(value)
        if self.extractor != "bag":
            return found[: MAX_SEQUENCE * (2 if self.tags else 1)]
        if self.ngrams == 2:
            found += [*map(" ".join, pairwise(found)), *map("^ {}".format, found[:LEADING_WORDS])]
        return list(dict.fromkeys(found))

    def spelling(self, token: str) -> str:
        return NO_SPELLING if " " in token else with_ngrams(token)  # a bigram's words count already

    def vocabulary(self, tokens: Sequence[str], counts: Ints, records: int) -> dict[str, Any]:
        # A bigram that occurs only once would just overfit its record.
        is_pair = np.array([" " in token for token in tokens], bool)
        rows = np.flatnonzero(counts >= np.maximum(1 + is_pair, self.min_count))
        rows = rows[np.argsort(-counts[rows], kind="stable")[:MAX_TOKENS]]
        kept = sorted(rows.tolist(), key=tokens.__getitem__)
        state: dict[str, Any] = {"tokens": [tokens[row] for row in kept], "accents": False}
        if self.extractor == "bag":
            state["weights"] = np.log1p(records / counts[kept]).round(3).tolist()  # IDF
        return state

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        return Components.centred(values)

    def encoder(self, state: dict[str, Any]) -> Encoder:
        if not self.has_tokens:
            return Components(state)
        split = (
            partial(self.tokens, is_format_1=True) if state.get("accents", True) else self.tokens
        )
        return Vocabulary(state, split, has_bigrams=self.ngrams == 2)
