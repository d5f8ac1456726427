"""What every field type provides."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pydantic

from feat2vec.model.arrays.types import AnyArray, Ints
from feat2vec.model.errors import BadInput, TooLarge, listed, show
from feat2vec.model.fields.encoders import Encoder, Vocabulary
from feat2vec.model.limits import LIMITS

Scalar = str | int | float

MISSING_MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "null", "NULL", "\\N"})
_GAPS = MISSING_MARKERS | {
    *("NaN", "nan", "NaT", "None", "-", "--", "–", "—", "0000-00-00", "0000-00-00 00:00:00"),
    *("#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")
WEIGHTED_SUMS = ("bag", "bins", "linear", "pretrained")
"""Extractors that are a weighted sum of embedding rows, which serving computes without torch."""
BUILT_IN_EXTRACTORS = (*WEIGHTED_SUMS, "cnn", "mlp")


class Section(pydantic.BaseModel):
    """A section of the config: immutable, and unknown keys are errors."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Field(Section):
    """A field type: its options in the config, and how its values are parsed and encoded.

    To add one, subclass this in a new module of this folder, give it `type: Literal["name"]`, and
    add it to `AnyField` in `fields/__init__.py`. Implement `parse`, and `keys` if filters should
    compare values. A type made of tokens then gets a vocabulary of its `tokens` (by default, its
    `keys`); any other implements `fit` and `encoder`. `Boolean` is the smallest example.

    Training and serving read the properties below. For `init` to propose the type, add it to
    `drafting/columns.py`.
    """

    type: str
    embed: bool = True
    weight: float | None = pydantic.Field(None, ge=0, le=1_000)
    extractor: str = "bag"
    min_count: int = pydantic.Field(1, ge=1)

    ordered: ClassVar[bool] = False
    """Whether range filters such as `$gt` are supported."""
    extractors: ClassVar[tuple[str, ...]] = ("bag",)
    """The built-in extractors that this type accepts."""
    is_text: ClassVar[bool] = False
    """Whether values are free text, which reports use as a record's title."""
    is_image: ClassVar[bool] = False
    """Whether values are images, which are large and slow to decode."""
    is_categorical: ClassVar[bool] = False
    """Whether each token is a whole value, so that evaluation can rank the vocabulary."""

    @pydantic.model_validator(mode="after")
    def _check_extractor(self) -> Self:
        if self.extractor in BUILT_IN_EXTRACTORS and self.extractor not in self.extractors:
            raise ValueError(f"the extractors for a {self.type} are: {listed(self.extractors)}")
        if self.min_count > 1 and not self.has_tokens:
            raise ValueError("`min_count` is for words and categories")
        return self

    @property
    def shape(self) -> str:
        """The type of stored values. If a new config changes it, they can no longer be read."""
        return self.type

    @property
    def is_comparable(self) -> bool:
        """Whether the type implements `keys`. If not, the only filter it supports is `$exists`."""
        return type(self).keys is not Field.keys

    @property
    def is_bag_of_words(self) -> bool:
        """Whether a value is encoded as an unordered set of IDF-weighted words."""
        return False

    @property
    def is_bag_of_categories(self) -> bool:
        """Whether a value's vector is the sum of one embedding for each category name."""
        return False

    @property
    def is_multi_token(self) -> bool:
        """Whether a value can hold several tokens, so that half of it can predict the rest."""
        return False

    @property
    def has_open_vocabulary(self) -> bool:
        """Whether a token that training never saw is embedded by its `spelling`."""
        return False

    @property
    def is_frozen(self) -> bool:
        """Whether training must leave the field's embedding table unchanged."""
        return False

    @property
    def word_vectors_path(self) -> str | None:
        """The corpus model whose word vectors initialise the embedding table, if any."""
        return None

    @property
    def tag_attribute(self) -> str | None:
        """The word attribute (such as `xpos`) that is embedded with each word, if any."""
        return None

    @property
    def tagger_pipeline(self) -> str | None:
        """The spaCy pipeline that tags values before they are tokenised, if any."""
        return None

    @property
    def pretrained_model(self) -> str | None:
        """The Hugging Face name or folder of the frozen encoder that reads values, if any."""
        return None

    @property
    def ref_table(self) -> str | None:
        """The table whose ids this field holds, if it is a `ref`."""
        return None

    @property
    def column_group(self) -> list[str] | None:
        """The source columns that are read together as one list value, if any."""
        return None

    def with_supervised_defaults(self) -> Self:
        """This field with the defaults that suit a table with a label."""
        return self

    def parse(self, raw: Any) -> Any:
        """The canonical JSON value to store and encode, or None if the value is missing."""
        raise NotImplementedError

    def parse_cell(self, raw: str, folder: Path) -> Any:
        """Like `parse`, for text from a source, which may name a file relative to `folder`."""
        return self.parse(raw)

    def infer_format(
        self, cells: Iterable[Scalar], separator: str | None, earlier: Self | None = None
    ) -> Self:
        """This field with options inferred from a whole column, such as whether dates put the day
        first. `cells` can be iterated repeatedly. `separator` is the CSV delimiter, if any.
        `earlier` is the same field as the last import read it."""
        return self

    def infer_from_value(self, value: Any) -> Self:
        """This field with any option that a source's first parsed value determines."""
        return self

    def check_inferred(self, column: str) -> None:
        """Raises if neither the config nor the source gave an option that the field needs."""

    @property
    def has_tokens(self) -> bool:
        """True if the encoder's state comes from `vocabulary`, False if it comes from `fit`."""
        return type(self).fit is Field.fit

    def tokens(self, value: Any) -> Sequence[Any]:
        return self.keys(value)

    def spelling(self, token: str) -> str:
        """How an open vocabulary hashes the token: see `spelling.py`."""
        raise NotImplementedError

    def vocabulary(self, tokens: Sequence[str], counts: Ints, records: int) -> dict[str, Any]:
        """The encoder's JSON state, from each token's count in `records` training records."""
        return {"tokens": sorted(compress(tokens, (counts >= self.min_count).tolist()))}

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        """The encoder's JSON state, from a sample of the values that are not missing."""
        raise NotImplementedError

    def encoder(self, state: dict[str, Any]) -> Encoder:
        return Vocabulary(state, self.tokens)

    def keys(self, value: Any) -> Sequence[str] | Sequence[float]:
        """What filters compare: numbers for an ordered field, else texts."""
        return ()

    def positions(self, values: Sequence[Any]) -> AnyArray:
        """For an ordered field, each value's key, or NaN if it is missing."""
        return np.array(values, np.float64)

    def parse_element(self, raw: Any) -> Any:
        """Like `parse`, for a value that stands for one element of a list field."""
        return self.parse(raw)


