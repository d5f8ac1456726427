from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Query, Request, Response

from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.limits import LIMITS
from feat2vec.model.records import Record, parse_record, parse_records
from feat2vec.model.schema import Table
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.routing import CurrentWorker, json_response
from feat2vec.service.http.schemas import (
    Browse,
    Delete,
    Deleted,
    DeletedMany,
    Interactions,
    Matches,
    Patch,
    Patched,
    PatchedMany,
    Patches,
    Put,
    Stored,
    Upserted,
)
from feat2vec.service.http.worker import Worker
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.browse import browse
from feat2vec.service.store.catalogue import Outcome, not_found

RECORDS_PATH = "/tables/{table}/records"
RECORD_PATH = RECORDS_PATH + "/{id:path}"

ExpectedModel = Annotated[str | None, Query(description="Answer 409 unless this model is served.")]

router = json_router("records")


@router.put(RECORDS_PATH, response_model=Upserted)
async def put_records(worker: CurrentWorker, table: str, body: Put) -> Response:
    """Adds or replaces whole records, all or none. They are searchable once this answers."""
    snapshot, spec = await _table(worker, table, body.model)
    is_deep = needs_deep_extractor(snapshot, body.records)

    def write() -> Outcome:
        records = parse_records(spec, body.records)
        _warm_feature_cache(snapshot, table, records)
        outcome = worker.home.catalogue.put(table, spec, records)
        worker.publish(outcome.revision)
        return outcome

    outcome = await worker.run(write, is_deep=is_deep, uses_database=True)
    counts = {"upserted": outcome.changed, "revision": outcome.revision}
    return json_response({"model": snapshot.model.version} | counts)


@router.patch(RECORDS_PATH, response_model=PatchedMany)
async def patch_records(worker: CurrentWorker, table: str, body: Patches) -> Response:
    """Changes the fields given of many records, all or none. Unknown ids are skipped."""
    snapshot, spec = await _table(worker, table, body.model)
    _require_ids(table, spec)

    def write() -> Outcome:
        parsed = parse_records(spec, body.records)
        _warm_feature_cache(snapshot, table, parsed)
        patches = [dict.fromkeys(raw) | record for raw, record in zip(body.records, parsed)]
        return worker.home.catalogue.patch_many(table, spec, patches)

    is_deep = needs_deep_extractor(snapshot, body.records)
    return await _write_many(worker, snapshot, write, "patched", is_deep)


@router.post("/tables/{table}/delete", response_model=DeletedMany)
async def delete_records(worker: CurrentWorker, table: str, body: Delete) -> Response:
    """Erases records by id, or deletes interactions by their refs: with a time that one, and
    without, all so far. Unknown ones are skipped. No import brings them back."""
    snapshot, spec = await _table(worker, table, body.model)
    if not spec.refs:
        _require_ids(table, spec)

    def write() -> Outcome:
        named = parse_records(spec, (_as_record(spec, *each) for each in enumerate(body.records)))
        return worker.home.catalogue.delete_many(snapshot.writable, table, named)

    return await _write_many(worker, snapshot, write, "deleted")


@router.get(RECORDS_PATH, response_model=Interactions)
async def get_interactions(
    worker: CurrentWorker,
    request: Request,
    table: str,
    limit: Annotated[int, Query(ge=1, le=LIMITS.records)] = 100,
    after: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    model: ExpectedModel = None,
) -> Response:
    """One record's interactions, newest first. Name the record by either ref: `?user=7`."""
    snapshot, spec = await _table(worker, table, None)
    if "model" not in spec.refs:  # a ref of that name takes the parameter
        snapshot.expect(model)
    refs = _refs_in_query(table, spec, request)
    read = worker.home.catalogue.interactions
    page = await worker.read(read, table, spec, refs, limit, after)
    return json_response({"model": snapshot.model.version} | page._asdict())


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
    record = await worker.read(worker.home.catalogue.get, table, id)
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
    """Erases the record and its interactions. No import brings it back; a PUT does. An unknown id
    is 404, and older models that know it forget it."""
    snapshot, _ = await _table_with_ids(worker, table, id, model)

    def write() -> int:
        outcome = worker.home.catalogue.delete(snapshot.writable, table, id)
        worker.publish(outcome.revision)
        if outcome.missing:
            raise not_found(table, id)
        return outcome.revision

    revision = await worker.run(write, uses_database=True)
    return json_response({"model": snapshot.model.version, "deleted": 1, "revision": revision})


async def _table(worker: Worker, table: str, model: str | None) -> tuple[Snapshot, Table]:
    snapshot = await worker.snapshot(model)
    return snapshot, snapshot.writable.tables[snapshot.writable.table_named(table)]


async def _table_with_ids(
    worker: Worker, table: str, id: str, model: str | None
) -> tuple[Snapshot, Table]:
    snapshot, spec = await _table(worker, table, model)
    _require_ids(table, spec)
    parse_id(id)
    return snapshot, spec


def _require_ids(table: str, spec: Table) -> None:
    if spec.id is None:
        raise BadInput(f"the records of {table} have no ids", "table")


async def _write_many(
    worker: Worker,
    snapshot: Snapshot,
    write: Callable[[], Outcome],
    verb: str,
    is_deep: bool = False,
) -> Response:
    def write_and_publish() -> Outcome:
        outcome = write()
        worker.publish(outcome.revision)
        return outcome

    outcome = await worker.run(write_and_publish, is_deep=is_deep, uses_database=True)
    counts = {verb: outcome.changed, "missing": outcome.missing, "revision": outcome.revision}
    return json_response({"model": snapshot.model.version} | counts)


def _as_record(spec: Table, index: int, named: Any) -> Record:
    if isinstance(named, dict):
        return named
    if spec.id is None:
        problem = f"expected an object with {listed(spec.refs)}, got {show(named)}"
        raise BadInput(f"record {index}: {problem}", f"records.{index}")
    return {spec.id: named}


def _refs_in_query(table: str, spec: Table, request: Request) -> dict[str, str]:
    if not spec.refs:
        raise BadInput(f"{table} holds no interactions: get its records by id", "table")
    hint, refs = f"name a record by one of: {listed(spec.refs)}", {}
    for name, value in request.query_params.multi_items():
        if name in refs:
            raise BadInput(f"{show(name)} is given twice", name)
        if name in spec.refs:
            refs[name] = value
        elif name not in ("limit", "after", "model"):
            raise BadInput(f"{show(name)} is no parameter: {hint}", name)
    parsed = parse_record(spec, refs)
    if empty := sorted(refs.keys() - parsed.keys()):
        raise BadInput(f"{show(empty[0])} is empty", empty[0])
    if not parsed:
        raise BadInput(hint)
    return parsed


def _warm_feature_cache(snapshot: Snapshot, table: str, records: list[Record]) -> None:
    """Runs pretrained encoders before the write, so that applying it later never blocks a
    search."""
    if model := snapshot.model.tables.get(table):
        for name in model.encoding.backbones:
            values = [record.get(name) for record in records]
            model.encoding.inputs(name, [v if isinstance(v, str) else None for v in values])
