"""Deletes what is no longer needed."""

from feat2vec.service.index import versions
from feat2vec.service.store.home import Home
from feat2vec.service.store.registry import Registry

KEPT_BEFORE_SERVED = 2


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
