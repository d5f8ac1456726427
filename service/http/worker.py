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
from feat2vec.service.index.follower import Follower
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.settings import ServerSettings
from feat2vec.service.store.shared_revision import SharedRevision

Result = TypeVar("Result")
WAIT_SECONDS = 5.0


class BoundedThreadPool:
    """A thread pool that raises `Overloaded` (429) once `queue_size` jobs are pending."""

    def __init__(self, threads: int, queue_size: int) -> None:
        self._executor = ThreadPoolExecutor(threads, initializer=ann.use_one_thread)
        self._free_slots = queue_size

    async def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        if self._free_slots == 0:
            raise Overloaded("too many requests are waiting: try again shortly")
        self._free_slots -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)
        finally:
            self._free_slots += 1


class Worker:
    def __init__(self, settings: ServerSettings) -> None:
        self.home = settings.open()
        self.follower = Follower(self.home, settings.compact_after)
        self.metrics = Metrics()
        # Separate pools, so that a slow database or a backlog of images delays no other work.
        self._database_pool = BoundedThreadPool(4, settings.queue_size)
        self._compute_pool = BoundedThreadPool(2, settings.queue_size)
        self._deep_pool = BoundedThreadPool(32, settings.queue_size)
        self._shared_revision = SharedRevision(self.home)
        self._announced = 0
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
            return await self._database_pool.run(job, *arguments)
        if is_cheap:
            return job(*arguments)
        return await self._compute_pool.run(job, *arguments)

    async def snapshot(self, model: str | None = None, min_revision: int | None = None) -> Snapshot:
        """A snapshot with every write acknowledged on this host."""
        snapshot = self.follower.snapshot
        if snapshot is None:
            raise Unavailable(self.follower.problem)
        if snapshot.revision < (announced := self._shared_revision.read()):
            snapshot = await self._catch_up(announced)
        if min_revision is not None and snapshot.revision < min_revision:
            snapshot = await self._wait_for(min_revision)
        snapshot.expect(model)
        return snapshot

    def publish(self, revision: int) -> None:
        """Applies a committed write here, and makes the host's other workers catch up to it.
        A write that cannot be read back is not acknowledged, as no search would find it."""
        try:
            self.follower.catch_up(revision)
        except Unavailable as error:
            raise Unavailable(f"the write is stored, but not yet searchable: {error}") from None
        finally:
            self._shared_revision.announce(revision)

    async def _catch_up(self, revision: int) -> Snapshot:
        if self._catching_up is None or self._announced < revision:
            self._announced = revision
            self._catching_up = asyncio.ensure_future(self._try_to_catch_up(revision))
        await asyncio.shield(self._catching_up)
        assert self.follower.snapshot
        return self.follower.snapshot

    async def _try_to_catch_up(self, revision: int) -> None:
        try:
            job = asyncio.to_thread(self.follower.catch_up, revision)
            await asyncio.wait_for(job, WAIT_SECONDS)
        except (Unavailable, TimeoutError):
            await asyncio.to_thread(self.follower.catch_up_from_relay)

    async def _wait_for(self, revision: int) -> Snapshot:
        deadline = time.monotonic() + WAIT_SECONDS
        while (snapshot := self.follower.snapshot) is None or snapshot.revision < revision:
            if time.monotonic() > deadline:
                raise Unavailable(f"revision {revision} has not arrived here", "min_revision")
            await asyncio.sleep(0.01)
        return snapshot
