"""The state of one server process: its thread pools, and the snapshot that requests read."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from feat2vec.model.errors import Unavailable
from feat2vec.service.http.errors import Overloaded
from feat2vec.service.http.metrics import Metrics
from feat2vec.service.index import ann
from feat2vec.service.index.feed import Feed
from feat2vec.service.index.follower import Follower
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.settings import ServerSettings
from feat2vec.service.store.database import REQUEST_TIMEOUTS
from feat2vec.service.store.shared_revision import SharedRevision, revision_of

Result = TypeVar("Result")
WAIT_SECONDS = 5.0


class BoundedThreadPool:
    """A thread pool that raises `Overloaded` (429) once `queue_size` jobs are pending. A job that
    has no thread after `patience` seconds is never run, and raises `Unavailable` (503)."""

    def __init__(self, threads: int, queue_size: int, patience: float | None = None) -> None:
        self._executor = ThreadPoolExecutor(threads, initializer=ann.use_one_thread)
        self._free_slots, self._patience = queue_size, patience

    async def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        if self._free_slots == 0:
            raise Overloaded("too many requests are waiting: try again shortly")
        self._free_slots -= 1
        try:
            submitted = self._executor.submit(job, *arguments)
            result = asyncio.wrap_future(submitted)
            if self._patience:
                await asyncio.wait([result], timeout=self._patience)
                if submitted.cancel():
                    raise Unavailable("the database failed: too many requests wait for it")
            return await result
        finally:
            self._free_slots += 1


class Worker:
    def __init__(self, settings: ServerSettings) -> None:
        self.home = settings.open(for_requests=True)
        self._shared_revision = SharedRevision(self.home.path)
        self._feed = Feed(self.home, self._shared_revision)
        self.follower = Follower(self.home, self._feed, settings.compact_after)
        self.metrics = Metrics()
        # Separate pools, so that the write lock or a backlog of images delays no other work.
        self._write_pool = BoundedThreadPool(4, settings.queue_size, REQUEST_TIMEOUTS.lock)
        self._read_pool = BoundedThreadPool(4, settings.queue_size, REQUEST_TIMEOUTS.lock)
        self._compute_pool = BoundedThreadPool(2, settings.queue_size)
        self._deep_pool = BoundedThreadPool(32, settings.queue_size)
        self._wanted = 0
        self._catching_up: asyncio.Future[None] | None = None

    async def run(
        self,
        job: Callable[..., Result],
        *arguments: Any,
        is_deep: bool = False,
        is_cheap: bool = False,
        uses_database: bool = False,
    ) -> Result:
        """Runs a request's work in the thread pool for its kind. `is_deep` work runs a neural
        network. `is_cheap` work stays on the event loop, as a thread switch would cost more."""
        if is_deep:
            return await self._deep_pool.run(job, *arguments)
        if uses_database:
            return await self._write_pool.run(job, *arguments)
        if is_cheap:
            return job(*arguments)
        return await self._compute_pool.run(job, *arguments)

    async def read(self, job: Callable[..., Result], *arguments: Any) -> Result:
        """Runs work that reads the database, and so need not wait behind writes."""
        return await self._read_pool.run(job, *arguments)

    def ready_snapshot(self, model: str | None = None, min_revision: int = 0) -> Snapshot | None:
        """What `snapshot` would return without waiting, if anything."""
        position = self._feed.position
        if position < self._shared_revision.acknowledged() or revision_of(position) < min_revision:
            return None
        if (snapshot := self._feed.snapshot) is not None:
            snapshot.expect(model)
        return snapshot

    async def snapshot(self, model: str | None = None, min_revision: int = 0) -> Snapshot:
        """A snapshot with every write acknowledged on this host."""
        feed = self._feed
        if feed.snapshot is None:
            raise Unavailable(self.follower.problem)
        if feed.position < (acknowledged := self._shared_revision.acknowledged()):
            await self._catch_up(acknowledged)
        if min_revision and not await _soon(lambda: revision_of(feed.position) >= min_revision):
            raise Unavailable(f"revision {min_revision} has not arrived here", "min_revision")
        snapshot = feed.snapshot
        snapshot.expect(model)
        return snapshot

    def publish(self, revision: int) -> None:
        """Applies a committed write here, and makes the host's other workers catch up to it.
        A write that cannot be read back is not acknowledged, as no search would find it."""
        try:
            self._feed.acknowledge(revision)
        except Unavailable as error:
            raise Unavailable(f"the write is stored, but not yet searchable: {error}") from None

    async def _catch_up(self, wanted: int) -> None:
        feed, shared = self._feed, self._shared_revision
        if self._catching_up is None or self._wanted < wanted:
            self._wanted = wanted
            self._catching_up = asyncio.ensure_future(asyncio.to_thread(feed.try_to_reach, wanted))
        await asyncio.wait([self._catching_up], timeout=0.1)
        # A restore withdraws what was acknowledged.
        if not await _soon(lambda: feed.position >= min(wanted, shared.acknowledged())):
            raise Unavailable("this worker has not caught up with the latest write")


async def _soon(condition: Callable[[], bool]) -> bool:
    """Whether the condition holds within `WAIT_SECONDS`."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.01)
    return True
