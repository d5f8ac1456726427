"""The index versions on one host: finding a model's newest, building the next, removing old ones.

An index version is a folder of index files, `indexes/MODEL/IMPORT-STAMP-REVISION`. Later HTTP
writes reach workers through the change feed; an import reaches them only as a new index version.
"""

import glob
import logging.config
import os
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from feat2vec.model.errors import Feat2VecError, Unavailable
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.records import Dataset
from feat2vec.model.schema import Schema, Table
from feat2vec.service import logs
from feat2vec.service.index.build import write_index
from feat2vec.service.index.erasure import erased_since_training, prune_feature_cache
from feat2vec.service.index.files import is_complete
from feat2vec.service.settings import StorageSettings
from feat2vec.service.store import timeline
from feat2vec.service.store.bucket import CHECKSUMS
from feat2vec.service.store.catalogue import State
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import is_in_use, locked
from feat2vec.service.store.registry import Registry


def list_versions(home: Home, version: str = "*") -> list[Path]:
    """The index versions of one model (by default, of all), oldest first."""
    return sorted(_matches(home.indexes, f"{version}/[!.]*-*"), key=revision_of)


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, it does not fail if another process deletes a folder meanwhile."""
    names = glob.glob(pattern, root_dir=folder, include_hidden=True)  # noqa: PTH207
    return [folder / name for name in names]


def revision_of(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])


def stamp_of(folder: Path) -> str:
    """That of the newest write which the index version may hold."""
    return folder.name.split("-")[-2]


def model_and_import(folder: Path) -> tuple[str, str]:
    """The model version and the import id that an index version was built from."""
    return folder.parent.name, folder.name.partition("-")[0]


def newest(home: Home, version: str, state: State) -> Path | None:
    """The model's latest complete index version for the current import, if any."""
    listed = reversed(list_versions(home, version))
    return next((f for f in listed if is_complete(f) and _is_usable(home, f, state)), None)


def _is_usable(home: Home, folder: Path, state: State) -> bool:
    """Whether it is of the current import, and holds no write that a restore has undone."""
    if model_and_import(folder)[1] != state.import_id or folder.name.count("-") != 2:
        return False
    return _holds(home, stamp_of(folder))


def _holds(home: Home, stamp: str) -> bool:
    with home.database.reading() as connection:
        return timeline.successor(connection, stamp) is not None


def add(
    home: Home,
    model: TrainedModel,
    imported: Schema,
    dataset: Dataset,
    state: State,
    erased: Sequence[tuple[str, str]],
) -> Path:
    folder = home.indexes / model.version / f"{state.import_id}-{state.stamp}-{state.revision}"
    if not is_complete(folder):
        shutil.rmtree(folder, ignore_errors=True)
        earlier = next(filter(is_complete, reversed(list_versions(home, model.version))), None)
        write_index(folder, model, imported, dataset, state.revision, earlier, erased)
    return folder


def indexed_tables(model: TrainedModel, imported: Schema) -> dict[str, Table]:
    """The tables of the dataset that `add` takes, as their records must be read."""
    interactions = {name: table for name, table in imported.tables.items() if table.refs}
    return model.schema.widened(imported).tables | interactions


def rebuild(home: Home, version: str, min_revision: int = 0) -> Path:
    """An index version of at least `min_revision`: a local one, the bucket's, or a new build. A
    lock makes concurrent callers wait for one build and share it."""
    with build_lock(home, version):
        model = None
        while True:
            state = home.catalogue.state()
            if (folder := newest(home, version, state)) is None:
                prune_feature_cache(home)  # for hosts on which `models prune` never runs
                folder = _from_bucket(home, version, state)
            if folder is not None and revision_of(folder) >= min(min_revision, state.revision):
                return folder
            model = model or home.load(version)
            imported = home.catalogue.schema() or model.schema
            tables = indexed_tables(model, imported)
            dataset = {name: home.catalogue.rows(name, table) for name, table in tables.items()}
            erased, later = erased_since_training(home, version), home.catalogue.state()
            if later.import_id == state.import_id and _holds(home, state.stamp):
                state = state._replace(stamp=later.stamp)
                return add(home, model, imported, dataset, state, erased)


def _from_bucket(home: Home, version: str, state: State) -> Path | None:
    """Downloads the newest usable index version. None means that this host must build one."""
    if home.bucket is None:
        return None
    home.fetch(version)
    try:
        folders = (
            home.indexes / version / name for name in home.bucket.names(f"indexes/{version}")
        )
        for folder in sorted(folders, key=revision_of, reverse=True):
            if _is_usable(home, folder, state):
                home.bucket.get(f"indexes/{version}/{folder.name}", folder)
                return folder if is_complete(folder) else None  # not if its format is older
    except Unavailable as error:
        logging.getLogger("feat2vec").warning("building the index here, as %s", error)
    return None


def is_model_in_use(home: Home, version: str) -> bool:
    """Whether a process on this host is serving or building an index of this model."""
    return any(map(is_in_use, [home.indexes / version, *list_versions(home, version)]))


def remove_pruned_models(home: Home) -> None:
    """Deletes this host's downloaded copies of models that are no longer in the registry."""
    copies = {marker.parent.name for marker in home.models.glob(f"[!.]*/{CHECKSUMS}")}
    for version in copies and copies - {e.version for e in Registry(home.database).entries()}:
        if not is_model_in_use(home, version):
            for folder in (home.indexes, home.models):
                shutil.rmtree(folder / version, ignore_errors=True)


def build_lock(home: Home, version: str) -> AbstractContextManager[None]:
    (home.indexes / version).mkdir(parents=True, exist_ok=True)
    return locked(home.indexes / version)


def remove_older_than(kept: Path) -> bool:
    """Deletes every model's unused index versions and unfinished builds that are older than `kept`,
    as they may hold erased records. Newer ones may belong to an import that is about to commit.
    Returns whether no older one is left."""
    with suppress(FileNotFoundError):
        return _remove_unused(kept.parent.parent, before=kept.stat().st_mtime_ns)
    return True


def remove_outdated(home: Home) -> None:
    """Deletes all but the newest index version of the served model, here and in the bucket."""
    state = home.catalogue.state()
    if state.served is None:
        return
    if kept := newest(home, state.served, state):
        remove_older_than(kept)
    else:
        _remove_unused(home.indexes, before=time.time_ns())
    if home.bucket:
        # A later model is one that a trainer is about to register.
        last = max(entry.version for entry in Registry(home.database).entries())
        folders = {
            home.indexes / v / name for v, name in home.bucket.subfolders("indexes") if v <= last
        }
        present = (
            f for f in folders if f.parent.name == state.served and _is_usable(home, f, state)
        )
        for folder in folders - {max(present, key=revision_of, default=None)}:
            home.bucket.remove(f"indexes/{folder.parent.name}/{folder.name}")


def _remove_unused(indexes: Path, before: int) -> bool:
    is_done = True
    for folder in _matches(indexes, "*/*"):
        try:
            if folder.stat().st_mtime_ns < before:
                with locked(folder.parent, wait=False), locked(folder, wait=False):
                    shutil.rmtree(folder)
        except OSError:  # in use, or another process is deleting it
            is_done = False
    return is_done


if __name__ == "__main__":
    logging.config.dictConfig(logs.CONFIG)
    os.nice(3)  # below queries, but not so low that a busy server starves the build
    try:
        opened = StorageSettings().open()
        opened.use_for_temporary_files()
        rebuild(opened, sys.argv[1], int(sys.argv[2]))
    except (Feat2VecError, OSError) as error:
        sys.exit(str(error))
