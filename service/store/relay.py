"""Passes batches of the change feed between one server's workers, for when the database is down."""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from feat2vec.service.store.catalogue import Change
from feat2vec.service.store.locks import Lock, is_in_use

FOLDER_VARIABLE = "FEAT2VEC_RELAY_FOLDER"
MAX_SECONDS = 60
"""Batches hold users' records, so they do not wait for a stuck worker any longer than this."""
MIN_FREE_BYTES = 8 << 20
"""Left for the metrics, which share the file system and crash a worker if it is full."""
LOADING = -1
"""The position of a worker that has no snapshot yet."""

log = logging.getLogger("feat2vec")


class Relay:
    """A folder with a file `SINCE-REVISION.batch` for each read of the feed, kept until all workers
    are past it. Each worker keeps its revision in a file `PID.position`, locked while it lives."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._position = folder, folder / f"{os.getpid()}.position"
        self._position.touch()
        self.set_position(LOADING)
        self._alive = Lock(self._position)

    @classmethod
    def from_environment(cls) -> "Relay | None":
        """None in a server with one worker."""
        return cls(Path(folder)) if (folder := os.environ.get(FOLDER_VARIABLE)) else None

    def add(self, since: int, revision: int, changes: Sequence[Change]) -> None:
        """Only logs a failure, as the other workers normally read these from the database."""
        path = self._folder / f"{since}-{revision}.batch"
        if path.exists():
            return
        content, unfinished = orjson.dumps(changes, tuple), self._position.with_suffix(".partial")
        try:
            if shutil.disk_usage(self._folder).free < len(content) + MIN_FREE_BYTES:
                raise OSError(f"{self._folder} is nearly full")
            unfinished.write_bytes(content)
            unfinished.replace(path)
        except OSError as error:
            log.warning("cannot pass changes to the other workers: %s", error)

    def batches_after(self, position: int) -> Iterator[tuple[list[Change], int]]:
        """Changes, and the revision that they lead to, up to the first gap. Batches may overlap."""
        for revision, since, path in sorted(self._batches()):
            if since <= position < revision:
                try:
                    rows = orjson.loads(path.read_bytes())
                except FileNotFoundError:  # it has just expired
                    continue
                yield list(map(Change._make, rows)), revision
                position = revision

    def set_position(self, revision: int) -> None:
        with self._position.open("r+b", buffering=0) as file:
            file.write(revision.to_bytes(8, signed=True))

    def positions(self) -> list[int]:
        """The revision that each living worker has at least reached."""
        paths = filter(is_in_use, self._folder.glob("*.position"))
        return [int.from_bytes(path.read_bytes(), signed=True) for path in paths]

    def prune(self) -> None:
        slowest, expiry = min(self.positions()), time.time() - MAX_SECONDS
        passed = {path for revision, _, path in self._batches() if revision <= slowest}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # all workers prune
                if path in passed or (path.suffix != ".position" and path.stat().st_mtime < expiry):
                    path.unlink()

    def _batches(self) -> Iterator[tuple[int, int, Path]]:
        for path in self._folder.glob("*.batch"):
            since, revision = map(int, path.stem.split("-"))
            yield revision, since, path
