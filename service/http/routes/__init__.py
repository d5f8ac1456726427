"""Thin adapters between HTTP and the search, the model and the catalogue."""

from collections.abc import Iterable

from fastapi import APIRouter

from feat2vec.model.errors import TooLarge
from feat2vec.model.limits import LIMITS
from feat2vec.query import RawRecord
from feat2vec.service.http.errors import STATUS
from feat2vec.service.http.hot_routes import HotRoute
from feat2vec.service.http.routing import ApiRoute
from feat2vec.service.http.schemas import Error
from feat2vec.service.index.snapshot import Snapshot


def json_router(tag: str, route_class: type[ApiRoute | HotRoute] = ApiRoute) -> APIRouter:
    errors = {status: {"model": Error, "description": kind.code} for kind, status in STATUS.items()}
    return APIRouter(route_class=route_class, tags=[tag], responses=dict(errors.items()))


def needs_deep_extractor(snapshot: Snapshot, records: Iterable[RawRecord]) -> bool:
    """Whether a record needs a neural network or image decoding. Also enforces the image limit."""
    deep = snapshot.model.deep_fields
    if not deep:
        return False
    given = [name for record in records for name in deep if record.get(name)]
    if len(given) > LIMITS.images and _count_images(snapshot, given) > LIMITS.images:
        raise TooLarge(f"a request may hold {LIMITS.images} images", "records")
    return bool(given)


def _count_images(snapshot: Snapshot, field_names: list[str]) -> int:
    tables = snapshot.model.schema.tables.values()
    images = {name for table in tables for name, field in table.stored.items() if field.is_image}
    return sum(name in images for name in field_names)
