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
    """A folder with a file `START-END.batch` for each read of the feed, kept until all workers are
    past it. Each worker keeps its position in a file `PID.position`, locked while it lives.
    Positions are those of `shared_revision`, so no batch from before a restore follows a later one.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._position = folder, folder / f"{os.getpid()}.position"
        self._position.touch()
        self.set_position(LOADING)
        self._alive = Lock(self._position)

    @classmethod
    def from_environment(cls) -> "Relay | None":
        """None in a server with one worker."""
        return cls(Path(folder)) if (folder := os.environ.get(FOLDER_VARIABLE)) else None

    def add(self, start: int, end: int, stamp: str, changes: Sequence[Change]) -> None:
        """Only logs a failure, as the other workers normally read these from the database."""
        path = self._folder / f"{start}-{end}.batch"
        if path.exists():
            return
        content = orjson.dumps([stamp, changes], tuple)
        unfinished = self._position.with_suffix(".partial")
        try:
            if shutil.disk_usage(self._folder).free < len(content) + MIN_FREE_BYTES:
                raise OSError(f"{self._folder} is nearly full")
            unfinished.write_bytes(content)
            unfinished.replace(path)
        except OSError as error:
            log.warning("cannot pass changes to the other workers: %s", error)

    def batches_after(self, position: int) -> Iterator[tuple[list[Change], int, str]]:
        """Changes, with the position and stamp that they lead to, up to the first gap. Batches may
        overlap."""
        for end, start, path in sorted(self._batches()):
            if start <= position < end:
                try:
                    stamp, rows = orjson.loads(path.read_bytes())
                except FileNotFoundError:  # it has just expired
                    continue
                yield list(map(Change._make, rows)), end, stamp
                position = end

    def set_position(self, position: int) -> None:
        with self._position.open("r+b", buffering=0) as file:
            file.write(position.to_bytes(8, signed=True))

    def positions(self) -> list[int]:
        """The position that each living worker has at least reached."""
        paths = filter(is_in_use, self._folder.glob("*.position"))
        return [int.from_bytes(path.read_bytes(), signed=True) for path in paths]

    def prune(self) -> None:
        slowest, expiry = min(self.positions()), time.time() - MAX_SECONDS
        passed = {path for end, _, path in self._batches() if end <= slowest}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # all workers prune
                if path in passed or (path.suffix != ".position" and path.stat().st_mtime < expiry):
                    path.unlink()

    def _batches(self) -> Iterator[tuple[int, int, Path]]:
        for path in self._folder.glob("*.batch"):
            start, end = map(int, path.stem.split("-"))
            yield end, start, path
