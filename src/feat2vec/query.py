"""The keys of `/similar` and `/recommend`, defined once for the server, the clients and `Model`.

The clients import this module, so it must not import NumPy.
"""

from collections.abc import Callable
from typing import Annotated, Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from feat2vec.model.limits import LIMITS

MAX_BOOSTS = 10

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

    @property
    def awaited_revision(self) -> int:
        """The write that must have arrived before this is answered, or 0."""
        return 0


class Boost(StrictModel):
    filter: dict[str, Any] | None = Field(default=None, description="Add to what matches.")
    field: str | None = Field(
        default=None, description="Add by rank (0 to 1) in a number, a date or `$popularity`."
    )
    add: float = Field(ge=-1e6, le=1e6)

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if (self.filter is None) == (self.field is None):
            raise ValueError("give exactly one of `filter` and `field`")
        return self


class RankingKeys(VersionedRequest):
    """The keys that both routes take."""

    k: int = Field(default=10, ge=1, le=LIMITS.k, description="How many results.")
    offset: int = Field(default=0, ge=0, description="Skip so many results.")
    filter: dict[str, Any] | None = Field(default=None, description="Keep only what matches.")
    boost: list[Boost] | None = Field(
        default=None, max_length=MAX_BOOSTS, description="Add to scores, by a filter or a field."
    )
    exclude: list[Id] | None = Field(
        default=None, max_length=LIMITS.list_values, description="Ids to leave out."
    )
    exclude_seen: bool | list[str] | None = Field(
        default=None,
        description="Leave out what was had, in all or these tables. True unless `only_seen`.",
    )
    only_seen: bool | list[str] = Field(
        default=False, description="Keep only what was had, in all or these tables."
    )
    field_weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] | None = Field(
        default=None, description="Factors on the weights of the query's fields."
    )
    group_by: str | None = Field(
        default=None, description="Limit the results that share this field."
    )
    group_size: int = Field(default=1, ge=1, le=LIMITS.k)
    diversity: float = Field(
        default=0, ge=0, le=1, description="How much variety counts against score."
    )
    include: list[Literal["record", "embedding", "explanation"]] | None = None
    exact: bool = Field(default=False, description="Score every record, without the index.")
    min_score: float | None = Field(default=None, description="Leave out what scores less.")
    min_revision: int | None = Field(
        default=None, ge=0, description="Wait up to 5 s for this write."
    )

    @field_validator("exclude_seen", "only_seen", mode="before")
    @classmethod
    def _check_tables(cls, value: Any) -> Any:
        """In place of one error for each member of the union."""
        is_list = isinstance(value, list) and all(isinstance(name, str) for name in value)
        if not (is_list or isinstance(value, bool | None)):
            raise ValueError("expected true, false or a list of interaction tables")
        return value

    @field_validator("offset")
    @classmethod
    def _check_depth(cls, offset: int, info: Any) -> int:
        if offset + info.data.get("k", 0) > LIMITS.k:
            raise ValueError(f"`offset` plus `k` is at most {LIMITS.k:,}")
        return offset

    @property
    def awaited_revision(self) -> int:
        return self.min_revision or 0

    @property
    def excluded_tables(self) -> bool | list[str]:
        """`exclude_seen`, with its default."""
        return not self.only_seen if self.exclude_seen is None else self.exclude_seen

    @property
    def records(self) -> list[RawRecord]:
        """The records that the query holds."""
        raise NotImplementedError

    @property
    def embeds_stored_records(self) -> bool:
        raise NotImplementedError


class Query(RankingKeys):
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

    @model_validator(mode="after")
    def _check_one_input(self) -> Self:
        if (self.id, self.record, self.vector, self.positive or None).count(None) != 3:
            raise ValueError("give exactly one of `id`, `record`, `vector` and `positive`")
        if self.negative and not self.positive:
            raise ValueError("`negative` needs `positive`")
        return self

    @property
    def embeds_stored_records(self) -> bool:
        return self.needs_fields

    @property
    def needs_fields(self) -> bool:
        """Whether per-field vectors are needed, so that a stored record must be embedded again."""
        return bool(self.field_weights) or "explanation" in (self.include or ())

    @property
    def records(self) -> list[RawRecord]:
        if self.positive is None:
            return [] if self.record is None else [self.record]
        return [one for one in (*self.positive, *(self.negative or ())) if isinstance(one, dict)]


class RecommendQuery(RankingKeys):
    user: Id = Field(default=None, description="Whose stored interactions and attributes count.")
    history: Examples | None = Field(
        default=None, description="Ids or records of items, oldest first, after the stored ones."
    )
    record: RawRecord | None = Field(default=None, description="Laid over the user's attributes.")
    context: RawRecord | None = Field(default=None, description="The interactions' other fields.")
    target: str | None = Field(default=None, description="The table to rank, if there are several.")
    table: str | None = Field(default=None, description="The table of users, if there are several.")

    @property
    def records(self) -> list[RawRecord]:
        given = (*(self.history or ()), self.record, self.context)
        return [one for one in given if isinstance(one, dict)]

    @property
    def embeds_stored_records(self) -> bool:
        return bool(self.field_weights or self.records)


def keywords_of(
    model: Callable[Keys, object],
) -> Callable[
    [Callable[Concatenate[Owner, ...], Returned]], Callable[Concatenate[Owner, Keys], Returned]
]:
    """Makes type checkers read a method's `**kwargs` as `model`'s fields. A no-op at run time."""
    return lambda method: method
