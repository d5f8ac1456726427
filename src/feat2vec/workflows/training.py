"""`feat2vec train`: from the sources to a served model."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress
from feat2vec.model.sources import Sources
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions
from feat2vec.service.index import erasure
from feat2vec.service.store.home import Home
from feat2vec.service.store.imports import Import, plan_import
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
from feat2vec.workflows.storing import Outcome, stored, training_lock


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
    plan: Import | None
    """None for a model that was added without records."""
    refusal: Refused | None
    """The model check's, if it held back the promotion. The import has arrived either way."""


def dry_run(
    home: Home, config: Path, options: Options, progress: Progress
) -> tuple[Import, Refused | None]:
    """What `train` would import, and the data check's refusal, if any. Changes nothing."""
    job = Job(config, None, RunOptions(progress), home.migrate().catalogue.schema())
    plan = plan_of(home, job.sources, options)
    try:
        _check_data(home, plan, options)
    except Refused as refusal:
        return plan, refusal
    return plan, None


def train(home: Home, config: Path, options: Options, progress: Progress) -> Trained:
    """Imports, trains and promotes. Servers see no change until the one final transaction."""
    with training_lock(home.migrate()):
        if not options.new_home:
            check_home(home)
        earlier = _warm_start_model(home) if options.warm_start else None
        how = options.device, options.is_distributed, home.checkpoint, options.checkpoint_seconds
        run = RunOptions(progress, home.features, earlier, *how, options.resume)
        job = Job(config, None, run, home.catalogue.schema())
        plan = plan_of(home, job.sources, options)
        check_import(home, plan, options)
        revision = _training_revision(home, plan, options.resume)
        model = job.train(plan.dataset)
        checkpoint = home.checkpoint, home.checkpoint_revision
        return check_and_store(home, model, plan, revision, options, progress, checkpoint)


def plan_of(home: Home, sources: Sources, options: Options) -> Import:
    return plan_import(home.catalogue, sources, options.allow_schema_change, options.source_wins)


def check_import(home: Home, plan: Import, options: Options) -> None:
    _check_data(home, plan, options)
    if not (options.promote or options.force) and (problems := _unservable(home, plan)):
        raise BadInput(
            f"the served model cannot serve this import: {'; '.join(problems)}. "
            "Run it without --no-promote"
        )


def check_and_store(
    home: Home,
    model: TrainedModel,
    plan: Import,
    revision: int,
    options: Options,
    progress: Progress,
    obsolete: Iterable[Path] = (),
) -> Trained:
    """Runs the model check, and commits the import with the model. Then deletes `obsolete`."""
    refusal = model_refusal(home, model, options)
    if refusal and _unservable(home, plan):
        model_check.check_final_model(model.report["scores"])
        refusal = None  # a worse model is still better than one that can no longer serve
    outcome: Outcome = "promoted" if options.promote else "not promoted"
    superseded = [entry for entry in Registry(home.database).entries() if entry.refused]
    with stored(home, model, plan, revision, "refused" if refusal else outcome, progress):
        for path in obsolete:
            path.unlink(missing_ok=True)
        with suppress(Unavailable):  # the import has arrived; the next run retries this
            remove_models(home, superseded)
        finish_switch(home)
    return Trained(model, plan, refusal)


def model_refusal(home: Home, model: TrainedModel, options: Options) -> Refused | None:
    if options.force or not options.promote:
        return None
    fallen = model_check.regressions(Registry(home.database), model.report["scores"])
    return model_check.refusal(model.version, fallen) if fallen else None


def _check_data(home: Home, plan: Import, options: Options) -> None:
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
