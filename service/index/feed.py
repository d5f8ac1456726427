"""Applies the change feed to one worker's snapshot, and notices if the database loses writes."""

import logging
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from feat2vec.model.errors import Unavailable
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.store.catalogue import Change, State
from feat2vec.service.store.database import REQUEST_TIMEOUTS
from feat2vec.service.store.home import Home
from feat2vec.service.store.relay import LOADING, Relay
from feat2vec.service.store.shared_revision import SharedRevision, epoch_of, position, revision_of
from feat2vec.service.store.timeline import Diverged

SILENCE_SECONDS = 1.0
"""Once the database has not answered for this long, the relay stands in for it."""
NOTICE_SECONDS = 1.0
"""Other hosts notice a restore within this time. Until then they would take a new write's revision
for a lost one of the same number, so none is acknowledged."""
REBUILD_SECONDS = 20.0
"""How long a write waits for the index to be rebuilt after a restore."""

log = logging.getLogger("feat2vec")


class _Read(NamedTuple):
    began_at: float
    state: State
    changes: list[Change]
    position: int


class Feed:
    def __init__(self, home: Home, shared: SharedRevision) -> None:
        self.snapshot: Snapshot | None = None
        self.position = LOADING
        """How far the snapshot has come. It is set after the snapshot, so read it before."""
        self.state: State | None = None
        self.read_at = 0.0
        """When the last read began that reached the snapshot, on the monotonic clock."""
        self.has_diverged = False
        """The snapshot still answers searches, but takes no changes until it is replaced."""
        self.relay = Relay.from_environment()
        self._home, self._shared, self._diverged_at = home, shared, 0.0
        self._stamps: set[str] = set()
        """Those that the database must hold. Each batch from the relay adds one."""
        # Two locks, so that a database that hangs does not hold up the relay's batches.
        self._reading, self._applying = threading.Lock(), threading.Lock()

    def catch_up(self) -> None:
        """Applies all that was committed before this call."""
        called_at = time.monotonic()
        with self._turn_to_read():
            if self.read_at > called_at:
                return
            if self.snapshot and not self.has_diverged:
                try:
                    self._advance(self.snapshot.revision)
                    return
                except Diverged as error:
                    log.warning("%s: rebuilding the index", error)
                    self._diverge()
            self.state = self._home.catalogue.state()

    def try_to_reach(self, wanted: int) -> None:
        """Catches up to a position, from the relay if the database fails."""
        try:
            if self.position < wanted:
                self.catch_up()
        except Unavailable:
            self._catch_up_from_relay()

    def acknowledge(self, revision: int) -> None:
        """Applies a committed write, and tells the host's other workers to."""
        deadline = time.monotonic() + REBUILD_SECONDS
        while time.monotonic() < deadline:
            self.catch_up()
            reached = self.position
            if (
                revision_of(reached) >= revision
                and time.monotonic() > self._diverged_at + NOTICE_SECONDS
                and self._shared.announce(position(epoch_of(reached), revision))
            ):
                return
            time.sleep(0.05)
        raise Unavailable("the index is being rebuilt, as the database was restored")

    def replace(self, snapshot: Snapshot, stamp: str) -> None:
        """Switches to a newly opened index. Requests wait only for the last few writes."""
        read = self._read(snapshot.revision, [stamp])
        snapshot = _after(snapshot, read)
        with self._turn_to_read():
            read = self._read(snapshot.revision, {read.state.stamp} | self._stamps)
            snapshot = _after(snapshot, read)
            # The new snapshot may be ahead of the relay's batches, which would leave a gap.
            positions = self.relay.positions() if self.relay else []
            if peers := [at for at in positions if epoch_of(at) == epoch_of(read.position)]:
                self._read_and_relay(revision_of(min(peers)), [read.state.stamp])
            with self._applying:
                self.snapshot, self.position = snapshot, read.position
                self._stamps = {read.state.stamp}
                self.state, self.read_at, self.has_diverged = read.state, read.began_at, False

    def follow_relay(self) -> None:
        assert self.relay
        if time.monotonic() - self.read_at > SILENCE_SECONDS:
            self._catch_up_from_relay()
        self.relay.set_position(LOADING if self.has_diverged else self.position)
        self.relay.prune()

    @contextmanager
    def _turn_to_read(self) -> Iterator[None]:
        if not self._reading.acquire(timeout=REQUEST_TIMEOUTS.lock):
            raise Unavailable("an earlier read of the change feed has not finished")
        try:
            yield
        finally:
            self._reading.release()

    def _advance(self, since: int) -> None:
        checked = self._stamps.copy()
        read = self._read_and_relay(since, checked)
        self.state = read.state  # first, so that a new model can replace a snapshot that fails
        with self._applying:
            assert self.snapshot
            # The relay may have brought later changes during the read.
            if self.snapshot.revision <= read.state.revision:
                self.snapshot, self.position = _after(self.snapshot, read), read.position
            self._stamps = (self._stamps - checked) | {read.state.stamp}
        self.read_at = read.began_at

    def _diverge(self) -> None:
        with self._applying:
            self._shared.end_epoch(epoch_of(self.position))
            self.state, self.position, self._stamps = None, 0, set()
            self.has_diverged, self._diverged_at = True, time.monotonic()

    def _catch_up_from_relay(self) -> None:
        """Applies what the server's other workers have read, without asking the database."""
        with self._applying:
            if self.relay and self.snapshot and not self.has_diverged:
                for changes, end, stamp in self.relay.batches_after(self.position):
                    self.snapshot = self.snapshot.after(changes, revision_of(end))
                    self.position, self._stamps = end, self._stamps | {stamp}

    def _read_and_relay(self, since: int, stamps: Collection[str]) -> _Read:
        """Changes reach the relay before the snapshot, and so before a write is acknowledged."""
        read = self._read(since, stamps)
        if self.relay and read.state.revision > since:
            start = position(epoch_of(read.position), since)
            self.relay.add(start, read.position, read.state.stamp, read.changes)
        return read

    def _read(self, since: int, stamps: Collection[str]) -> _Read:
        """The changes after a revision. Raises `Diverged` unless the database holds the stamps."""
        began_at = time.monotonic()
        epoch, acknowledged = self._shared.epoch(), self._shared.acknowledged()
        state, changes = self._home.catalogue.changes(since, stamps)
        if position(epoch, state.revision) < acknowledged:  # lost before this worker had read it
            self._shared.end_epoch(epoch)
            return self._read(since, stamps)
        return _Read(began_at, state, changes, position(epoch, state.revision))


def _after(snapshot: Snapshot, read: _Read) -> Snapshot:
    if read.state.revision == snapshot.revision:
        return snapshot
    return snapshot.after(read.changes, read.state.revision)
