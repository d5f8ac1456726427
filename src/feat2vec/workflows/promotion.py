"""Changes which model is served."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.model.schema import Schema
from feat2vec.service.index import versions
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import is_in_use, locked
from feat2vec.service.store.registry import Registry
from feat2vec.workflows import model_check

SWAP_TIMEOUT_SECONDS = 60


def served_version(home: Home) -> str:
    served = home.catalogue.state().served
    if served is None:
        raise BadInput(f"{home.path} serves no model yet: run `feat2vec train` or `models add`")
    return served


def check_home(home: Home) -> None:
    """Refuses a home that the servers of this database cannot get models from."""
    served = home.catalogue.state().served
    if served is not None and not home.has_model(served):
        raise BadInput(
            f"the database serves the model {served}, which is not in {home.path}"
            f"{' or the bucket' if home.bucket else ''}: use the servers' --home or --bucket-url, "
            "or for another project its own --database-schema. If the home is lost, run "
            "`feat2vec train --new-home`"
        )


def promote(home: Home, version: str, force: bool = False) -> None:
    models = Registry(home.migrate().database)
    scores = models.get(version).scores
    if not force and (fallen := model_check.regressions(models, scores)):
        raise model_check.refusal(version, fallen)
    with _switching_to(home, version, force), home.database.writing() as connection:
        registry.promote(connection, version)


def roll_back(home: Home, force: bool = False) -> str:
    history = Registry(home.migrate().database).history()
    if len(history) < 2:
        raise BadInput("no model was served before this one")
    with _switching_to(home, history[1].version, force), home.database.writing() as connection:
        registry.roll_back(connection, history[0].version, history[1].version)
    return history[1].version


def unreadable_tables(model: Schema, imported: Schema) -> list[str]:
    """Why a model cannot serve an import: the tables in which it would find nothing."""
    found = []
    for name, table in model.tables.items():
        if (now := imported.tables.get(name)) is None:
            found.append(f"the table {name} is removed")
        elif (now.id is None, now.refs) != (table.id is None, table.refs):
            found.append(f"the records of {name} are keyed differently")
        elif table.embedded and not (table.refs or table.embedded.keys() & now.stored.keys()):
            found.append(f"every field that it embeds is removed from {name}")
    return found


@contextmanager
def _switching_to(home: Home, version: str, force: bool) -> Iterator[None]:
    """Checks the model, builds its index and uploads both, so that failures precede the switch."""
    model = home.load(version)
    model.check_finite()
    problems = unreadable_tables(model.schema, home.catalogue.schema() or model.schema)
    if problems and not force:
        raise BadInput(
            f"{version} cannot serve the present records: {'; '.join(problems)}. "
            "Train with its config instead, or pass --force"
        )
    home.upload(home.models / version)
    folder = versions.rebuild(home, version, min_revision=home.catalogue.state().revision)
    with locked(folder, shared=True):  # a worker that has just compacted would delete it
        home.upload(folder)
        yield
        finish_switch(home)


def finish_switch(home: Home) -> None:
    """Waits for this host's workers to take the served model and import. Deletes old indexes."""
    deadline = time.monotonic() + SWAP_TIMEOUT_SECONDS
    while _has_lagging_worker(home):
        if time.monotonic() > deadline:
            raise Unavailable(
                f"the change is stored, but after {SWAP_TIMEOUT_SECONDS} s a worker of this host "
                f"has not taken the model {served_version(home)} with the present records: "
                "see the server's log, and restart it"
            )
        time.sleep(0.05)
    with suppress(Unavailable):  # the switch succeeded; `prune` and the next one retry this
        versions.remove_outdated(home)


def _has_lagging_worker(home: Home) -> bool:
    state = home.catalogue.state()
    outdated = (
        folder
        for folder in versions.list_versions(home)
        if versions.model_and_import(folder) != (state.served, state.import_id)
    )
    return state.served is not None and any(map(is_in_use, [home.loading, *outdated]))
