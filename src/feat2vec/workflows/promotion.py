"""Changes which model is served."""

import time
from contextlib import suppress

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.service.index import versions
from feat2vec.service.store import registry
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import is_in_use
from feat2vec.service.store.registry import Registry
from feat2vec.workflows.errors import Refused

SWAP_TIMEOUT_SECONDS = 60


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
    finish_promotion(home)


def roll_back(home: Home) -> str:
    history = Registry(home.migrate().database).history()
    if len(history) < 2:
        raise BadInput("no model was served before this one")
    _prepare_promotion(home, history[1].version)
    with home.database.writing() as connection:
        registry.roll_back(connection, history[0].version, history[1].version)
    finish_promotion(home)
    return history[1].version


def _prepare_promotion(home: Home, version: str) -> None:
    """Checks the model, builds its index and uploads both, so that failures precede the switch."""
    home.load(version).check_finite()
    home.upload(home.models / version)
    home.upload(versions.rebuild(home, version, min_revision=home.catalogue.state().revision))


def finish_promotion(home: Home) -> None:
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
