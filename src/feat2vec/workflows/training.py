"""`feat2vec train`: from the sources to a served model."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from feat2vec.model.errors import BadInput, Conflict, Unavailable
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress
from feat2vec.model.records import Dataset, Rows, reread
from feat2vec.model.report.page import report_page
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions
from feat2vec.service.index import erasure, versions
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import Import, plan_import
from feat2vec.service.store.locks import locked
from feat2vec.service.store.registry import Registry
from feat2vec.workflows import model_check
from feat2vec.workflows.data_check import check_data
from feat2vec.workflows.errors import Refused
from feat2vec.workflows.promotion import (
    check_home,
    finish_switch,
    served_version,
    unreadable_tables,
)
from feat2vec.workflows.pruning import remove_models


class Options(NamedTuple):
    promote: bool = True
    force: bool = False
    allow_shrink: bool = False
    allow_schema_change: bool = False
    source_wins: bool = False
    new_home: bool = False
    warm_start: bool = False
    resume: bool = False
    checkpoint_seconds: float = 60
    device: Device = "cpu"
    is_distributed: bool = False


class Trained(NamedTuple):
    model: TrainedModel
    plan: Import
    refusal: Refused | None
    """The model check's, if it held back the promotion. The import has arrived either way."""


def dry_run(
    home: Home, config: Path, options: Options, progress: Progress
) -> tuple[Import, Refused | None]:
    """What `train` would import, and the data check's refusal, if any. Changes nothing."""
    job = Job(config, None, RunOptions(progress), home.migrate().catalogue.schema())
    plan = _plan(home, job, options)
    try:
        _check(home, plan, options)
    except Refused as refusal:
        return plan, refusal
    return plan, None


def train(home: Home, config: Path, options: Options, progress: Progress) -> Trained:
    """Imports, trains and promotes. Servers see no change until the one final transaction."""
    with _training_lock(home.migrate()):
        if not options.new_home:
            check_home(home)
        earlier = _warm_start_model(home) if options.warm_start else None
        how = options.device, options.is_distributed, home.checkpoint, options.checkpoint_seconds
        run = RunOptions(progress, home.features, earlier, *how, options.resume)
        job = Job(config, None, run, home.catalogue.schema())
        plan = _plan(home, job, options)
        _check(home, plan, options)
        if not (options.promote or options.force) and (problems := _unservable(home, plan)):
            raise BadInput(
                f"the served model cannot serve this import: {'; '.join(problems)}. "
                "Train without --no-promote"
            )
        revision = _training_revision(home, plan, options.resume)
        model, models = job.train(plan.dataset), Registry(home.database)
        is_checked = options.promote and not options.force
        fallen = model_check.regressions(models, model.report["scores"]) if is_checked else []
        # A worse model is better than one that can no longer serve.
        is_refused = bool(fallen) and not _unservable(home, plan)
        superseded = [entry for entry in models.entries() if entry.refused]
        with _stored(home, model, plan, revision, options.promote, is_refused, progress):
            for path in (home.checkpoint, home.checkpoint_revision):
                path.unlink(missing_ok=True)
            with suppress(Unavailable):  # the import has arrived; the next run retries this
                remove_models(home, superseded)
            finish_switch(home)
    return Trained(model, plan, model_check.refusal(model.version, fallen) if is_refused else None)


def _plan(home: Home, job: Job, options: Options) -> Import:
    return plan_import(
        home.catalogue, job.sources, options.allow_schema_change, options.source_wins
    )


def _check(home: Home, plan: Import, options: Options) -> None:
    if not options.force:
        check_data(home.catalogue, plan, options.allow_shrink)


def _warm_start_model(home: Home) -> TrainedModel:
    model = home.load(served_version(home))
    erasure.forget(model, erasure.erased_since_training(home, model.version))
    return model


def _unservable(home: Home, plan: Import) -> list[str]:
    """Why the served model could not go on after this import."""
    if (served := home.catalogue.state().served) is None:
        return []
    try:
        return unreadable_tables(home.load(served).schema, plan.schema)
    except BadInput as error:
        return [str(error)]


def _training_revision(home: Home, plan: Import, resume: bool) -> int:
    """The revision of the oldest records that the model learns from. With a checkpoint, that of
    the run which wrote it: records may have been erased since."""
    if resume and home.checkpoint.exists():
        try:
            return int(home.checkpoint_revision.read_text())
        except (FileNotFoundError, ValueError):
            return 0
    home.checkpoint.unlink(missing_ok=True)
    home.checkpoint_revision.write_text(str(plan.start.revision))
    return plan.start.revision


@contextmanager
def _stored(
    home: Home,
    model: TrainedModel,
    plan: Import,
    revision: int,
    promote: bool,
    is_refused: bool,
    progress: Progress,
) -> Iterator[None]:
    """Saves the model, indexes the import for the model that will serve it, and commits. Holds
    that index until the block ends, as a worker that has just compacted would delete it."""
    marker = home.models / f".{model.version}.unregistered"
    marker.touch()
    progress("saving", 0, 1)
    storage.save(model, home.models / model.version, {"report.html": report_page(model)})
    home.upload(home.models / model.version)
    is_promoted = promote and not is_refused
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
                registry.register(connection, model, revision, is_refused)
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
def _training_lock(home: Home) -> Iterator[None]:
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
