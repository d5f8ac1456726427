"""What the commands do to a home: train, promote, roll back, prune and evaluate."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from feat2vec.model.errors import BadInput, Conflict, Feat2VecError, Unavailable
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress
from feat2vec.model.report.page import report_page
from feat2vec.model.sources import read_table
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions
from feat2vec.service.index import versions
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import Import, plan_import
from feat2vec.service.store.locks import is_in_use, locked
from feat2vec.service.store.registry import Registry

KEPT_BEFORE_SERVED = 2
SWAP_TIMEOUT_SECONDS = 60


class Refused(Feat2VecError):
    """The promotion check failed."""

    code = "refused"


class Options(NamedTuple):
    promote: bool = True
    force: bool = False
    allow_shrink: bool = False
    allow_schema_change: bool = False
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
        job = Job(config, None, RunOptions(progress, home.features, earlier, *how, options.resume))
        plan = plan_import(
            home.catalogue, job.sources, options.allow_shrink, options.allow_schema_change
        )
        model = job.train(plan.dataset)
        checks = options.promote and not options.force
        regressions = Registry(home.database).regressions(model.report["scores"]) if checks else []
        _store(home, model, None if regressions else plan, options.promote, progress)
        home.checkpoint.unlink(missing_ok=True)
    changes = {
        name: (len(table.upserts.keys), len(table.deletes)) for name, table in plan.tables.items()
    }
    if not regressions:
        _finish_promotion(home)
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
        with home.database.writing() as connection:
            registry.register(connection, model)
            if plan:
                plan.apply(connection)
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


def served_version(home: Home) -> str:
    served = home.catalogue.state().served
    if served is None:
        raise BadInput(f"{home.path} serves no model yet: run `feat2vec train`")
    return served


def promote(home: Home, version: str, force: bool) -> None:
    models = Registry(home.migrate().database)
    scores = models.get(version).scores
    if not force and (regressions := models.regressions(scores)):
        raise Refused(f"{version} is not promoted: {'; '.join(regressions)}. --force overrides")
    _prepare_promotion(home, version)
    with home.database.writing() as connection:
        registry.promote(connection, version)
    _finish_promotion(home)


def roll_back(home: Home) -> str:
    history = Registry(home.migrate().database).history()
    if len(history) < 2:
        raise BadInput("no model was served before this one")
    _prepare_promotion(home, history[1].version)
    with home.database.writing() as connection:
        registry.roll_back(connection, history[0].version, history[1].version)
    _finish_promotion(home)
    return history[1].version


def prune(home: Home) -> list[str]:
    """Keeps the served model, the two before it, any in use, and newer ones yet to be promoted."""
    models = Registry(home.migrate().database)
    history, pruned = models.history(), []
    for entry in models.entries() if history else ():
        is_kept = entry in history[: 1 + KEPT_BEFORE_SERVED] or versions.is_model_in_use(
            home, entry.version
        )
        is_waiting = entry.promotion is None and entry.created > history[0].created
        if not is_kept and not is_waiting:
            models.unregister(entry.version)
            home.remove(home.models / entry.version, home.indexes / entry.version)
            pruned.append(entry.version)
    return pruned


def evaluate(home: Home, version: str, test: Path, table: str | None) -> list[dict[str, Any]]:
    model = home.load(version)
    tables = model.schema.tables
    if table is None:
        supervised = [name for name, spec in tables.items() if spec.refs or spec.label]
        table = supervised[0] if len(supervised) == 1 else None
    name = model.schema.table_named(table)
    source = tables[name].model_copy(update={"source": test.name})
    rows = read_table(name, source, test.parent)[1]
    catalogue = {name: home.catalogue.rows(name, spec) for name, spec in tables.items()}

    from feat2vec.model import evaluation

    return evaluation.evaluate(model, catalogue, name, rows)


def _prepare_promotion(home: Home, version: str) -> None:
    """Checks the model, builds its index and uploads both, so that failures precede the switch."""
    home.load(version).check_finite()
    home.upload(home.models / version)
    home.upload(versions.rebuild(home, version, min_revision=home.catalogue.state().revision))


def _finish_promotion(home: Home) -> None:
    """Waits up to `SWAP_TIMEOUT_SECONDS` for this host's workers to switch models. Then deletes
    the unused indexes of models older than the previous one."""
    state, deadline = home.catalogue.state(), time.monotonic() + SWAP_TIMEOUT_SECONDS
    present = (state.served, state.import_id)
    while time.monotonic() < deadline and any(
        is_in_use(folder)
        for folder in versions.list_versions(home)
        if versions.model_and_import(folder) != present
    ):
        time.sleep(0.02)
    for entry in Registry(home.database).history()[2:]:
        if not versions.is_model_in_use(home, entry.version):
            with suppress(Unavailable):  # the promotion succeeded; the next one retries this
                home.remove(home.indexes / entry.version)
