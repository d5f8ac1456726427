"""Guesses a column's type, and whether it is worth embedding."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from feat2vec.model.drafting.names import CODE_WORDS, ends_in, has_word, word_set
from feat2vec.model.drafting.selection import Profile
from feat2vec.model.errors import Ambiguous, Feat2VecError, show
from feat2vec.model.fields import Field
from feat2vec.model.fields.base import is_blank, is_gap
from feat2vec.model.fields.boolean import Boolean
from feat2vec.model.fields.category import Categories, written_list
from feat2vec.model.fields.date import Date
from feat2vec.model.fields.number import Number
from feat2vec.model.fields.text import Text
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.fields.vector import Vector
from feat2vec.model.fields.words import folded, words
from feat2vec.model.sources.quoting import sql_text

DATE_WORDS = word_set("date datum timestamp at created updated added modified published")
TIME_WORDS = DATE_WORDS | word_set("time ts")
COUNT_WORDS = word_set(
    "qty quantity count num number total amount inventory units sold sales views reviews position "
    "price weight grams score stock"
)
FLAG_WORDS = word_set("is has in")
CLASS_WORDS = word_set(
    "category subcategory type class group department dept aisle brand genre store shop region "
    "country status kind segment occupation seller vendor supplier color colour"
)
MAX_MISSING_WORDS = 3
_LINK = re.compile(r"(\w+:)?//\S+|www\.\S+|\S+@\S+\.\w+|\S+\.(?i:jpe?g|png|webp|gif)")


@dataclass(frozen=True)
class Guess:
    note: str
    options: dict[str, Any] = field(default_factory=dict)
    is_used: bool = False
    problem: str | None = None
    """The file and line of what the note tells, if the user should look at it."""

    @property
    def type(self) -> str | None:
        return self.options.get("type") if self.is_used else None


def guess_column(column: Profile, beside: Path, config_folder: Path) -> Guess:
    values = [value for value in column.values if not is_blank(value)]
    if not values:
        return Guess("it is empty")
    if any(isinstance(value, dict) for value in values):
        return Guess("it holds objects")
    if any(isinstance(v, list) for v in values) or all(
        isinstance(v, str) and written_list(v) is not None for v in values
    ):
        return _guess_list(values)
    if len(values) == 1:
        return Guess(f"its only value is {show(values[0])}")
    texts = [str(value) for value in values]
    note = f"{column.distinct:,} values, such as {show(values[0])}"
    if _numbers_the_rows(column, texts):
        return Guess("it numbers the rows")
    is_code = _is_code(column.name, texts)
    typed = _guess_typed(column, values, note, is_code)
    if typed and (typed.is_used or "type" in typed.options):
        return typed
    if all(re.search(r"^data:image/|\.(jpe?g|png|webp|gif)$", t, re.IGNORECASE) for t in texts):
        return _guess_image(column, texts, beside, config_folder)
    if _are_links(texts):
        return Guess("it holds links or addresses")
    guess = _guess_words(column, texts, note, is_code)
    if typed:  # most values are numbers or dates, but not all
        options = guess.options or {"type": "category"}
        return replace(typed, options=options, is_used=guess.is_used)
    return guess


def _numbers_the_rows(column: Profile, texts: Sequence[str]) -> bool:
    """As the index does that pandas writes into a file."""
    is_unnamed = column.name.lower() in ("column1", "unnamed: 0", "index")
    return is_unnamed and column.is_unique and all(map(str.isdigit, texts))


def _is_code(name: str, texts: Sequence[str]) -> bool:
    if ends_in(name, CODE_WORDS - {"number", "num"}) or any(re.match(r"0\d+$", t) for t in texts):
        return not has_word(name, TIME_WORDS)
    if not all(re.fullmatch(r"\d+(\.0)?", text) for text in texts):
        return False
    is_long = any(len(text) > 15 for text in texts) and not has_word(name, TIME_WORDS)
    is_amount = has_word(name, COUNT_WORDS | word_set("of per in by"))  # as in `sales by region`
    is_class = ends_in(name, CLASS_WORDS) and not is_amount
    return is_long or is_class or has_word(name, word_set("phone serial"))


def _guess_typed(column: Profile, values: list[Any], note: str, is_code: bool) -> Guess | None:
    """A boolean, number or date. A guess without a type tells which cell is in the way."""
    name, values = column.name, [value for value in values if not is_gap(value)]
    is_count = has_word(name, COUNT_WORDS) and not (has_word(name, FLAG_WORDS) or "?" in name)
    is_digits = all(re.fullmatch(r"[01](\.0)?", str(value)) for value in values)
    if values and not (is_digits and (is_count or is_code)) and not _failures(Boolean(), values):
        return Guess(note, {"type": "boolean"}, True)
    has_digits = [len(text) < 80 and bool(re.search(r"\d", text)) for text in map(str, values)]
    if is_code or 2 * sum(has_digits) <= len(values):
        return None
    kinds: list[Field] = [Number(), _date_for(name, values)]
    nearest = None
    for kind in reversed(kinds) if _looks_dated(name, values) else kinds:
        inferred = kind.infer_format(values, column.rows.staged.separator)
        failures = _failures(inferred, values)
        options = {"type": kind.type} | kind.model_dump(exclude_defaults=True)
        if not failures:
            return _readable(column, inferred, options, values, note)
        if all(isinstance(error, Ambiguous) for _, error in failures):
            value, error = failures[0]
            cure = _cure(inferred, column.rows.staged.separator)
            return Guess(error.message, options | cure, problem=_place(column, value))
        odd = [value for value, error in failures if not isinstance(error, Ambiguous)]
        if 2 * len(odd) < len(values) and not nearest:
            nearest = _with_odd_cells(column, options, odd, len(odd) == len(failures))
    return nearest


def _failures(kind: Field, values: Sequence[Any]) -> list[tuple[Any, Feat2VecError]]:
    failures = []
    for value in values:
        try:
            kind.parse(value)
        except Feat2VecError as error:
            failures.append((value, error))
    return failures


def _looks_dated(name: str, values: Sequence[Any]) -> bool:
    texts = [str(value) for value in values]
    if has_word(name, DATE_WORDS) and all(re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", t) for t in texts):
        return True  # a spreadsheet's day numbers from 1954 on
    return has_word(name, TIME_WORDS) and fmean(len(text) >= 8 for text in texts) > 0.5


def _date_for(name: str, values: Sequence[Any]) -> Date:
    """Two-digit years are taken to end ten years from now, and those of births now."""
    found = (re.match(r"(\d\d?)[-/. ]\w+[-/. ](\d\d)\b(?!:)", str(value)) for value in values)
    ends = [(int(match[1]), int(match[2])) for match in found if match]
    if not ends:
        return Date()
    firsts, lasts = zip(*ends)
    if min(firsts) > 12 and max(lasts) <= 31 and len(set(firsts)) < len(set(lasts)):
        return Date()  # the year may come first
    is_past = has_word(name, word_set("birth birthday birthdate born dob"))
    return Date(first_year=date.today().year - (99 if is_past else 89))


def _readable(
    column: Profile, kind: Field, options: dict[str, Any], values: list[Any], note: str
) -> Guess:
    if isinstance(kind, Number) and kind.unit:
        note += f", in {show(kind.unit)}"
    if isinstance(kind, Date) and (kind.first_year or kind.unit == "days"):
        cause = "two-digit years" if kind.first_year else "spreadsheet day numbers"
        note = f"{cause}: {show(values[0])} is read as {kind.parse(values[0])}"
        return Guess(note, options, True, _place(column, values[0]))
    return Guess(note, options, True)


def _cure(kind: Field, separator: str | None) -> dict[str, Any]:
    """A setting that would decide between two readings, for the user to confirm or change."""
    if isinstance(kind, Date):
        return {"day_first": True}
    return {"decimal": "," if separator == ";" else "."}


def _with_odd_cells(
    column: Profile, options: dict[str, Any], odd: list[Any], is_rest_clear: bool
) -> Guess:
    """A few words among numbers, such as `call` or `sold out`, mean that the number is missing."""
    note = f"{show(odd[0])} is not a {options['type']}, as most values are"
    are_words = all(isinstance(value, str) and not re.search(r"\d", value) for value in odd)
    is_size = has_word(column.name, word_set("size option value"))
    if are_words and is_rest_clear and len(odd) <= MAX_MISSING_WORDS and not is_size:
        note += ", and counts as missing"
        return Guess(note, options | {"missing": odd}, True, _place(column, odd[0]))
    return Guess(note, problem=_place(column, odd[0]))


def _place(column: Profile, value: Any) -> str:
    text = str(value).partition("\0")[0]  # which SQL cannot hold
    test = "starts_with({}, {})" if "\0" in str(value) else "{} = {}"
    line = column.rows.place(test.format(column.text, sql_text(text)))
    return line or str(column.rows.staged.files[0].path)


def _are_links(texts: Sequence[str]) -> bool:
    return fmean(bool(_LINK.fullmatch(re.split(r"[,;|]\s", text)[0])) for text in texts) > 0.8


def _guess_list(values: Sequence[Any]) -> Guess:
    try:
        vectors = [vector for vector in map(Vector().parse, values) if vector]
        lengths = set(map(len, vectors))
        if vectors and not all(x.is_integer() for vector in vectors for x in vector):
            if len(lengths) > 1:
                return Guess("it holds lists of numbers")
            return Guess(f"{lengths.pop()} numbers each", {"type": "vector"}, True)
    except Feat2VecError:
        pass
    try:
        elements = Counter(each for value in values for each in Categories().parse(value) or ())
    except Feat2VecError as error:
        return Guess(error.message)
    if len(elements) < 2:
        return Guess(f"its only value is {show(*elements)}" if elements else "it is empty")
    if all(re.fullmatch(r"-?\d+\.\d+|-?\d+", e) for e in elements) and "." in "".join(elements):
        return Guess("it holds lists of numbers")
    if _are_links(list(elements)):
        return Guess("it holds links or addresses")
    note = f"{len(elements):,} values, such as {show(elements.most_common(1)[0][0])}"
    return Guess(note, {"type": "categories"} | _case(elements), True)


def _guess_image(column: Profile, paths: Sequence[str], beside: Path, config_folder: Path) -> Guess:
    options = {"type": "image"}
    for folder in (config_folder, beside):
        if all(path.startswith("data:") or os.path.isfile(folder / path) for path in paths):  # noqa: PTH113
            relative = os.path.relpath(folder.resolve(), config_folder.resolve())
            options |= {} if relative == "." else {"folder": relative}
            if find_spec("transformers") is None:
                place = _place(column, paths[0])
                return Guess("images need the [pretrained] extra", options, problem=place)
            return Guess(
                "pictures, read by a pretrained model that is downloaded once", options, True
            )
    return Guess("not all of these pictures are files here", options)


def _guess_words(column: Profile, texts: Sequence[str], note: str, is_code: bool) -> Guess:
    for value, error in _failures(Text(), texts)[:1]:
        return Guess(error.message, {"type": "text"}, problem=_place(column, value))
    is_repeated = column.distinct <= 0.7 * column.filled
    for mark in "|\n;,":
        if parts := _list_parts(texts, mark, is_repeated):
            note = f"{len(set(parts)):,} values, such as {show(parts[0])}"
            return Guess(note, {"type": "categories", "separator": mark} | _case(parts), True)
    length = fmean(len(words(text)) for text in texts)
    is_path = fmean(">" in text or "/" in text for text in texts) > 0.5 and length <= 12
    is_short = length <= 3.5 or (is_path and not any("<" in text for text in texts))
    if is_repeated and (is_code or is_short):
        return Guess(note, {"type": "category"} | ({} if is_code else _case(texts)), True)
    if is_code or fmean(bool(re.fullmatch(r"[!-~]*\d[!-~]*", text)) for text in texts) > 0.9:
        return Guess("it is a code that hardly ever repeats")
    return Guess(note, {"type": "text"}, True)


def _case(names: Collection[str]) -> dict[str, Any]:
    """Names that differ in case alone were typed by hand, and mean the same."""
    spellings = {normalize("NFC", name.strip()) for name in names}
    return {"ignore_case": True} if len(set(map(folded, spellings))) < len(spellings) else {}


def _list_parts(texts: Sequence[str], mark: str, is_repeated: bool) -> list[str] | None:
    """The elements, if the texts are lists with this separator. Paths count by their steps."""
    pattern = r"(?<!\d),|,(?!\d{3}\b)" if mark == "," else re.escape(mark)  # not in 2,000
    lists = [[part.strip() for part in re.split(pattern, text)] for text in texts]
    if fmean(len(one) > 1 for one in lists) <= (0.05 if mark == "|" else 0.2):
        return None
    parts = [part for one in lists for part in one]
    steps = [step.strip() for part in parts for step in re.split("[/>]", part)]
    if any("<" in part for part in parts):
        return None
    repeats = mark == "|" or (mark == "\n" and is_repeated) or len(set(steps)) < 0.7 * len(steps)
    is_short = fmean(len(step.split()) for step in steps) <= (5 if mark == "|" else 2.6)
    return parts if repeats and is_short else None
