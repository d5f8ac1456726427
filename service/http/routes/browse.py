"""What the explorer needs besides `/browse`: records by their ids, and a field's values."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel, Field

from feat2vec.model.errors import BadInput
from feat2vec.model.limits import LIMITS
from feat2vec.query import Id, VersionedRequest
from feat2vec.service.http.routes import json_router
from feat2vec.service.http.routing import CurrentWorker, json_response
from feat2vec.service.http.schemas import Answer, Matches
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.browse import look_up
from feat2vec.service.search.resolve import parse_id_at
from feat2vec.service.search.values import field_range, field_values

router = json_router("records")


class LookUp(VersionedRequest):
    table: str | None = None
    ids: list[Id] = Field(max_length=LIMITS.records)


class BrowseValues(VersionedRequest):
    table: str | None = None
    field: str
    text: str = Field("", max_length=256, description="Words that a value must hold.")
    limit: int = Field(10, ge=1, le=LIMITS.records)


class CountedValue(BaseModel):
    value: Any
    count: int


class Values(Answer):
    data: list[CountedValue]
    range: list[Any] | None = Field(description="The lowest and highest of a number or a date.")


@router.post("/browse/records", response_model=Matches)
async def look_up_records(worker: CurrentWorker, body: LookUp) -> Response:
    """The records with these ids, in their order. Unknown ids are skipped."""
    snapshot = await worker.snapshot(body.model)
    ids = [parse_id_at("ids", key) for key in body.ids]
    found = await worker.run(look_up, snapshot, _table_with_ids(snapshot, body.table), ids)
    return json_response({"model": snapshot.model.version, "data": found})


@router.post("/browse/values", response_model=Values)
async def browse_values(worker: CurrentWorker, body: BrowseValues) -> Response:
    """A field's values that hold some words, or its commonest, each with its count of records."""
    snapshot = await worker.snapshot(body.model)
    table = _table_with_ids(snapshot, body.table)

    def read() -> dict[str, Any]:
        return {
            "data": field_values(snapshot, table, body.field, body.text, body.limit),
            "range": field_range(snapshot, table, body.field),
        }

    return json_response({"model": snapshot.model.version} | await worker.run(read))


def _table_with_ids(snapshot: Snapshot, name: str | None) -> str:
    if (table := snapshot.table_named(name, ())) not in snapshot.views:
        raise BadInput(f"the records of {table} have no ids", "table")
    return table
