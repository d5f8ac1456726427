"""The keys of a similarity query, defined once for the server, the clients and `Model.similar`.

The clients import this module, so it must not import NumPy.
"""

from collections.abc import Callable
from typing import Annotated, Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from feat2vec.model.limits import LIMITS

Id = Annotated[Any, Field(json_schema_extra={"type": ["string", "integer"]})]
RawRecord = dict[str, Any]
Keys = ParamSpec("Keys")
Owner = TypeVar("Owner")
Returned = TypeVar("Returned")
Examples = Annotated[list[Any], Field(max_length=LIMITS.records)]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class VersionedRequest(StrictModel):
    model: str | None = Field(default=None, description="Answer 409 unless this model is served.")


class Query(VersionedRequest):
    table: str | None = Field(default=None, description="The table that the query belongs to.")
    id: Id = Field(default=None, description="Ask about a stored record.")
    record: RawRecord | None = Field(default=None, description="Ask about a new or partial record.")
    vector: list[float] | None = Field(default=None, max_length=LIMITS.list_values)
    positive: Examples | None = Field(
        default=None, description="Ask about the mean of ids and records."
    )
    negative: Examples | None = Field(
        default=None, description="Each counts against one `positive`."
    )

    target: str | None = Field(default=None, description="What to rank: a table, or `table.field`.")
    k: int = Field(default=10, ge=1, le=LIMITS.k)
    filter: dict[str, Any] | None = None
    exclude: list[Id] | None = Field(default=None, max_length=LIMITS.list_values)
    exclude_seen: bool = True
    field_weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] | None = None
    group_by: str | None = Field(
        default=None, description="Limit the results that share this field."
    )
    group_size: int = Field(default=1, ge=1, le=LIMITS.k)
    diversity: float = Field(
        default=0, ge=0, le=1, description="How much variety counts against score."
    )
    include: list[Literal["record", "embedding", "explanation"]] | None = None
    exact: bool = False
    min_score: float | None = None
    min_revision: int | None = Field(
        default=None, ge=0, description="Wait up to 5 s for this write."
    )

    @model_validator(mode="after")
    def _check_one_input(self) -> Self:
        if (self.id, self.record, self.vector, self.positive or None).count(None) != 3:
            raise ValueError("give exactly one of `id`, `record`, `vector` and `positive`")
        if self.negative and not self.positive:
            raise ValueError("`negative` needs `positive`")
        return self

    @property
    def needs_fields(self) -> bool:
        """Whether per-field vectors are needed, so that a stored record must be embedded again."""
        return bool(self.field_weights) or "explanation" in (self.include or ())

    @property
    def records(self) -> list[RawRecord]:
        if self.positive is None:
            return [] if self.record is None else [self.record]
        return [one for one in (*self.positive, *(self.negative or ())) if isinstance(one, dict)]


def keywords_of(
    model: Callable[Keys, object],
) -> Callable[
    [Callable[Concatenate[Owner, ...], Returned]], Callable[Concatenate[Owner, Keys], Returned]
]:
    """Makes type checkers read a method's `**kwargs` as `model`'s fields. A no-op at run time."""
    return lambda method: method
