from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from feat2vec.model.limits import LIMITS
from feat2vec.service.http.metrics import exposition
from feat2vec.service.http.routes import json_router
from feat2vec.service.http.routing import CurrentWorker, json_response
from feat2vec.service.http.schemas import Answer, Info
from feat2vec.service.index.snapshot import Snapshot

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


@router.get("/readyz", response_model=Answer)
async def readyz(worker: CurrentWorker) -> Response:
    """Searches can be answered, even while the database is down."""
    return json_response({"model": (await worker.snapshot()).model.version})


@plain_router.get("/metrics", response_class=Response)
async def metrics(worker: CurrentWorker) -> Response:
    """Prometheus metrics of all workers."""
    worker.metrics.flush(worker.follower)
    return Response(exposition(), media_type=CONTENT_TYPE_LATEST)


def _describe(snapshot: Snapshot, name: str) -> dict[str, Any]:
    table, weights = snapshot.schema.tables[name], snapshot.model.tables[name].field_weights
    return {
        "id": table.id,
        "records": len(snapshot.views[name]) if name in snapshot.views else None,
        "label": table.label and table.label.model_dump(),
        "shares_space_with": sorted(snapshot.model.schema.spaces[name] - {name}),
        "fields": {
            key: field.model_dump(exclude_none=True, exclude={"model"})
            | {"weight": weights.get(key)}
            for key, field in table.stored.items()
        },
    }
