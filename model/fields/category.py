"""Categorical fields: a single name, or a list of names."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, ClassVar, Literal, Self
from unicodedata import is_normalized

import orjson
import pydantic

from feat2vec.model.errors import Ambiguous, BadInput, Feat2VecError, show
from feat2vec.model.fields.base import (
    MISSING_MARKERS,
    Field,
    Scalar,
    check_length,
    clean_text,
    texts_in,
)
from feat2vec.model.fields.spelling import whole_token, with_ngrams
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.fields.words import folded, without_accents

LIST_SEPARATORS = "|;,"
"""In the order in which they are tried."""
_PUNCTUATION = f" {string.punctuation}".encode()
_CODE = re.compile(r"[a-z][0-9]|[0-9][a-z]")
_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_PYTHON_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})\s*(?:,\s*)?)+\]")


class Textual(Field):
    """A field of strings, in which NA may be a real value (Namibia) or mean missing."""

    missing: list[str] | None = None

    def infer_format(
        self, cells: Iterable[Scalar], separator: str | None, earlier: Self | None = None
    ) -> Self:
        if self.missing is not None or separator is None:
            return self
        if not (markers := set(MISSING_MARKERS.intersection(cells))):
            return self
        others = set(islice((c for c in texts_in(cells) if c and c not in markers), 10_000))
        if 2 * sum(len(cell) <= 4 and cell.isupper() for cell in others) > len(others) > 2:
            markers.discard("NA")
        return self.model_copy(update={"missing": sorted(markers)})

    def _is_missing(self, text: str) -> bool:
        return not text or (self.missing is not None and text in self.missing)


class Category(Textual):
    type: Literal["category"] = "category"
    ignore_case: bool = False

    is_categorical: ClassVar[bool] = True

    @property
    def is_bag_of_categories(self) -> bool:
        return self.extractor == "bag"

    @property
    def has_open_vocabulary(self) -> bool:
        return True

    def spelling(self, token: str) -> str:
        """A code such as `DSC-W120` is spelled like the same word in a text."""
        plain = without_accents(token).encode().translate(None, _PUNCTUATION).decode() or token
        is_code = not plain.isalpha() and _CODE.search(plain)
        return with_ngrams(plain) if is_code else whole_token(plain)

    def parse(self, raw: Any) -> Any:
        return self.parse_element(raw)

    def parse_element(self, raw: Any) -> str | None:
        if raw is None or raw == []:
            return None
        text = normalize("NFC", clean_text(raw).strip().replace("\xa0", " "))
        return None if self._is_missing(text) else folded(text) if self.ignore_case else text

    def keys(self, value: Any) -> Sequence[str]:
        return (value,) if isinstance(value, str) else value


class Categories(Category):
    type: Literal["categories"] = "categories"  # type: ignore[assignment]
    separator: str | None = pydantic.Field(None, min_length=1)

    @property
    def is_multi_token(self) -> bool:
        return True

    def parse(self, raw: Any) -> list[str] | None:
        if isinstance(raw, str):
            raw = None if self._is_missing(raw.strip()) else self._split(clean_text(raw).strip())
        if raw is None:
            return None
        if isinstance(raw, dict):
            raise BadInput(f"expected a list, got {show(raw)}")
        elements = raw if isinstance(raw, list) else [raw]
        check_length(elements)
        try:  # validating the joined text is several times faster than each element
            joined = clean_text(" ".join(elements))
        except (TypeError, Feat2VecError):
            joined = None
        is_plain = joined is not None and "\xa0" not in joined and is_normalized("NFC", joined)
        if not is_plain or self.missing or self.ignore_case:
            names = dict.fromkeys(map(self.parse_element, elements))
        else:
            names = dict.fromkeys(map(str.strip, elements))
        return list(filter(None, names)) or None

    def infer_format(
        self, cells: Iterable[Scalar], separator: str | None, earlier: Self | None = None
    ) -> Self:
        inferred = super().infer_format(cells, separator)
        if self.separator is not None:
            return inferred
        mark = _infer_separator(texts_in(cells), earlier.separator if earlier else None)
        return inferred.model_copy(update={"separator": mark})

    def _split(self, text: str) -> list[Any]:
        elements = written_list(text)
        return text.split(self.separator or "|") if elements is None else elements


def _infer_separator(cells: Iterable[str], earlier: str | None) -> str | None:
    """The last import's separator holds, so that one new cell cannot change how all others are
    split. If the export seems to have changed its separator, the user has to say."""
    marks, uses, total = {*LIST_SEPARATORS, *filter(None, [earlier])}, Counter[str](), 0
    for cell in cells:
        total += bool(cell)
        if (used := [mark for mark in marks if mark in cell]) and written_list(cell) is None:
            uses.update(used)
    found = next((mark for mark in LIST_SEPARATORS if uses[mark]), None)
    if earlier and found and uses[found] > max(uses[earlier], total / 2):
        raise Ambiguous(
            f"the last import split these lists on {show(earlier)}, but most now hold "
            f"{show(found)}: set `separator` on the field"
        )
    return earlier or found


def written_list(text: str) -> list[Any] | None:
    """The elements of a list in brackets, as JSON or pandas writes one into a cell."""
    if not text.startswith("["):
        return None
    try:
        return list(orjson.loads(text))
    except orjson.JSONDecodeError:
        if not _PYTHON_LIST.fullmatch(text):
            return None
        return [re.sub(r"\\(['\"\\])", r"\1", a or b) for a, b in re.findall(_QUOTED, text)]
