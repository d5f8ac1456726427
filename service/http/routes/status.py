from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from feat2vec.model.errors import Unavailable
from feat2vec.model.limits import LIMITS
from feat2vec.service.http.metrics import exposition
from feat2vec.service.http.routes import json_router
from feat2vec.service.http.routing import CurrentWorker, json_response
from feat2vec.service.http.schemas import Info, Readiness
from feat2vec.service.index.follower import NO_MODEL
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.browse import title_field

router = json_router("status")
plain_router = APIRouter(tags=["status"])


@router.get("/info", response_model=Info)
async def info(worker: CurrentWorker) -> Response:
    """The served model, its tables and fields, what can be ranked, and the limits."""
    snapshot = await worker.snapshot()
    model = snapshot.model
    return json_response(
        {
            "model": model.version,
            "version": version("feat2vec"),
            "created": model.created,
            "dim": model.schema.model.dim,
            "revision": snapshot.revision,
            "tables": {name: _describe(snapshot, name) for name in model.tables},
            "targets": {target: len(view) for target, view in snapshot.views.items()},
            "limits": asdict(LIMITS),
        }
    )


@router.get("/healthz", response_model=dict[str, str | None])
async def healthz(worker: CurrentWorker) -> Response:
    """The process is alive, with or without a model."""
    snapshot = worker.follower.snapshot
    return json_response({"status": "ok", "model": snapshot and snapshot.model.version})


@router.get("/readyz", response_model=Readiness)
async def readyz(worker: CurrentWorker) -> Response:
    """Searches can be answered, even while the database is down. `current` says whether this
    worker has all that the database holds. After a minute without, though it is up, this is 503."""
    follower = worker.follower
    # This route needs no key, so its errors name no cause.
    if (snapshot := follower.snapshot) is None:
        raise Unavailable(NO_MODEL if follower.problem == NO_MODEL else "no model is loaded yet")
    if follower.is_stalled:
        raise Unavailable("this server has failed to follow the database: its log has the cause")
    if follower.is_database_down:
        snapshot = await worker.snapshot()  # fails as searches do, if a write is out of reach
    return json_response({"model": snapshot.model.version, "current": follower.is_current})


@plain_router.get("/metrics", response_class=Response)
async def metrics(worker: CurrentWorker) -> Response:
    """Prometheus metrics of all workers."""
    worker.metrics.flush(worker.follower)
    return Response(exposition(), media_type=CONTENT_TYPE_LATEST)


def _describe(snapshot: Snapshot, name: str) -> dict[str, Any]:
    table, weights = snapshot.schema.tables[name], snapshot.model.tables[name].field_weights
    return {
        "id": table.id,
        "title": title_field(table),
        "roles": table.roles if table.refs else None,
        "records": len(snapshot.views[name]) if name in snapshot.views else None,
        "label": table.label and table.label.model_dump(),
        "shares_space_with": sorted(snapshot.model.schema.spaces[name] - {name}),
        "fields": {
            key: field.model_dump(exclude_none=True, exclude={"model"})
            | {"weight": weights.get(key)}
            for key, field in table.stored.items()
        },
    }
