"""Numbers computed elsewhere, under a learned projection."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import pydantic

from feat2vec.model.errors import BadInput, show
from feat2vec.model.fields.base import Field, check_length, is_blank
from feat2vec.model.fields.category import written_list
from feat2vec.model.fields.encoders import Components, Encoder

MAX_MAGNITUDE = 1e30


class Vector(Field):
    type: Literal["vector"] = "vector"
    extractor: str = "linear"
    length: int | None = pydantic.Field(None, ge=1)
    """Defaults to the length of the source's first vector."""

    extractors: ClassVar[tuple[str, ...]] = ("linear", "mlp")

    @property
    def shape(self) -> str:
        return f"vector of {self.length}"

    def parse(self, raw: Any) -> list[float] | None:
        numbers = written_list(raw.strip()) if isinstance(raw, str) else raw
        if is_blank(raw) or numbers == []:
            return None
        if not isinstance(numbers, list):
            raise BadInput(f"expected a list of numbers, got {show(raw)}")
        check_length(numbers)
        for number in numbers:
            if type(number) not in (int, float) or not abs(number) <= MAX_MAGNITUDE:
                raise BadInput(
                    f"expected finite numbers up to {MAX_MAGNITUDE:g}, got {show(number)}"
                )
        if self.length not in (None, len(numbers)):
            raise BadInput(f"expected {self.length} numbers, got {len(numbers)}")
        return [float(number) for number in numbers]

    def infer_from_value(self, value: Any) -> Self:
        return self.model_copy(update={"length": len(value)}) if self.length is None else self

    def check_inferred(self, column: str) -> None:
        if self.length is None:
            problem = f"the column {show(column)} holds no vector yet: set its `length`"
            raise BadInput(problem, column)

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        return Components.centred(values)

    def encoder(self, state: dict[str, Any]) -> Encoder:
        return Components(state)
