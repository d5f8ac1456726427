from typing import Any

from feat2vec.model.errors import BadInput
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.records import Record, parse_record, parse_records
from feat2vec.model.schema import Table
from feat2vec.service.http.routes import json_router, needs_networks
from feat2vec.service.http.routing import Call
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
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.browse import browse

ONE = "/tables/{table}/records/{id:path}"

router = json_router("records")


@router.put("/tables/{table}/records", response_model=Upserted)
async def put_records(call: Call, table: str, body: Put) -> Any:
    """Adds or replaces whole records, all or none. They are searchable once this answers."""
    worker = call.worker
    snapshot = await worker.snapshot(body.model)
    spec = snapshot.writable.tables[snapshot.writable.table_named(table)]
    is_deep = needs_networks(snapshot, body.records)

    def write() -> int:
        records = parse_records(spec, body.records)
        _run_backbones(snapshot, table, records)
        revision = worker.home.catalogue.put(table, spec, records)
        worker.publish(revision)
        return revision

    revision = await (worker.deep if is_deep else worker.database).run(write)
    return {"model": snapshot.model.version, "upserted": len(body.records), "revision": revision}


@router.post("/browse", response_model=Matches)
async def browse_records(call: Call, body: Browse) -> Any:
    """Finds records by their id or by text in them; without text, a sample. It scans the table."""
    snapshot = await call.worker.snapshot(body.model)
    table = snapshot.table_named(body.table, ())
    if table not in snapshot.views:
        raise BadInput(f"the records of {table} have no ids", "table")
    found = await call.worker.compute.run(browse, snapshot, table, body.text, body.limit)
    return {"model": snapshot.model.version, "data": found}


@router.get(ONE, response_model=Stored)
async def get_record(call: Call, table: str, id: str) -> Any:
    snapshot, spec = await _table_with_ids(call, table, id)
    record = await call.worker.database.run(call.worker.home.catalogue.get, table, id)
    return {"model": snapshot.model.version, "record": {spec.id: id} | record}


@router.patch(ONE, response_model=Patched)
async def patch_record(call: Call, table: str, id: str, body: Patch) -> Any:
    """Changes the fields given and keeps the rest."""
    snapshot, spec = await _table_with_ids(call, table, id)

    def write() -> tuple[Record, int]:
        parsed = parse_record(spec, body.root)
        if parsed.get(str(spec.id), id) != id:
            raise BadInput("an id cannot be changed: PUT the new record, DELETE the old", spec.id)
        _run_backbones(snapshot, table, [parsed])
        changes = {name: parsed.get(name) for name in body.root if name != spec.id}
        record, revision = call.worker.home.catalogue.patch(table, spec, id, changes)
        call.worker.publish(revision)
        return record, revision

    record, revision = await call.worker.database.run(write)
    return {"model": snapshot.model.version, "record": {spec.id: id} | record, "revision": revision}


@router.delete(ONE, response_model=Deleted)
async def delete_record(call: Call, table: str, id: str) -> Any:
    """Erases the record and its interactions. No import brings it back; a PUT does."""
    snapshot, _ = await _table_with_ids(call, table, id)

    def write() -> int:
        revision = call.worker.home.catalogue.delete(snapshot.writable, table, id)
        call.worker.publish(revision)
        return revision

    revision = await call.worker.database.run(write)
    return {"model": snapshot.model.version, "deleted": 1, "revision": revision}


async def _table_with_ids(call: Call, table: str, id: str) -> tuple[Snapshot, Table]:
    snapshot = await call.worker.snapshot(call.query_params.get("model"))
    spec = snapshot.writable.tables[snapshot.writable.table_named(table)]
    if spec.id is None:
        raise BadInput(f"the records of {table} have no ids", "table")
    parse_id(id)
    return snapshot, spec


def _run_backbones(snapshot: Snapshot, table: str, records: list[Record]) -> None:
    """Fills the cache ahead of the write, so that no search waits for an encoder."""
    if model := snapshot.model.tables.get(table):
        for name in model.encoding.backbones:
            values = [record.get(name) for record in records]
            model.encoding.inputs(name, [v if isinstance(v, str) else None for v in values])
