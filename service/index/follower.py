"""Keeps one worker's snapshot current: follows writes, compacts, and swaps in new models."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from feat2vec.model.errors import Feat2VecError, Unavailable
from feat2vec.service.index import versions
from feat2vec.service.index.files import open_base, run_module
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.store.catalogue import State
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import Lock

POLL_SECONDS = 0.2
RETRY_SECONDS = 5.0
COMPACT_SHARE = 0.02

log = logging.getLogger("feat2vec")


class Follower:
    def __init__(self, home: Home, compact_after: int) -> None:
        self.snapshot: Snapshot | None = None
        self.problem = "the model is loading"
        """Why there is no snapshot."""
        self.current_at = time.time()
        self._home, self._compact_after = home, compact_after
        self._base: Path | None = None
        self._hold: Lock | None = None
        self._applying = threading.Lock()
        self._stopping = threading.Event()
        self._state: State | None = None
        self._compaction = threading.Thread()

    def start(self) -> None:
        for job in (self.catch_up, self._follow_bases):
            threading.Thread(target=self._repeat, args=[job], daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def catch_up(self, revision: int | None = None) -> None:
        """Applies what was written since the snapshot, unless it covers `revision` already."""
        with self._applying:
            if self.snapshot is None:
                self._state = self._home.catalogue.state()
            elif revision is None or self.snapshot.revision < revision:
                self.snapshot = self._caught_up(self.snapshot)

    def _caught_up(self, snapshot: Snapshot) -> Snapshot:
        asked_at = time.time()
        state, changes = self._home.catalogue.changes(snapshot.revision)
        if state.revision != snapshot.revision:
            snapshot = snapshot.after(changes, state.revision)
        self._state, self.current_at = state, asked_at
        return snapshot

    def _repeat(self, job: Callable[[], None]) -> None:
        pause, last_problem = 0.0, ""
        while not self._stopping.wait(pause):
            try:
                job()
                pause, last_problem = POLL_SECONDS if self.snapshot else 0.02, ""
            except Exception as error:  # the worker goes on with the snapshot that it has
                is_expected = isinstance(error, Feat2VecError | OSError)
                if str(error) != last_problem:
                    log.error("cannot refresh: %s", error, exc_info=not is_expected)
                self.problem = last_problem = str(error)
                pause = POLL_SECONDS if job == self.catch_up else RETRY_SECONDS

    def _follow_bases(self) -> None:
        if (state := self._state) is None:
            return
        if state.served is None:
            self.problem = "no model is promoted yet: run `feat2vec train`"
            return
        base = versions.newest(self._home, state.served, state)
        if base is None:
            run_module(versions.__name__, state.served, 0)
        elif base != self._base:
            self._swap(state.served, base)
        elif self.snapshot and self._needs_compaction(self.snapshot):
            job = partial(self._compact, state.served, versions.revision_of(base) + 1)
            self._compaction = threading.Thread(target=job, daemon=True)
            self._compaction.start()

    def _needs_compaction(self, snapshot: Snapshot) -> bool:
        rows = sum(len(snapshot.views[n].base.segment) for n in snapshot.model.schema.searchable)
        rows += sum(map(len, snapshot.links.base.values())) // 4
        is_due = snapshot.backlog >= max(self._compact_after, COMPACT_SHARE * rows)
        return is_due and not self._compaction.is_alive()

    def _compact(self, version: str, at_least: int) -> None:
        try:
            run_module(versions.__name__, version, at_least)
        except Unavailable as error:
            log.error("cannot compact: %s", error)
            self._stopping.wait(RETRY_SECONDS)

    def _swap(self, version: str, base: Path) -> None:
        """Loads and catches up aside, so that requests only ever wait for the last few writes."""
        hold: Lock | None = Lock(base, shared=True)
        try:
            if self.snapshot and self.snapshot.model.version == version:
                model = self.snapshot.model
            else:
                model = self._home.load(version)
                model.warm_up()
            snapshot = self._caught_up(open_base(base, model))
            with self._applying:
                self.snapshot, self._base = self._caught_up(snapshot), base
            hold, self._hold = self._hold, hold
        finally:
            if hold:
                hold.release()
        versions.clear_out(base)
        log.info("serving the model %s from revision %d", version, snapshot.revision)
        versions.drop_pruned_copies(self._home)
