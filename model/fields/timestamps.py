"""Dates that are written as one number: Unix times, 20240331120000, a spreadsheet's days."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

Unit = Literal["s", "ms", "us", "ns", "calendar", "days"]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
NUMBER = re.compile(r"-?(\d{1,19})(\.\d+)?", re.ASCII)

_UNITS_BY_DIGITS: dict[int, Unit] = {
    **dict.fromkeys((9, 10), "s"),
    **dict.fromkeys((11, 12, 13), "ms"),
    **dict.fromkeys((14, 15, 16), "us"),
    **dict.fromkeys((17, 18, 19), "ns"),
}
_RECENT_DIGITS = {9, 10, 13, 16, 19}
"""The lengths of Unix times from 2001 on, and in seconds from 1973 on."""
_MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_DAY = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_CALENDAR = re.compile(rf"(\d{{4}}){_DAY}(?:([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?(\d{{3}}|\.\d+)?)?")
_CALENDAR_DIGITS = (8, 10, 12, 14, 17)


def read_timestamp(text: str, unit: Unit | None) -> datetime:
    """`text` matches `NUMBER`. Without a `unit` from the column, its length has to tell."""
    digits = _digits(text)
    if unit == "days" and digits <= 5:
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86_400))
    if unit is None or unit == "days" or (unit == "calendar" and digits not in _CALENDAR_DIGITS):
        if digits != 10 and _looks_like_calendar(text):
            unit = "calendar"
        elif 9 <= digits <= 13 or digits in _RECENT_DIGITS:
            unit = _UNITS_BY_DIGITS[digits]
        else:
            raise ValueError(text)
    if unit == "calendar":
        return _read_calendar(text)
    if "." in text and unit == "s":
        return EPOCH + timedelta(seconds=float(text))
    number = float(text) if "." in text else int(text)
    microseconds = number // 1000 if unit == "ns" else number * _MICROSECONDS[unit]
    return EPOCH + timedelta(microseconds=microseconds)


def infer_unit(texts: Iterable[str]) -> Unit | None:
    """The unit of most of a column's numbers, if some of them cannot be read without it.

    A column of recent dates needs none, so that it may mix units, and requests may use another.
    """
    shapes = Counter((_digits(text), _looks_like_calendar(text)) for text in texts)
    if shapes[5, False] and all(digits <= 5 for digits, _ in shapes):
        return "days"
    units: Counter[Unit | None] = Counter()
    for (digits, is_calendar), count in sorted(shapes.items(), reverse=True):
        units["calendar" if is_calendar else _UNITS_BY_DIGITS.get(digits)] += count
    if not units or (unit := units.most_common(1)[0][0]) is None:
        return None
    if unit == "calendar":
        return unit if shapes[10, True] or shapes[12, True] else None
    unclear = in_other_units = 0
    for (digits, is_calendar), count in shapes.items():
        if digits in _RECENT_DIGITS:
            in_other_units += count * (_UNITS_BY_DIGITS[digits] != unit)
        elif is_calendar and digits != 12:
            in_other_units += count
        elif digits != 4 and (digits, is_calendar, unit) != (12, False, "ms"):  # 4 are a year
            unclear += count
    return unit if unclear >= max(in_other_units, 1) else None


def _digits(text: str) -> int:
    return len(text.lstrip("-").partition(".")[0])


def _looks_like_calendar(text: str) -> bool:
    """Lengths that Unix times of our era also have count only for the years 1900 to 2099."""
    digits = _digits(text)
    is_likely = digits in (8, 14, 17) or (digits in (10, 12) and text.startswith(("19", "20")))
    return is_likely and _CALENDAR.fullmatch(text) is not None


def _read_calendar(text: str) -> datetime:
    if _digits(text) not in _CALENDAR_DIGITS or not (match := _CALENDAR.fullmatch(text)):
        raise ValueError(text)
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    microsecond = int((match[7] or "").lstrip(".").ljust(6, "0")[:6])
    return datetime(year, month, day, hour, minute, second, microsecond)
