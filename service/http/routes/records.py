from typing import Annotated

from fastapi import Query, Response

from feat2vec.model.errors import BadInput
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.records import Record, parse_record, parse_records
from feat2vec.model.schema import Table
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.routing import CurrentWorker, json_response
from feat2vec.service.http.schemas import (
    Browse,
    Deleted,
    Matches,
    Patch,
    Patched,
    Put,
    Stored,
    Upserted,
)
from feat2vec.service.http.worker import Worker
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.browse import browse

RECORD_PATH = "/tables/{table}/records/{id:path}"

ExpectedModel = Annotated[str | None, Query(description="Answer 409 unless this model is served.")]

router = json_router("records")


@router.put("/tables/{table}/records", response_model=Upserted)
async def put_records(worker: CurrentWorker, table: str, body: Put) -> Response:
    """Adds or replaces whole records, all or none. They are searchable once this answers."""
    snapshot = await worker.snapshot(body.model)
    spec = snapshot.writable.tables[snapshot.writable.table_named(table)]
    is_deep = needs_deep_extractor(snapshot, body.records)

    def write() -> int:
        records = parse_records(spec, body.records)
        _warm_feature_cache(snapshot, table, records)
        revision = worker.home.catalogue.put(table, spec, records)
        worker.publish(revision)
        return revision

    revision = await worker.run(write, is_deep=is_deep, uses_database=True)
    return json_response(
        {"model": snapshot.model.version, "upserted": len(body.records), "revision": revision}
    )


@router.post("/browse", response_model=Matches)
async def browse_records(worker: CurrentWorker, body: Browse) -> Response:
    """Finds records by their id or by text in them; without text, a sample. It scans the table."""
    snapshot = await worker.snapshot(body.model)
    table = snapshot.table_named(body.table, ())
    if table not in snapshot.views:
        raise BadInput(f"the records of {table} have no ids", "table")
    found = await worker.run(browse, snapshot, table, body.text, body.limit)
    return json_response({"model": snapshot.model.version, "data": found})


@router.get(RECORD_PATH, response_model=Stored)
async def get_record(
    worker: CurrentWorker, table: str, id: str, model: ExpectedModel = None
) -> Response:
    snapshot, spec = await _table_with_ids(worker, table, id, model)
    record = await worker.run(worker.home.catalogue.get, table, id, uses_database=True)
    return json_response({"model": snapshot.model.version, "record": {spec.id: id} | record})


@router.patch(RECORD_PATH, response_model=Patched)
async def patch_record(
    worker: CurrentWorker, table: str, id: str, body: Patch, model: ExpectedModel = None
) -> Response:
    """Changes the fields given and keeps the rest."""
    snapshot, spec = await _table_with_ids(worker, table, id, model)

    def write() -> tuple[Record, int]:
        parsed = parse_record(spec, body.root)
        if parsed.get(str(spec.id), id) != id:
            raise BadInput("an id cannot be changed: PUT the new record, DELETE the old", spec.id)
        _warm_feature_cache(snapshot, table, [parsed])
        changes = {name: parsed.get(name) for name in body.root if name != spec.id}
        record, revision = worker.home.catalogue.patch(table, spec, id, changes)
        worker.publish(revision)
        return record, revision

    record, revision = await worker.run(write, uses_database=True)
    return json_response(
        {"model": snapshot.model.version, "record": {spec.id: id} | record, "revision": revision}
    )


@router.delete(RECORD_PATH, response_model=Deleted)
async def delete_record(
    worker: CurrentWorker, table: str, id: str, model: ExpectedModel = None
) -> Response:
    """Erases the record and its interactions. No import brings it back; a PUT does."""
    snapshot, _ = await _table_with_ids(worker, table, id, model)

    def write() -> int:
        revision = worker.home.catalogue.delete(snapshot.writable, table, id)
        worker.publish(revision)
        return revision

    revision = await worker.run(write, uses_database=True)
    return json_response({"model": snapshot.model.version, "deleted": 1, "revision": revision})


async def _table_with_ids(
    worker: Worker, table: str, id: str, model: str | None
) -> tuple[Snapshot, Table]:
    snapshot = await worker.snapshot(model)
    spec = snapshot.writable.tables[snapshot.writable.table_named(table)]
    if spec.id is None:
        raise BadInput(f"the records of {table} have no ids", "table")
    parse_id(id)
    return snapshot, spec


def _warm_feature_cache(snapshot: Snapshot, table: str, records: list[Record]) -> None:
    """Runs pretrained encoders before the write, so that applying it later never blocks a
    search."""
    if model := snapshot.model.tables.get(table):
        for name in model.encoding.backbones:
            values = [record.get(name) for record in records]
            model.encoding.inputs(name, [v if isinstance(v, str) else None for v in values])
