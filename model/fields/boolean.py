"""True or false, in their usual spellings."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from feat2vec.model.errors import BadInput, show
from feat2vec.model.fields.base import Typed, clean_text

SPELLINGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)


class Boolean(Typed):
    type: Literal["boolean"] = "boolean"

    is_categorical: ClassVar[bool] = True

    def parse(self, raw: Any) -> bool | None:
        if isinstance(raw, bool):
            return raw
        if self.is_missing(raw):
            return None
        value = (
            None if isinstance(raw, list | dict) else SPELLINGS.get(clean_text(raw).strip().lower())
        )
        if value is None:
            raise BadInput(f"expected true or false (or yes, no, 1, 0), got {show(raw)}")
        return value

    def keys(self, value: Any) -> Sequence[str]:
        return ("true",) if value else ("false",)
