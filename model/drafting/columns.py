"""Guesses a column's type, and whether it is worth embedding."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from feat2vec.model.errors import Ambiguous, Feat2VecError, show
from feat2vec.model.fields import Field
from feat2vec.model.fields.base import is_blank
from feat2vec.model.fields.boolean import Boolean
from feat2vec.model.fields.category import Categories, written_list
from feat2vec.model.fields.date import Date
from feat2vec.model.fields.number import Number
from feat2vec.model.fields.text import Text
from feat2vec.model.fields.vector import Vector
from feat2vec.model.fields.words import words

ID_WORDS = {"id", "sku", "asin", "uuid", "guid", "key", "isbn", "ean", "gtin", "upc", "handle"}
CODE_WORDS = ID_WORDS | {"code", "zip", "postcode", "phone", "ref", "nr", "no", "number"}
TIME_WORDS = {"time", "timestamp", "date", "ts", "at", "created", "updated"}


@dataclass(frozen=True)
class Guess:
    note: str
    options: dict[str, Any] = field(default_factory=dict)
    is_used: bool = False
    needs_user: bool = False

    @property
    def type(self) -> str | None:
        return self.options.get("type") if self.is_used else None


def name_words(name: str) -> list[str]:
    return words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def guess_column(
    name: str, cells: Sequence[Any], separator: str | None, beside: Path, config_folder: Path
) -> Guess:
    values = [cell for cell in cells if not is_blank(cell)]
    if not values:
        return Guess("it is empty")
    if any(isinstance(value, dict) for value in values):
        return Guess("it holds objects")
    if any(isinstance(v, list) for v in values) or all(
        isinstance(v, str) and written_list(v) is not None for v in values
    ):
        return _guess_list(values)
    distinct = list(dict.fromkeys(values))
    if len(distinct) == 1 and len(values) == len(cells):
        return Guess(f"it is always {show(values[0])}")
    texts, named = [str(value) for value in distinct], set(name_words(name)[-1:])
    note = f"{len(distinct):,} values, such as {show(values[0])}"

    is_code = bool(named & CODE_WORDS - {"number"}) or any(re.match(r"0\d+$", t) for t in texts)
    is_dated = bool(set(name_words(name)) & TIME_WORDS) and all(len(text) >= 8 for text in texts)
    kinds: list[Field] = (
        [Boolean(), Date(), Number()] if is_dated else [Boolean(), Number(), Date()]
    )
    for kind in kinds[:1] if is_code else kinds:
        try:
            _parse_all(kind, distinct, separator)
        except Ambiguous as error:
            return Guess(error.message, {"type": kind.type}, needs_user=True)
        except Feat2VecError:
            continue
        return Guess(note, {"type": kind.type}, True)

    if all(re.search(r"^data:image/|\.(jpe?g|png|webp|gif)$", t, re.IGNORECASE) for t in texts):
        return _guess_image(texts, beside, config_folder)
    if fmean(bool(re.fullmatch(r"\w+://\S+|\S+@\S+\.\w+", text)) for text in texts) > 0.8:
        return Guess("it holds links or addresses")
    return _guess_words(texts, len(values), note, is_code)


def _parse_all(kind: Field, values: Sequence[Any], separator: str | None) -> None:
    """Parses every value. Raises `Ambiguous` only if no value fails outright."""
    sampled = kind.infer_format(values[:1000], separator)
    for value in values[:20]:  # most columns fail here, before the whole of them is looked at
        with suppress(Ambiguous):
            sampled.parse(value)
    inferred, ambiguity = kind.infer_format(values, separator), None
    for value in values:
        try:
            inferred.parse(value)
        except Ambiguous as error:
            ambiguity = ambiguity or error
    if ambiguity:
        raise ambiguity


def _guess_list(values: Sequence[Any]) -> Guess:
    try:
        vectors = [vector for vector in map(Vector().parse, values) if vector]
        lengths = set(map(len, vectors))
        if len(lengths) == 1 and not all(x.is_integer() for vector in vectors for x in vector):
            return Guess(f"{lengths.pop()} numbers each", {"type": "vector"}, True)
    except Feat2VecError:
        pass
    try:
        elements = Counter(name for value in values for name in Categories().parse(value) or ())
    except Feat2VecError as error:
        return Guess(error.message)
    if not elements:
        return Guess("it is empty")
    note = f"{len(elements):,} values, such as {show(elements.most_common(1)[0][0])}"
    return Guess(note, {"type": "categories"}, True)


def _guess_image(paths: Sequence[str], beside: Path, config_folder: Path) -> Guess:
    options = {"type": "image"}
    for folder in (config_folder, beside):
        if all(path.startswith("data:") or os.path.isfile(folder / path) for path in paths):  # noqa: PTH113
            relative = os.path.relpath(folder.resolve(), config_folder.resolve())
            options |= {} if relative == "." else {"folder": relative}
            if find_spec("transformers") is None:
                return Guess("images need the [pretrained] extra", options, needs_user=True)
            return Guess(
                "pictures, read by a pretrained model that is downloaded once", options, True
            )
    return Guess("not all of these pictures are files here", options)


def _guess_words(texts: Sequence[str], count: int, note: str, is_code: bool) -> Guess:
    """`texts` are the distinct values among `count`."""
    try:
        for text in texts:
            Text().parse(text)
    except Feat2VecError as error:
        return Guess(error.message, {"type": "text"}, needs_user=True)
    for mark in "|;,":
        lists = [[part.strip() for part in text.split(mark)] for text in texts]
        parts = [part for one in lists for part in one]
        is_common = fmean(len(one) > 1 for one in lists) > (0.05 if mark == "|" else 0.2)
        repeats = mark == "|" or len(set(parts)) < 0.7 * len(parts)
        if (
            is_common
            and repeats
            and fmean(len(part.split()) for part in parts) <= (5 if mark == "|" else 2.6)
        ):
            note = f"{len(set(parts)):,} values, such as {show(parts[0])}"
            return Guess(note, {"type": "categories", "separator": mark}, True)
    length = fmean(len(words(text)) for text in texts)
    if len(texts) <= 0.7 * count and (is_code or length <= 3.5):
        return Guess(note, {"type": "category"}, True)
    if is_code or fmean(bool(re.fullmatch(r"[!-~]*\d[!-~]*", text)) for text in texts) > 0.9:
        return Guess("it is a code that hardly ever repeats")
    return Guess(note, {"type": "text"}, True)
