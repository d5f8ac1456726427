"""Tells the workers of one host about each other's writes."""

import mmap
from collections.abc import Callable

from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import locked


class SharedRevision:
    """The newest revision that any worker of this host has acknowledged, in shared memory:
    a request learns whether its snapshot is behind without asking the database."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / "revision"
        with self._path.open("a+b", buffering=0) as file:
            file.write(bytes(max(8 - file.tell(), 0)))  # not sparse, in case the disk fills
            self._cell = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def read(self) -> int:
        return self._cell[0]

    def announce(self, revision: int) -> None:
        with locked(self._path):
            self._cell[0] = max(self._cell[0], revision)

    def reset(self, current_revision: Callable[[], int]) -> None:
        """Overwrites the revision at server start: a restored database may have a lower one."""
        with locked(self._path):
            self._cell[0] = current_revision()
