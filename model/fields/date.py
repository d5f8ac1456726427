"""Dates and times, stored as ISO 8601 in UTC."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal, Self

import numpy as np

from feat2vec.model.arrays.types import AnyArray
from feat2vec.model.errors import Ambiguous, BadInput, show
from feat2vec.model.fields.base import Field, is_blank
from feat2vec.model.fields.encoders import Bins, Encoder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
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
_CLOCK = r"(?:,?[ T]+(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?([ap]m)?(?: ?(?:Z|UTC|GMT))?)?"
_WRITTEN = re.compile(
    rf"(?:[a-z]{{3,9}}, )?(\w+)([-/. ])[ ]?(\w+)(?:[-/.]|,? )(\d+){_CLOCK}",
    re.IGNORECASE | re.ASCII,
)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_UNIX = re.compile(r"-?\d{9,14}(\.\d+)?", re.ASCII)


class Date(Field):
    type: Literal["date"] = "date"
    extractor: Literal["bins"] = "bins"
    day_first: bool | None = None

    ordered: ClassVar[bool] = True
    extractors: ClassVar[tuple[str, ...]] = ("bins",)

    def parse(self, raw: Any) -> str | None:
        if is_blank(raw):
            return None
        if isinstance(raw, str) or type(raw) in (int, float):
            with suppress(ValueError, OverflowError):
                text = str(raw).strip().removesuffix(".0")[:64]
                return _iso(self._read(text))
        raise BadInput(f"expected a date such as 2024-03-31, got {show(raw)}")

    def _read(self, text: str) -> datetime:
        if _UNIX.fullmatch(text):
            number = float(text)
            return _EPOCH + timedelta(seconds=number / 1000 if abs(number) >= 1e11 else number)
        if re.fullmatch(r"\d{4}(-\d\d)?", text):
            return datetime.fromisoformat(f"{text}-01-01"[:10])
        with suppress(ValueError):
            return datetime.fromisoformat(text.removesuffix(" UTC"))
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
        if len(c) != 4:
            if len(c) != 2 or min(_month(a), _month(b)) > 12 or max(_month(a), _month(b)) > 31:
                raise ValueError(text)
            raise Ambiguous(f"{show(text)} does not name its century: write the year in full")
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
        return (int(c), _month(b), int(a)) if day_first else (int(c), _month(a), int(b))

    def infer_format(self, cells: Iterable[str], separator: str | None) -> Self:
        found = (re.match(r"(\d\d?)[-/. ](\d\d?)[-/. ]\d{4}", cell) for cell in cells)
        pairs = {(int(match[1]), int(match[2])) for match in found if match}
        proven = {first > 12 for first, second in pairs if max(first, second) > 12}
        if self.day_first is None and len(proven) == 1:
            return self.model_copy(update={"day_first": proven.pop()})
        return self

    def keys(self, value: Any) -> Sequence[float]:
        return (seconds_of(value),)

    def positions(self, values: Sequence[Any]) -> AnyArray:
        moments = np.array([value and value.rstrip("Z") for value in values], "datetime64[us]")
        return np.asarray((moments - np.datetime64(0, "us")) / np.timedelta64(1, "s"))

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        return Bins.fit([seconds_of(value) for value in values])

    def encoder(self, state: dict[str, Any]) -> Encoder:
        return Bins(state, seconds_of, iso_of)


def seconds_of(iso: str) -> float:
    return (datetime.fromisoformat(iso).replace(tzinfo=UTC) - _EPOCH).total_seconds()


def iso_of(seconds: float) -> str:
    """ISO text for a Unix time, capped because a float can round up past the year 9999."""
    return _iso(_EPOCH + timedelta(seconds=min(seconds, seconds_of("9999-12-31T23:59:59"))))


def _iso(moment: datetime) -> str:
    utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return (utc.isoformat() + "Z").removesuffix("T00:00:00Z")


def _month(name: str) -> int:
    if name.isdigit():
        return int(name)
    (number,) = (n for n, month in enumerate(_MONTHS, 1) if month.startswith(name.lower()))
    return number
