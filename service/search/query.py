"""What can be asked of a search, over HTTP and in Python alike."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from feat2vec.model.limits import LIMITS

Id = Annotated[Any, Field(json_schema_extra={"type": ["string", "integer"]})]
RawRecord = dict[str, Any]
Examples = Annotated[list[Any], Field(max_length=LIMITS.records)]


class Contract(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Addressed(Contract):
    model: str | None = Field(None, description="Answer 409 unless this model is served.")


class Query(Addressed):
    table: str | None = Field(None, description="The table that the query belongs to.")
    id: Id = Field(None, description="Ask about a stored record.")
    record: RawRecord | None = Field(None, description="Ask about a new or partial record.")
    vector: list[float] | None = Field(None, max_length=LIMITS.list_values)
    positive: Examples | None = Field(None, description="Ask about the mean of ids and records.")
    negative: Examples | None = Field(None, description="Their mean is taken off `positive`.")

    target: str | None = Field(None, description="What to rank: a table, or `table.field`.")
    k: int = Field(10, ge=1, le=LIMITS.k)
    filter: dict[str, Any] | None = None
    exclude: list[Id] | None = Field(None, max_length=LIMITS.list_values)
    exclude_seen: bool = True
    field_weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] | None = None
    group_by: str | None = Field(None, description="Limit the results that share this field.")
    group_size: int = Field(1, ge=1, le=LIMITS.k)
    diversity: float = Field(0, ge=0, le=1, description="How much variety counts against score.")
    include: list[Literal["record", "embedding", "explanation"]] | None = None
    exact: bool = False
    min_score: float | None = None
    min_revision: int | None = Field(None, ge=0, description="Wait up to 5 s for this write.")

    @model_validator(mode="after")
    def _ask_one_thing(self) -> Self:
        if (self.id, self.record, self.vector, self.positive or None).count(None) != 3:
            raise ValueError("give exactly one of `id`, `record`, `vector` and `positive`")
        if self.negative and not self.positive:
            raise ValueError("`negative` needs `positive`")
        return self

    @property
    def needs_fields(self) -> bool:
        """Whether a stored record's vector is not enough, so that it has to be embedded again."""
        return bool(self.field_weights) or "explanation" in (self.include or ())

    @property
    def records(self) -> list[RawRecord]:
        if self.positive is None:
            return [] if self.record is None else [self.record]
        return [one for one in (*self.positive, *(self.negative or ())) if isinstance(one, dict)]
