"""Numbers, with either decimal mark and the usual thousands separators."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from feat2vec.model.errors import Ambiguous, BadInput, show
from feat2vec.model.fields.amounts import is_sign, plain_unit, split_amount
from feat2vec.model.fields.base import Scalar, Typed, is_blank
from feat2vec.model.fields.encoders import Bins, Components, Encoder, number_text, quantile_points

MAX_MAGNITUDE = 1e150  # its square is still finite
WHOLE_NUMBERS = range(-(2**63), 2**64)
"""Those that are stored with every digit: all that JSON libraries read as integers."""


def _spelling(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}' \u00a0\u202f’]\d{{3}})+"
    indian = rf"[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    whole = rf"(?:{grouped}|{indian}|\d+)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII
    )


_USUAL = re.compile(r"-?\d{1,15}(?:\.(?:\d\d?|\d{4,30}))?", re.ASCII)
_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_DIGITS_ONLY = {
    decimal: str.maketrans({decimal: "."} | dict.fromkeys(group + "' \u00a0\u202f’"))
    for decimal, group in (".,", ",.")
}


def _number_of(text: str) -> float:
    """An `int` if the text is a whole number, as a float would round one of over 15 digits."""
    whole, _, fraction = text.partition(".")
    return int(whole) if whole.lstrip("+-").isdigit() and not fraction.strip("0") else float(text)


def _readings(text: str) -> tuple[dict[str, float], str]:
    """The number that the text means under each decimal mark that it fits, and its unit."""
    if _USUAL.fullmatch(text):
        return {".": float(text)} if "." in text else dict.fromkeys(".,", int(text)), ""
    if len(text) >= 400 or (amount := split_amount(text)) is None:
        return {}, ""
    readings = {
        mark: _number_of(amount.number.translate(_DIGITS_ONLY[mark]))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(amount.number)
    }
    if amount.is_grouped and len(readings) == 2:
        readings = {mark: number for mark, number in readings.items() if mark not in amount.number}
    return readings, amount.unit


class Number(Typed):
    type: Literal["number"] = "number"
    extractor: str = "bins"
    columns: list[str] | None = pydantic.Field(None, min_length=1)
    decimal: Literal[".", ",", "unclear"] | None = None
    unit: str | None = None
    """The currency or unit that may stand beside a number. Any other is refused."""

    ordered: ClassVar[bool] = True
    extractors: ClassVar[tuple[str, ...]] = ("bins", "mlp")

    @pydantic.model_validator(mode="after")
    def _groups_need_a_network(self) -> Self:
        if self.columns and self.extractor == "bins":
            raise ValueError('a number with `columns` needs extractor = "mlp"')
        return self

    @property
    def shape(self) -> str:
        return f"number of {self.columns}" if self.columns else "number"

    @property
    def is_comparable(self) -> bool:
        return not self.columns

    @property
    def column_group(self) -> list[str] | None:
        return self.columns

    def parse(self, raw: Any) -> Any:
        if self.columns is None:
            return self.parse_element(raw)
        if is_blank(raw):
            return None
        if not isinstance(raw, list) or len(raw) != len(self.columns):
            raise BadInput(f"expected the numbers {self.columns}, got {show(raw)}")
        numbers = [self.parse_element(part) for part in raw]
        if None in numbers and any(number is not None for number in numbers):
            raise BadInput(f"give all of {self.columns} or none, got {show(raw)}")
        return None if None in numbers else numbers

    def parse_element(self, raw: Any) -> int | float | None:
        if type(raw) is int or type(raw) is float:
            number = raw
        elif self.is_missing(raw):
            return None
        elif isinstance(raw, str):
            number = self._read(raw)
        else:
            raise BadInput(f"expected a number, got {show(raw)}")
        if not abs(number) <= MAX_MAGNITUDE:
            raise BadInput(f"expected a finite number up to {MAX_MAGNITUDE:g}, got {show(raw)}")
        if isinstance(number, float):
            return int(number) if number.is_integer() and abs(number) < 2**53 else number
        if number in WHOLE_NUMBERS:
            return number
        if number not in (rounded := float(number), Decimal(repr(rounded))):
            raise BadInput(f"{show(raw)} has too many digits for a number: make it a category")
        return rounded

    def _read(self, text: str) -> float:
        readings, unit = _readings(text)
        if not readings:
            raise BadInput(f"expected a number, got {show(text)}")
        if unit and unit != plain_unit(self.unit or ""):
            if self.unit:
                raise BadInput(f"expected a number in {show(self.unit)}, got {show(text)}")
            raise BadInput(
                f"expected a number, got {show(text)}: if all are in that unit, "
                f"set unit = {show(unit)} on the field"
            )
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if self.decimal in readings:
            return readings[self.decimal]
        if self.decimal is None and "," not in text and not unit.endswith("€"):
            return readings["."]
        raise Ambiguous(
            f"{show(text)} could mean {number_text(readings['.'])} or "
            f'{number_text(readings[","])}: set decimal = "." or "," on the field'
        )

    def infer_format(
        self, cells: Iterable[Scalar], separator: str | None, earlier: Self | None = None
    ) -> Self:
        marked, units = set[tuple[str, ...]](), Counter[str]()
        for cell in cells:
            readings, unit = _readings(str(cell))
            units[unit] += any(readings.values())  # zero needs no unit
            if isinstance(cell, str) and ("," in cell or "." in cell):
                marked.add(tuple(readings))
        before = earlier.decimal if earlier else None
        decimal = self.decimal or _infer_decimal(marked, separator, before)
        unit = _infer_unit(+units) if self.unit is None else self.unit
        return self.model_copy(update={"decimal": decimal, "unit": unit or None})

    def keys(self, value: Any) -> Sequence[float]:
        return () if self.columns else (value,)

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        if self.extractor == "bins":
            return Bins.fit(values)
        if not values:
            return Components.centred(values)
        matrix = np.asarray(values, np.float64).reshape(len(values), -1)
        low, high = matrix.min(axis=0), matrix.max(axis=0)
        return {
            "shift": ((low + high) / 2).tolist(),
            "scale": (2 / np.where(high > low, high - low, 1)).tolist(),
            "entities": [] if self.columns else quantile_points(values, 256),
        }

    def encoder(self, state: dict[str, Any]) -> Encoder:
        return Bins(state, float, number_text) if self.extractor == "bins" else Components(state)


def _infer_decimal(
    marked: set[tuple[str, ...]], separator: str | None, earlier: str | None
) -> str | None:
    """`marked` holds, for the cells with a point or comma, the decimal marks that each fits."""
    proven = {marks[0] for marks in marked if len(marks) == 1}
    if len(proven) == 1:
        return proven.pop()
    if not proven and earlier in _SPELLINGS:
        return earlier
    # Semicolon CSVs come from locales where 1.234 usually means 1234.
    return "unclear" if marked and (proven or separator == ";") else None


def _infer_unit(counts: Counter[str]) -> str:
    """The commonest unit. Beside plain numbers a word may be a multiple, as in 300 and 2k."""
    unit = max(sorted(filter(None, counts)), key=counts.__getitem__, default="")
    return unit if is_sign(unit) or "" not in counts else ""
