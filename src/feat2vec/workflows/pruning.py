"""Deletes old models, and every copy of records that have been erased."""

from collections.abc import Iterable

from feat2vec.service.index import erasure, versions
from feat2vec.service.store.home import Home
from feat2vec.service.store.registry import Entry, Registry
from feat2vec.workflows.promotion import check_home

KEPT_BEFORE_SERVED = 2


def prune(home: Home) -> list[str]:
    """Keeps the served model, the two before it, any in use, and newer ones yet to be promoted."""
    check_home(home.migrate())
    models = Registry(home.database)
    history = models.history()
    old = [
        entry
        for entry in (models.entries() if history else ())
        if entry not in history[: 1 + KEPT_BEFORE_SERVED]
        and (entry.promotion or entry.created <= history[0].created)
    ]
    pruned = remove_models(home, old)
    versions.remove_outdated(home)
    erasure.prune_feature_cache(home)
    home.catalogue.purge()
    return pruned


def remove_models(home: Home, entries: Iterable[Entry]) -> list[str]:
    """Deletes those that no process of this host uses, and returns their versions."""
    unused = [e.version for e in entries if not versions.is_model_in_use(home, e.version)]
    for version in unused:
        Registry(home.database).unregister(version)
        home.remove(home.models / version, home.indexes / version)
    return unused
