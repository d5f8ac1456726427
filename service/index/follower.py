"""Keeps one worker's snapshot current: polls the change feed, compacts, and loads new models."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from feat2vec.model.errors import Feat2VecError, Unavailable
from feat2vec.service.index import versions
from feat2vec.service.index.files import open_index, run_module
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.store.catalogue import Change, State
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import Lock
from feat2vec.service.store.relay import LOADING, Relay

POLL_SECONDS = 0.2
RETRY_SECONDS = 5.0
SILENCE_SECONDS = 1.0
"""A database that has not answered for this long counts as down."""
MIN_COMPACTION_SHARE = 0.02
"""Compaction rebuilds the whole index, so it waits until this share of the rows has changed."""

log = logging.getLogger("feat2vec")


class Follower:
    def __init__(self, home: Home, compact_after: int) -> None:
        self.snapshot: Snapshot | None = None
        self.problem = "the model is loading"
        """Why there is no snapshot."""
        self.current_at = time.time()
        self._home, self._compact_after = home, compact_after
        self._index_folder: Path | None = None
        self._index_lock: Lock | None = None
        # Two locks, so that a database that hangs does not hold up the relay's batches.
        self._reading, self._applying = threading.Lock(), threading.Lock()
        self._relay = Relay.from_environment()
        self._stopping = threading.Event()
        self._state: State | None = None
        self._compaction = threading.Thread()

    def start(self) -> None:
        jobs: list[Callable[[], None]] = [self.catch_up, self._follow_index_versions]
        if self._relay:
            jobs.append(partial(self._follow_relay, self._relay))
        for job in jobs:
            threading.Thread(target=self._repeat, args=[job], daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def catch_up(self, revision: int | None = None) -> None:
        """Applies what was written since the snapshot, unless it covers `revision` already."""
        with self._reading:
            if self.snapshot is None:
                self._state = self._home.catalogue.state()
                return
            since, asked_at = self.snapshot.revision, time.time()
            if revision is not None and since >= revision:
                return
            state, changes = self._read_and_relay(since)
            with self._applying:
                # The relay may have brought these changes, or later ones, during the read.
                is_overtaken = since < state.revision <= self.snapshot.revision
                if state.revision != since and not is_overtaken:
                    self.snapshot = self.snapshot.after(changes, state.revision)
            self._state, self.current_at = state, asked_at

    def catch_up_from_relay(self) -> None:
        """Applies what the server's other workers have read, without asking the database."""
        with self._applying:
            if self._relay and self.snapshot:
                for changes, revision in self._relay.batches_after(self.snapshot.revision):
                    self.snapshot = self.snapshot.after(changes, revision)

    def _read_and_relay(self, since: int) -> tuple[State, list[Change]]:
        """Changes reach the relay before the snapshot, and so before a write is acknowledged."""
        state, changes = self._home.catalogue.changes(since)
        if self._relay and state.revision > since:
            self._relay.add(since, state.revision, changes)
        return state, changes

    def _follow_relay(self, relay: Relay) -> None:
        if time.time() - self.current_at > SILENCE_SECONDS:
            self.catch_up_from_relay()
        if self.snapshot:
            relay.set_position(self.snapshot.revision)
        relay.prune()

    def _caught_up(self, snapshot: Snapshot) -> Snapshot:
        """For a snapshot that is not served yet."""
        state, changes = self._home.catalogue.changes(snapshot.revision)
        if state.revision != snapshot.revision:
            snapshot = snapshot.after(changes, state.revision)
        return snapshot

    def _repeat(self, job: Callable[[], None]) -> None:
        pause, last_problem = 0.0, ""
        while not self._stopping.wait(pause):
            try:
                job()
                pause, last_problem = POLL_SECONDS if self.snapshot else 0.02, ""
            except Exception as error:  # keep serving the current snapshot
                is_expected = isinstance(error, Feat2VecError | OSError)
                if str(error) != last_problem:
                    log.error("cannot refresh: %s", error, exc_info=not is_expected)
                self.problem = last_problem = str(error)
                pause = POLL_SECONDS if job == self.catch_up else RETRY_SECONDS

    def _follow_index_versions(self) -> None:
        if (state := self._state) is None:
            return
        if state.served is None:
            self.problem = "no model is promoted yet: run `feat2vec train`"
            return
        folder = versions.newest(self._home, state.served, state)
        if folder is None:
            run_module(versions.__name__, state.served, 0)
        elif folder != self._index_folder:
            self._swap(state.served, folder)
        elif self.snapshot and self._needs_compaction(self.snapshot):
            job = partial(self._compact, state.served, versions.revision_of(folder) + 1)
            self._compaction = threading.Thread(target=job, daemon=True)
            self._compaction.start()
        # On every poll, as workers that swap at the same moment can each find the other's lock.
        if self._index_folder:
            versions.remove_older_than(self._index_folder)

    def _needs_compaction(self, snapshot: Snapshot) -> bool:
        rows = sum(len(snapshot.views[n].base.segment) for n in snapshot.model.schema.searchable)
        rows += len(snapshot.interactions)
        is_due = snapshot.backlog >= max(self._compact_after, MIN_COMPACTION_SHARE * rows)
        return is_due and not self._compaction.is_alive()

    def _compact(self, version: str, min_revision: int) -> None:
        try:
            run_module(versions.__name__, version, min_revision)
        except Unavailable as error:
            log.error("cannot compact: %s", error)
            self._stopping.wait(RETRY_SECONDS)

    def _swap(self, version: str, folder: Path) -> None:
        """Switches to another index version. Loading happens outside the locks, so requests wait
        only while the last few writes are applied. A shared file lock keeps the folder from
        deletion."""
        lock: Lock | None = Lock(folder, shared=True)
        try:
            if self.snapshot and self.snapshot.model.version == version:
                model = self.snapshot.model
            else:
                model = self._home.load(version)
                model.warm_up()
            snapshot = self._caught_up(open_index(folder, model))
            with self._reading:
                snapshot = self._caught_up(snapshot)
                # The new snapshot may be ahead of the relay's batches, which would leave a gap.
                if self._relay and (positions := set(self._relay.positions()) - {LOADING}):
                    self._read_and_relay(min(positions))
                with self._applying:
                    self.snapshot, self._index_folder = snapshot, folder
            lock, self._index_lock = self._index_lock, lock
        finally:
            if lock:
                lock.release()
        log.info("serving the model %s from revision %d", version, snapshot.revision)
        versions.remove_pruned_models(self._home)
