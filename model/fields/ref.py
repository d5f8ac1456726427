"""Ids, and fields that name a record of another table by its id."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from feat2vec.model.errors import BadInput, TooLarge, show
from feat2vec.model.fields.base import Field, Scalar, clean_text, texts_in
from feat2vec.model.limits import LIMITS

_CONTROL = re.compile(r"[\x00-\x1f]")
_DECIMAL = re.compile(r"\d+\.(\d+)", re.ASCII)


def parse_id(raw: Any) -> str:
    if raw is None or (isinstance(raw, str) and not raw.strip()):
        raise BadInput("the id is empty")
    # A data frame turns whole numbers into floats, which are exact up to 2**53.
    is_whole = isinstance(raw, float) and raw.is_integer() and abs(raw) < 2**53
    if isinstance(raw, bool) or not (isinstance(raw, str | int) or is_whole):
        raise BadInput(f"an id is text or an integer, not {show(raw)}")
    text = clean_text(raw)
    if len(text) * 4 > LIMITS.id_bytes and len(text.encode()) > LIMITS.id_bytes:
        raise TooLarge(f"the id is longer than {LIMITS.id_bytes} bytes")
    if _CONTROL.search(text):
        raise BadInput(f"the id {show(text)} holds a control character")
    return text


class Ref(Field):
    type: Literal["ref"] = "ref"
    table: str

    @property
    def ref_table(self) -> str:
        return self.table

    def parse(self, raw: Any) -> str | None:
        return None if raw is None or raw == "" else parse_id(raw)


def are_floats(cells: Iterable[Scalar]) -> bool:
    """Whether a column's ids were saved as floats, as pandas does once one is missing. Beside a
    `1.5`, a `1.0` is an id like any other."""
    found = (_DECIMAL.fullmatch(cell) for cell in texts_in(cells) if "." in cell)
    return {match[1] for match in found if match} == {"0"}


class SavedAsFloats(Ref):
    """Reads a source in which `301.0` is the id 301. Requests name ids exactly."""

    def parse(self, raw: Any) -> str | None:
        is_float = isinstance(raw, str) and _DECIMAL.fullmatch(raw)
        return super().parse(raw[:-2] if is_float else raw)
