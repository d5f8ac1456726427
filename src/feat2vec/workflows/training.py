"""`feat2vec train`: from the sources to a served model."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from feat2vec.model.errors import Conflict, Unavailable
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress
from feat2vec.model.report.page import report_page
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions
from feat2vec.service.index import versions
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import Import, plan_import
from feat2vec.service.store.locks import locked
from feat2vec.service.store.registry import Registry
from feat2vec.workflows.promotion import finish_promotion, served_version


class Options(NamedTuple):
    promote: bool = True
    force: bool = False
    allow_shrink: bool = False
    allow_schema_change: bool = False
    source_wins: bool = False
    warm_start: bool = False
    resume: bool = False
    checkpoint_seconds: float = 60
    device: Device = "cpu"
    is_distributed: bool = False


class Trained(NamedTuple):
    model: TrainedModel
    changes: dict[str, tuple[int, int]]
    """For each table, how many records the import wrote and deleted."""
    regressions: list[str]
    """The scores that dropped. If there are any, nothing was imported or promoted."""


def train(home: Home, config: Path, options: Options, progress: Progress) -> Trained:
    """Imports, trains and promotes. Servers see no change until the one final transaction."""
    with _training_lock(home.migrate()):
        earlier = home.load(served_version(home)) if options.warm_start else None
        how = options.device, options.is_distributed, home.checkpoint, options.checkpoint_seconds
        run = RunOptions(progress, home.features, earlier, *how, options.resume)
        job = Job(config, None, run, home.catalogue.schema())
        plan = plan_import(
            home.catalogue, job.sources, options.allow_schema_change, options.source_wins
        )
        model = job.train(plan.dataset)
        checks = options.promote and not options.force
        regressions = Registry(home.database).regressions(model.report["scores"]) if checks else []
        _store(home, model, None if regressions else plan, options.promote, progress)
        home.checkpoint.unlink(missing_ok=True)
    changes = {
        name: (table.counts.added + table.counts.changed, table.counts.deleted)
        for name, table in plan.tables.items()
    }
    if not regressions:
        finish_promotion(home)
    return Trained(model, changes, regressions)


def _store(
    home: Home, model: TrainedModel, plan: Import | None, promote: bool, progress: Progress
) -> None:
    marker = home.models / f".{model.version}.unregistered"
    marker.touch()
    progress("saving", 0, 1)
    storage.save(model, home.models / model.version, {"report.html": report_page(model)})
    home.upload(home.models / model.version)
    with versions.build_lock(home, model.version):
        if plan:
            progress("indexing", 0, 1)
            state = plan.start._replace(import_id=plan.id)
            home.upload(versions.add(home, model, plan.schema, plan.dataset, state))
        progress("importing", 0, 1)
        with plan.committing(home.database) if plan else home.database.writing() as connection:
            registry.register(connection, model)
            if plan and promote:
                registry.promote(connection, model.version)
    marker.unlink()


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
    for draft in home.models.glob(".*.draft"):
        shutil.rmtree(draft)
    for marker in home.models.glob(".*.unregistered"):
        version = marker.stem.removeprefix(".")
        if all(entry.version != version for entry in Registry(home.database).entries()):
            home.remove(home.models / version, home.indexes / version)
        marker.unlink()
