"""File locks between the processes of one host. The kernel releases them if a process dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Lock:
    """An advisory lock on a file or folder. With `wait=False`, raises BlockingIOError if taken."""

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
