"""Dates and times, stored as ISO 8601 in UTC."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.errors import Ambiguous, BadInput, show
from feat2vec.model.fields.base import Scalar, Typed, texts_in
from feat2vec.model.fields.encoders import Bins, Encoder
from feat2vec.model.fields.timestamps import EPOCH, NUMBER, Unit, infer_unit, read_timestamp
from feat2vec.model.fields.unicode import normalize

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_CLOCK = r"(?:,?[ T]+(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?([ap]m)?)?"
_WRITTEN = re.compile(
    rf"(?:[a-z]{{3,9}}, |(?:mon|tue|wed|thu|fri|sat|sun)[a-z]* )?"
    rf"(\w+)([-/. ])[ ]?(\w+)(?:[-/.]|,? )(\d+){_CLOCK}",
    re.IGNORECASE | re.ASCII,
)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_ZONE = re.compile(
    r"(?P<rest>.*?) ?(?:Z|UTC?|GMT|(?P<american>[ECMP][SD]T)|(?:UTC|GMT)?"
    r"(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?: [A-Z]{3,5})?)(?: \(.*)?",
    re.IGNORECASE | re.ASCII,
)
_HAS_CLOCK = re.compile(r"\d:\d\d|\d{12}")
_EMAIL_DATE = re.compile(r"(?:\w{3}, )?\d\d? [A-Za-z]{3} \d{4} ")
_AMERICAN_HOURS = {"E": -5, "C": -6, "M": -7, "P": -8}


class Date(Typed):
    type: Literal["date"] = "date"
    extractor: Literal["bins"] = "bins"
    day_first: bool | None = None
    first_year: int | None = pydantic.Field(None, ge=1000, le=9900)
    """Two-digit years lie in the hundred years from this one on."""
    unit: Unit | None = None

    ordered: ClassVar[bool] = True
    extractors: ClassVar[tuple[str, ...]] = ("bins",)

    def parse(self, raw: Any) -> str | None:
        if self.is_missing(raw):
            return None
        if isinstance(raw, str) or type(raw) in (int, float):
            with suppress(ValueError, OverflowError):
                return _iso(self._read(_text_of(raw)))
        raise BadInput(f"expected a date such as 2024-03-31, got {show(raw)}")

    def _read(self, text: str) -> datetime:
        # `fromisoformat` takes any character after a date for the start of a time, even a plus.
        if text[4:5] == "-" and text[10:11] != "+":
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        if len(text) != 4 and NUMBER.fullmatch(text):
            return read_timestamp(text, self.unit)
        rest, zone = _split_zone(text)
        moment = self._read_local(rest)
        return moment if moment.tzinfo else moment.replace(tzinfo=zone)

    def _read_local(self, text: str) -> datetime:
        if re.fullmatch(r"\d{4}(-\d\d)?", text):
            return datetime.fromisoformat(f"{text}-01-01"[:10])
        if NUMBER.fullmatch(text):
            return read_timestamp(text, "calendar")
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        written = _WRITTEN.fullmatch(_ORDINAL.sub("", text))
        if written is None:
            raise ValueError(text)
        first, mark, second, third, hour, minute, seconds, half = written.groups()
        year, month, day = self._order(first, second, third, mark, text)
        hours = int(hour or 0) if half is None else int(hour) % 12 + 12 * (half.lower() == "pm")
        return datetime(year, month, day, hours, int(minute or 0), int(seconds or 0))

    def _order(self, a: str, b: str, c: str, mark: str, text: str) -> tuple[int, int, int]:
        if len(a) == 4 and a.isdigit():
            return int(a), _month(b), int(c)
        year = int(c)
        if len(c) != 4:
            if len(c) != 2 or min(_month(a), _month(b)) > 12 or max(_month(a), _month(b)) > 31:
                raise ValueError(text)
            if self.first_year is None:
                raise Ambiguous(
                    f"{show(text)} does not name its century: if the year comes last, "
                    "set first_year = 1950 on the field for 1950 to 2049"
                )
            year = self.first_year + (year - self.first_year) % 100
        day_first: bool | None
        if a.isalpha() or b.isalpha():
            day_first = b.isalpha()
        elif max(int(a), int(b)) > 12 or int(a) == int(b):
            day_first = int(a) > 12
        else:  # Nobody writes the month first with dots.
            day_first = True if self.day_first is None and mark == "." else self.day_first
        if day_first is None:
            raise Ambiguous(
                f"{show(text)} could have its day or its month first: "
                "set day_first = true or false on the field"
            )
        return (year, _month(b), int(a)) if day_first else (year, _month(a), int(b))

    def infer_format(
        self, cells: Iterable[Scalar], separator: str | None, earlier: Self | None = None
    ) -> Self:
        inferred: dict[str, Any] = {}
        if self.day_first is None:
            found = (re.match(r"(\d\d?)[-/. ](\d\d?)[-/. ]\d\d", c) for c in texts_in(cells))
            pairs = {(int(match[1]), int(match[2])) for match in found if match}
            proven = {first > 12 for first, second in pairs if max(first, second) > 12}
            if len(proven) == 1:
                inferred["day_first"] = proven.pop()
            elif not proven and earlier:
                inferred["day_first"] = earlier.day_first
        if self.unit is None:
            inferred["unit"] = infer_unit(filter(NUMBER.fullmatch, map(_text_of, cells)))
        return self.model_copy(update=inferred)

    def keys(self, value: Any) -> Sequence[float]:
        return (seconds_of(value),)

    def positions(self, values: Sequence[Any]) -> AnyArray:
        moments = np.array([value and value.rstrip("Z") for value in values], "datetime64[us]")
        return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "s"))

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        return Bins.fit([seconds_of(value) for value in values])

    def encoder(self, state: dict[str, Any]) -> Encoder:
        return Bins(state, seconds_of, iso_of)


def _text_of(raw: Scalar) -> str:
    number = int(raw) if isinstance(raw, float) and raw.is_integer() else raw
    text = str(number).strip().removesuffix(".0")[:64]
    text = text if text.isascii() else normalize("NFKC", text)
    return text.replace(",", ".") if text[5:6] == "," and text[:5].isdigit() else text


def _split_zone(text: str) -> tuple[str, timezone]:
    """The text without the time zone that ends it, and that zone. Without one, it is UTC."""
    text = text.removesuffix(" UTC").removesuffix(" GMT")
    found = _ZONE.fullmatch(text)
    # The last part of 31-03-2024 is no offset.
    if found is None or (found["sign"] == "-" and not _HAS_CLOCK.search(found["rest"])):
        return text, UTC
    if name := (found["american"] or "").upper():
        if not _EMAIL_DATE.match(text):  # only there is CST sure not to be China's
            raise Ambiguous(f"{show(text)} names its time zone: write the offset, such as -05:00")
        offset = timedelta(hours=_AMERICAN_HOURS[name[0]] + (name[1] == "D"))
    else:
        offset = timedelta(hours=int(found["hours"] or 0), minutes=int(found["minutes"] or 0))
    return found["rest"], timezone(-offset if found["sign"] == "-" else offset)


def seconds_of(iso: str) -> float:
    return (datetime.fromisoformat(iso).replace(tzinfo=UTC) - EPOCH).total_seconds()


def iso_of(seconds: float) -> str:
    """ISO text for a Unix time, capped because a float can round up past the year 9999."""
    return _iso(EPOCH + timedelta(seconds=min(seconds, seconds_of("9999-12-31T23:59:59"))))


def _iso(moment: datetime) -> str:
    utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return (utc.isoformat() + "Z").removesuffix("T00:00:00Z")


def _month(name: str) -> int:
    if name.isdigit():
        return int(name)
    (number,) = (n for n, month in enumerate(_MONTHS, 1) if month.startswith(name.lower()))
    return number