class Typed(Field):
    """A field whose values are not text, so that a word in their place can only mark a gap."""

    missing: list[str] | None = None

    def parse_cell(self, raw: str, folder: Path) -> Any:
        return None if is_gap(raw) else self.parse(raw)

    def is_missing(self, raw: Any) -> bool:
        return is_blank(raw) or (self.missing is not None and raw in self.missing)


def clean_text(raw: Any) -> str:
    """Text that SQLite and PostgreSQL can both store. Numbers and booleans become text."""
    if isinstance(raw, str):
        if len(raw) > LIMITS.text_characters:
            raise TooLarge(f"text is longer than {LIMITS.text_characters:,} characters")
        if "\0" in raw or (not raw.isascii() and _SURROGATE.search(raw)):
            raise BadInput("text holds a NUL character or half of a surrogate pair")
        return raw
    if isinstance(raw, bool):
        return str(raw).lower()
    if isinstance(raw, int | float) and raw - raw == 0:
        return str(int(raw) if raw == int(raw) else raw)
    raise BadInput(f"expected text, got {show(raw)}")


def is_blank(raw: Any) -> bool:
    """Whether a value is missing, for types in which a marker such as NA is never valid."""
    if isinstance(raw, str):
        return not (text := raw.strip()) or text in MISSING_MARKERS
    return raw is None or raw == []


def is_gap(cell: Any) -> bool:
    """Whether a source's cell is what programs write for a missing number, date or boolean."""
    return cell.strip() in _GAPS if isinstance(cell, str) else cell != cell


def texts_in(cells: Iterable[Scalar]) -> Iterator[str]:
    return (cell for cell in cells if isinstance(cell, str))


def check_length(values: Sequence[Any]) -> None:
    if len(values) > LIMITS.list_values:
        raise TooLarge(f"the list has more than {LIMITS.list_values:,} values")
