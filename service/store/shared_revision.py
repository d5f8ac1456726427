"""Tells the workers of one host about each other's writes."""

import mmap
from pathlib import Path

from feat2vec.service.store.locks import locked

_REVISION_BITS = 44
_ACKNOWLEDGED, _EPOCH = 0, 1


def position(epoch: int, revision: int) -> int:
    """One number that only grows. A restore lowers the revision, but begins a new epoch."""
    return epoch << _REVISION_BITS | revision


def epoch_of(position: int) -> int:
    return position >> _REVISION_BITS


def revision_of(position: int) -> int:
    return position & ((1 << _REVISION_BITS) - 1)


class SharedRevision:
    """The newest write that any worker of this host has acknowledged, in shared memory:
    a request learns whether its snapshot is behind without asking the database."""

    def __init__(self, home: Path) -> None:
        self._path = home / "revision"
        self._path.touch()
        with locked(self._path), self._path.open("a+b", buffering=0) as file:
            file.write(bytes(max(16 - file.tell(), 0)))  # not sparse, in case the disk fills
            self._cells = memoryview(mmap.mmap(file.fileno(), 16)).cast("q")

    def acknowledged(self) -> int:
        """That write's position, or 0 if there was none in this epoch."""
        return self._cells[_ACKNOWLEDGED]

    def epoch(self) -> int:
        """How often this host has found that the database lost writes."""
        return self._cells[_EPOCH]

    def announce(self, position: int) -> bool:
        """False if the position is of an earlier epoch, so that the write may be lost."""
        with locked(self._path):
            if epoch_of(position) != self.epoch():
                return False
            self._cells[_ACKNOWLEDGED] = max(self.acknowledged(), position)
            return True

    def end_epoch(self, epoch: int) -> None:
        """Does nothing if another worker has ended it already."""
        with locked(self._path):
            if epoch == self.epoch():
                self._cells[_ACKNOWLEDGED], self._cells[_EPOCH] = 0, epoch + 1
