"""Thin adapters between HTTP and the search, the model and the catalogue."""

from collections.abc import Iterable

from fastapi import APIRouter

from feat2vec.model.errors import TooLarge
from feat2vec.model.limits import LIMITS
from feat2vec.service.http.errors import STATUS
from feat2vec.service.http.routing import JsonRoute
from feat2vec.service.http.schemas import Error
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.query import RawRecord


def json_router(tag: str) -> APIRouter:
    errors = {status: {"model": Error, "description": kind.code} for kind, status in STATUS.items()}
    return APIRouter(route_class=JsonRoute, tags=[tag], responses=dict(errors.items()))


def needs_networks(snapshot: Snapshot, records: Iterable[RawRecord]) -> bool:
    """Whether a deep extractor has to run. Refuses too many images before any is decoded."""
    deep = snapshot.model.deep_fields
    if not deep:
        return False
    kinds = [deep[name] for record in records for name in deep if record.get(name)]
    if kinds.count("image") > LIMITS.images:
        raise TooLarge(f"a request may hold {LIMITS.images} images", "records")
    return bool(kinds)
