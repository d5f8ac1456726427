"""The folder that one host's processes share, and the locks by which they keep out of each
other's way. The kernel releases those when a process dies."""

import fcntl
import mmap
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from feat2vec.model.backbones import FeatureCache
from feat2vec.model.errors import BadInput
from feat2vec.model.model import Model
from feat2vec.model.storage import load, verify
from feat2vec.service.bucket import Bucket
from feat2vec.service.catalogue import Catalogue
from feat2vec.service.database import Database


class Home:
    def __init__(self, path: Path, database_url: str = "", bucket_url: str = "") -> None:
        self.path = path.resolve()
        self.models, self.indexes = self.path / "models", self.path / "indexes"
        self.checkpoint = self.path / "checkpoint.safetensors"
        try:
            for folder in (self.models, self.indexes):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"{path} cannot be the home: {error.strerror}") from error
        self.database = Database(database_url or self.path / "catalogue.sqlite")
        self.catalogue = Catalogue(self.database)
        self.features = FeatureCache(self.path / "features.sqlite")
        self.bucket = Bucket(bucket_url) if bucket_url else None

    def migrate(self) -> "Home":
        with locked(self.path):  # SQLite's switch to WAL does not wait for its turn
            self.database.migrate()
        return self

    def load(self, version: str) -> Model:
        try:
            return load(self.models / version, self.features)
        except BadInput:
            if not self.bucket:
                raise
        self.fetch(version)
        return load(self.models / version, self.features)

    def fetch(self, version: str) -> None:
        """Copies a model from the bucket, unless it is here and whole."""
        if self.bucket:
            with locked(self.indexes):
                try:
                    verify(self.models / version)
                except BadInput:
                    self.bucket.get(f"models/{version}", self.models / version)

    def share(self, folder: Path) -> None:
        if self.bucket:
            self.bucket.put(folder.relative_to(self.path).as_posix(), folder)

    def remove(self, *folders: Path) -> None:
        """Here and in the bucket."""
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            if self.bucket:
                self.bucket.remove(folder.relative_to(self.path).as_posix())


class Lock:
    """An advisory lock on a file or folder. Raises BlockingIOError if it may not wait."""

    def __init__(self, path: Path, shared: bool = False, wait: bool = True) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(self._descriptor, mode if wait else mode | fcntl.LOCK_NB)
        except OSError:
            self.release()
            raise

    def release(self) -> None:
        os.close(self._descriptor)


@contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    lock = Lock(path, shared, wait)
    try:
        yield
    finally:
        lock.release()


def is_in_use(path: Path) -> bool:
    try:
        with locked(path, wait=False):
            return False
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False


class Beacon:
    """The newest revision that any worker of this host has acknowledged, in shared memory:
    a request learns whether its snapshot is behind without asking the database."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / "revision"
        with self._path.open("a+b", buffering=0) as file:
            file.write(bytes(max(8 - file.tell(), 0)))  # real bytes, as a hole needs space later
            self._cell = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def read(self) -> int:
        return self._cell[0]

    def announce(self, revision: int) -> None:
        with locked(self._path):
            self._cell[0] = max(self._cell[0], revision)

    def reset(self, current_revision: Callable[[], int]) -> None:
        """At start, as the database may have been restored from a backup."""
        with locked(self._path):
            self._cell[0] = current_revision()
