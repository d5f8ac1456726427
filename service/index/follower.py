"""Keeps one worker current: polls the change feed, compacts, and loads new models."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from feat2vec.model.errors import Feat2VecError, Unavailable
from feat2vec.service.index import versions
from feat2vec.service.index.feed import Feed
from feat2vec.service.index.files import open_index
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.subprocesses import run_module
from feat2vec.service.store.catalogue import State
from feat2vec.service.store.database import Unreachable
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import Lock

POLL_SECONDS = 0.2
RETRY_SECONDS = 5.0
CURRENT_SECONDS = 5.0
"""A worker whose last read of the change feed is older than this is not current."""
STALLED_SECONDS = 60.0
MIN_COMPACTION_SHARE = 0.02
"""Compaction rebuilds the whole index, so it waits until this share of the rows has changed."""
NO_MODEL = "no model is promoted yet: run `feat2vec train`"

log = logging.getLogger("feat2vec")


class Follower:
    def __init__(self, home: Home, feed: Feed, compact_after: int) -> None:
        self.problem = "the model is loading"
        """Why there is no snapshot."""
        self.current_at = self._down_at = time.monotonic()
        self.is_database_down = self._has_poll_failed = False
        self._home, self._feed, self._compact_after = home, feed, compact_after
        self._index_folder: Path | None = None
        self._index_lock = Lock(home.loading, shared=True)
        self._last_seen: tuple[str, str, list[Path]] | None = None
        """The model, the import and the index versions from which `_index_folder` was chosen."""
        self._may_have_older_versions = False
        self._stopping = threading.Event()
        self._compaction = threading.Thread()

    @property
    def snapshot(self) -> Snapshot | None:
        return self._feed.snapshot

    @property
    def is_current(self) -> bool:
        """Whether the snapshot has the database's model, import and writes."""
        feed, state, folder = self._feed, self._feed.state, self._index_folder
        if state is None or folder is None or feed.has_diverged or self._has_poll_failed:
            return False
        is_fresh = time.monotonic() - feed.read_at < CURRENT_SECONDS
        return is_fresh and versions.model_and_import(folder) == (state.served, state.import_id)

    @property
    def is_stalled(self) -> bool:
        """Whether it has not been current for long, although the database was up."""
        seconds = time.monotonic() - max(self.current_at, self._down_at)
        return seconds > STALLED_SECONDS and not self.is_current

    def start(self) -> None:
        jobs: list[Callable[[], None]] = [self._poll, self._follow_served_model]
        if self._feed.relay:
            jobs.append(self._feed.follow_relay)
        for job in jobs:
            threading.Thread(target=self._repeat, args=[job], daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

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
                pause = POLL_SECONDS if job == self._poll else RETRY_SECONDS

    def _poll(self) -> None:
        try:
            self._feed.catch_up()
        except Exception as error:
            self._has_poll_failed, self.is_database_down = True, isinstance(error, Unreachable)
            if self.is_database_down:
                self._down_at = time.monotonic()
            raise
        self._has_poll_failed = self.is_database_down = False
        if self.is_current:
            self.current_at = self._feed.read_at

    def _follow_served_model(self) -> None:
        if (state := self._feed.state) is None:
            return
        if state.served is None:
            if not self._has_poll_failed:
                self.problem = NO_MODEL
            return
        try:
            self._follow_index_versions(state.served, state)
        except Exception:
            # The model that this worker has still needs its imports and compactions.
            if self.snapshot and self.snapshot.model.version != state.served:
                self._follow_index_versions(self.snapshot.model.version, state)
            raise

    def _follow_index_versions(self, version: str, state: State) -> None:
        seen = version, state.import_id, versions.list_versions(self._home, version)
        if seen != self._last_seen or self._feed.has_diverged:
            if (folder := versions.newest(self._home, version, state)) is None:
                run_module(versions.__name__, version, 0)
                return
            if folder != self._index_folder or self._feed.has_diverged:
                self._swap(version, folder)
            self._last_seen, self._may_have_older_versions = seen, True
        assert self.snapshot and self._index_folder
        if self._needs_compaction(self.snapshot):
            job = partial(self._compact, version, versions.revision_of(self._index_folder) + 1)
            self._compaction = threading.Thread(target=job, daemon=True)
            self._compaction.start()
        # More than once, as workers that swap at the same moment can each find the other's lock.
        if self._may_have_older_versions:
            self._may_have_older_versions = not versions.remove_older_than(self._index_folder)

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
        """Switches to another index version. A shared file lock keeps the folder from deletion."""
        lock = Lock(folder, shared=True)
        try:
            model = self.snapshot.model if self.snapshot else None
            # Erasures change a loaded model, and a restore may have undone them.
            if model is None or model.version != version or self._feed.has_diverged:
                model = self._home.load(version)
                model.warm_up()
            self._feed.replace(open_index(folder, model), versions.stamp_of(folder))
            self._index_folder = folder
            lock, self._index_lock = self._index_lock, lock
        finally:
            lock.release()
        log.info("serving the model %s from revision %d", version, versions.revision_of(folder))
        versions.remove_pruned_models(self._home)
