"""Request and response models. Responses are built as dicts; their models only feed OpenAPI."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel

from feat2vec.model.limits import LIMITS
from feat2vec.query import Query, RankingKeys, RawRecord, RecommendQuery, VersionedRequest

_FILM = {"title": "Toy Story", "year": 1995, "genres": ["Animation", "Comedy"]}


def _examples(*examples: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class Similar(Query):
    model_config = _examples(
        {"table": "movies", "id": "1", "k": 5},
        {"table": "movies", "record": _FILM, "filter": {"year": {"$gte": 1990}}},
    )


class _Batch(VersionedRequest):
    queries: Sequence[RankingKeys]

    @property
    def awaited_revision(self) -> int:
        return max((query.awaited_revision for query in self.queries), default=0)


class Batch(_Batch):
    model_config = _examples({"queries": [{"table": "movies", "id": "1"}]})
    queries: list[Query] = Field(max_length=LIMITS.queries)


class Recommend(RecommendQuery):
    model_config = _examples({"user": "7", "k": 5}, {"history": ["1", "3114"]})


class RecommendBatch(_Batch):
    model_config = _examples({"queries": [{"user": "7"}, {"history": ["1"]}]})
    queries: list[RecommendQuery] = Field(max_length=LIMITS.queries)


class Put(VersionedRequest):
    model_config = _examples({"records": [{"id": "new-film", **_FILM}]})
    records: list[RawRecord] = Field(max_length=LIMITS.records)


class Records(Put):
    model_config = _examples({"table": "movies", "records": [_FILM]})
    table: str | None = None


class Browse(VersionedRequest):
    model_config = _examples({"table": "movies", "text": "toy story"})
    table: str | None = None
    text: str = Field("", max_length=256, description="An id, or words in any order.")
    limit: int = Field(10, ge=1, le=LIMITS.records)


class Patch(RootModel[RawRecord]):
    """The fields to change. Null clears one."""

    model_config = _examples({"year": 1996, "genres": None})


class Patches(Put):
    model_config = _examples({"records": [{"id": "1", "year": 1996, "genres": None}]})


class Delete(VersionedRequest):
    model_config = _examples({"records": ["1", "2"]}, {"records": [{"user": "7", "movie": "1"}]})
    records: list[Any] = Field(
        max_length=LIMITS.records, description="Ids, or interactions by their refs (and time)."
    )


class Answer(BaseModel):
    model: str


class Embedding(BaseModel):
    index: int
    embedding: list[float] | None
    unknown: dict[str, list[str]]


class Embeddings(Answer):
    data: list[Embedding]


class Scored(BaseModel):
    id: str
    score: float
    record: RawRecord | None = None
    embedding: list[float] | None = None


class Result(Scored):
    explanation: dict[str, float] | None = None


class Ranking(BaseModel):
    results: list[Result]
    unknown: dict[str, list[str]] = {}


class Results(Answer, Ranking):
    pass


class Rankings(Answer):
    data: list[Ranking]


class Reason(BaseModel):
    id: str | None
    share: float


class RecommendedItem(Scored):
    explanation: list[Reason] | None = None


class Recommendation(BaseModel):
    basis: Literal["history", "attributes", "popular"]
    results: list[RecommendedItem]
    unknown: dict[str, list[str]] = {}


class Recommended(Answer, Recommendation):
    pass


class Recommendations(Answer):
    data: list[Recommendation]


class Prediction(BaseModel):
    index: int
    prediction: float | list[dict[str, str | float]]
    unknown: dict[str, list[str]]


class Predictions(Answer):
    data: list[Prediction]


class WriteAnswer(Answer):
    revision: int


class Upserted(WriteAnswer):
    upserted: int


class Deleted(WriteAnswer):
    deleted: int


class PatchedMany(WriteAnswer):
    patched: int
    missing: list[str]


class DeletedMany(Deleted):
    missing: list[str | RawRecord]


class Interactions(Answer):
    records: list[RawRecord]
    next: str | None


class Stored(Answer):
    record: RawRecord


class Match(BaseModel):
    id: str
    record: RawRecord
    embedding: list[float] | None


class Matches(Answer):
    data: list[Match]


class Patched(WriteAnswer, Stored):
    pass


class Readiness(Answer):
    current: bool


class Info(Answer):
    version: str
    created: float
    dim: int
    revision: int
    tables: dict[str, dict[str, Any]]
    targets: dict[str, int]
    limits: dict[str, int]


class Problem(BaseModel):
    code: str
    message: str
    field: str | None


class Error(BaseModel):
    error: Problem
