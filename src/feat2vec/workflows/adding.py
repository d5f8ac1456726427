"""`feat2vec models add`: from a folder of `Model.save` to a served model."""

from pathlib import Path

from feat2vec.model.errors import BadInput, Conflict
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress
from feat2vec.model.records import Rows
from feat2vec.model.report.page import report_page
from feat2vec.model.schema import Schema
from feat2vec.model.sources import Sources
from feat2vec.service.index.saved import read_sources
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.registry import Registry
from feat2vec.workflows.promotion import check_home, promote, unreadable_tables
from feat2vec.workflows.storing import training_lock
from feat2vec.workflows.training import (
    Options,
    Trained,
    check_and_store,
    check_import,
    model_refusal,
    plan_of,
)

UNKNOWN_REVISION = 0
"""A model from elsewhere may have learned from any record that this home has ever erased."""


def add(
    home: Home, path: Path, options: Options, progress: Progress, with_records: bool = True
) -> Trained:
    """Imports the folder's records and promotes its model, as `train` does. Without records, or
    with older ones than the home has imported, the model serves those of the home."""
    progress("reading", 0, 1)
    model = storage.load(path, home.features)
    sources = None
    if with_records and (path / storage.RECORDS).is_dir():
        sources = read_sources(path / storage.RECORDS, model.schema)
    with training_lock(home.migrate()):
        if not options.new_home:
            check_home(home)
        if any(entry.version == model.version for entry in Registry(home.database).entries()):
            raise Conflict(
                f"the model {model.version} is in this home already: "
                f"serve it with `feat2vec models promote {model.version}`"
            )
        imported = home.catalogue.schema()
        if imported and (sources is None or _is_older(sources, home)):
            return _add_to_present_records(home, model, imported, options)
        plan = plan_of(home, sources or _no_records(model.schema), options)
        check_import(home, plan, options)
        return check_and_store(home, model, plan, UNKNOWN_REVISION, options, progress)


def _is_older(sources: Sources, home: Home) -> bool:
    """Importing them would undo the writes that a later export has caught up with."""
    imported = home.catalogue.export_times()
    return any(each.latest < imported.get(name, 0) for name, each in sources.exported.items())


def _no_records(schema: Schema) -> Sources:
    return Sources(schema, {name: Rows.of(t, ()) for name, t in schema.tables.items()}, {})


def _add_to_present_records(
    home: Home, model: TrainedModel, imported: Schema, options: Options
) -> Trained:
    if not options.force and (problems := unreadable_tables(model.schema, imported)):
        raise BadInput(
            f"{model.version} cannot serve the home's records: {'; '.join(problems)}. "
            "Add it with records of its own that are no older than those, or pass --force"
        )
    refusal, folder = model_refusal(home, model, options), home.models / model.version
    home.remove(folder)  # what a killed attempt has left
    storage.save(model, folder, {"report.html": report_page(model)})
    home.upload(folder)
    with home.database.writing() as connection:
        registry.register(connection, model, UNKNOWN_REVISION, refusal is not None)
    if options.promote and not refusal:
        promote(home, model.version, force=True)
    return Trained(model, None, refusal)
