"""The bases on one host: finding a model's newest, building the next, clearing out the old.

A base is named for the import and the revision that it covers. Later HTTP writes reach workers
through the change feed; an import reaches them only as a new base.
"""

import logging.config
import os
import shutil
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from feat2vec.model.errors import Feat2VecError, Unavailable
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.records import Dataset
from feat2vec.model.schema import Schema
from feat2vec.service import logs
from feat2vec.service.index.files import is_whole, write_base
from feat2vec.service.settings import Storage
from feat2vec.service.store.bucket import CHECKSUMS
from feat2vec.service.store.catalogue import State
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import is_in_use, locked
from feat2vec.service.store.registry import Registry


def bases_of(home: Home, version: str = "*") -> list[Path]:
    """Oldest first."""
    return sorted(home.indexes.glob(f"{version}/[!.]*-*"), key=revision_of)


def revision_of(base: Path) -> int:
    return int(base.name.rpartition("-")[2])


def covers(base: Path) -> tuple[str, str]:
    """The model and the import."""
    return base.parent.name, base.name.rpartition("-")[0]


def newest(home: Home, version: str, state: State) -> Path | None:
    usable = (b for b in reversed(bases_of(home, version)) if covers(b)[1] == state.import_id)
    return next(filter(is_whole, usable), None)


def add(home: Home, model: TrainedModel, imported: Schema, dataset: Dataset, state: State) -> Path:
    folder = home.indexes / model.version / f"{state.import_id}-{state.revision}"
    if not is_whole(folder):
        shutil.rmtree(folder, ignore_errors=True)
        earlier = next(filter(is_whole, reversed(bases_of(home, model.version))), None)
        write_base(folder, model, imported, dataset, state.revision, earlier)
    return folder


def rebuild(home: Home, version: str, at_least: int = 0) -> Path:
    """A base from the catalogue that covers a revision. Whoever comes second finds it made."""
    with building(home, version):
        model = None
        while True:
            state = home.catalogue.state()
            base = newest(home, version, state) or _from_bucket(home, version, state)
            if base is not None and revision_of(base) >= min(at_least, state.revision):
                return base
            model = model or home.load(version)
            imported = home.catalogue.schema() or model.schema
            tables = model.schema.widened(imported).tables
            tables |= {name: table for name, table in imported.tables.items() if table.refs}
            dataset = {name: home.catalogue.rows(name, table) for name, table in tables.items()}
            if home.catalogue.state().import_id == state.import_id:
                return add(home, model, imported, dataset, state)


def _from_bucket(home: Home, version: str, state: State) -> Path | None:
    """Without one that is whole, a host builds its own."""
    if home.bucket is None:
        return None
    home.fetch(version)
    try:
        bases = (home.indexes / version / name for name in home.bucket.names(f"indexes/{version}"))
        for base in sorted(bases, key=revision_of, reverse=True):
            if covers(base)[1] == state.import_id and revision_of(base) <= state.revision:
                home.bucket.get(f"indexes/{version}/{base.name}", base)
                return base
    except Unavailable as error:
        logging.getLogger("feat2vec").warning("building the index here, as %s", error)
    return None


def is_held(home: Home, version: str) -> bool:
    return any(map(is_in_use, [home.indexes / version, *bases_of(home, version)]))


def drop_pruned_copies(home: Home) -> None:
    """Of the models that this host took from the bucket."""
    copies = {marker.parent.name for marker in home.models.glob(f"[!.]*/{CHECKSUMS}")}
    for version in copies and copies - {e.version for e in Registry(home.database).entries()}:
        if not is_held(home, version):
            for folder in (home.indexes, home.models):
                shutil.rmtree(folder / version, ignore_errors=True)


def building(home: Home, version: str) -> AbstractContextManager[None]:
    (home.indexes / version).mkdir(parents=True, exist_ok=True)
    return locked(home.indexes / version)


def clear_out(kept: Path) -> None:
    """Removes the model's bases from before `kept` that no worker holds, and what killed
    builders left. Later ones stay: an import may be about to commit."""
    with suppress(OSError), locked(kept.parent, wait=False):
        for folder in kept.parent.iterdir():
            if folder.stat().st_mtime_ns < kept.stat().st_mtime_ns:
                with suppress(OSError), locked(folder, wait=False):
                    shutil.rmtree(folder)


def drop_from_the_future(home: Home, state: State) -> None:
    """After a database was restored, bases may hold writes that it no longer has."""
    for base in bases_of(home):
        if revision_of(base) > state.revision:
            shutil.rmtree(base, ignore_errors=True)


if __name__ == "__main__":
    logging.config.dictConfig(logs.CONFIG)
    os.nice(3)  # queries come first, but a saturated server must not starve it
    try:
        rebuild(Storage().open(), sys.argv[1], int(sys.argv[2]))
    except (Feat2VecError, OSError) as error:
        sys.exit(str(error))
