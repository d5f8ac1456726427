"""Stores a trained model and its import, all or none."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from feat2vec.model.errors import Conflict, Unavailable
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress
from feat2vec.model.records import Dataset, Rows, reread
from feat2vec.model.report.page import report_page
from feat2vec.service.index import erasure, versions
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import Import
from feat2vec.service.store.locks import locked
from feat2vec.service.store.registry import Registry

Outcome = Literal["promoted", "refused", "not promoted"]


@contextmanager
def stored(
    home: Home,
    model: TrainedModel,
    plan: Import,
    revision: int,
    outcome: Outcome,
    progress: Progress,
) -> Iterator[None]:
    """Saves the model, indexes the import for the model that will serve it, and commits. Holds
    that index until the block ends, as a worker that has just compacted would delete it."""
    marker = home.models / f".{model.version}.unregistered"
    marker.touch()
    progress("saving", 0, 1)
    storage.save(model, home.models / model.version, {"report.html": report_page(model)})
    home.upload(home.models / model.version)
    is_promoted = outcome == "promoted"
    serving = model.version if is_promoted else home.catalogue.state().served
    with ExitStack() as held:
        with versions.build_lock(home, serving or model.version):
            progress("indexing", 0, 1)
            if is_promoted:
                index = _add_index(home, model, plan, plan.dataset, home.catalogue.erased(revision))
            elif serving:
                index = _index_for_served_model(home, home.load(serving), plan)
            if serving:
                held.enter_context(locked(index, shared=True))
            progress("importing", 0, 1)
            with plan.committing(home.database) as connection:
                registry.register(connection, model, revision, outcome == "refused")
                if is_promoted:
                    registry.promote(connection, model.version)
        marker.unlink()
        yield


def _index_for_served_model(home: Home, served: TrainedModel, plan: Import) -> Path:
    if erased := erasure.erased_since_training(home, served.version):
        plan.id = secrets.token_hex(6)  # every host then drops its index, which may hold them
    dataset = {}
    for name, table in versions.indexed_tables(served, plan.schema).items():
        keyed = plan.dataset[name].keyed() if name in plan.dataset else ()
        dataset[name] = Rows.of(table, ((key, reread(table, record)) for key, record in keyed))
    return _add_index(home, served, plan, dataset, erased)


def _add_index(
    home: Home, model: TrainedModel, plan: Import, dataset: Dataset, erased: list[tuple[str, str]]
) -> Path:
    state = plan.start._replace(import_id=plan.id)
    home.upload(folder := versions.add(home, model, plan.schema, dataset, state, erased))
    return folder


@contextmanager
def training_lock(home: Home) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.models, wait=False))
        except BlockingIOError:
            raise Conflict(f"another training run is using {home.path}") from None
        if home.bucket:
            home.bucket.check()
        _remove_leftovers(home)
        try:
            yield
        except BaseException:
            with suppress(Unavailable, OSError):
                _remove_leftovers(home)
            raise


def _remove_leftovers(home: Home) -> None:
    """Removes what failed or killed training runs left behind."""
    home.checkpoint.with_suffix(".draft").unlink(missing_ok=True)
    for draft in home.models.glob(".*.draft"):
        shutil.rmtree(draft)
    for marker in home.models.glob(".*.unregistered"):
        version = marker.stem.removeprefix(".")
        if all(entry.version != version for entry in Registry(home.database).entries()):
            home.remove(home.models / version, home.indexes / version)
        marker.unlink()
