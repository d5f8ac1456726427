"""What one server process holds, and how a request gets a snapshot that is fresh enough."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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


class Pool:
    """Threads behind a queue that refuses work rather than grow."""

    def __init__(self, threads: int, queue_size: int) -> None:
        self._executor = ThreadPoolExecutor(threads, initializer=ann.use_one_thread)
        self._room = queue_size

    async def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        if self._room == 0:
            raise Overloaded("too many requests are waiting: try again shortly")
        self._room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)
        finally:
            self._room += 1


class Worker:
    def __init__(self, settings: ServerSettings) -> None:
        self.home = settings.open()
        self.follower = Follower(self.home, settings.compact_after)
        self.metrics = Metrics()
        # Apart, so that a slow database or a queue of images delays only its own kind.
        self.database = Pool(4, settings.queue_size)
        self.compute = Pool(2, settings.queue_size)
        self.deep = Pool(32, settings.queue_size)
        self._beacon = SharedRevision(self.home)
        self._announced = 0
        self._catching_up: asyncio.Future[None] | None = None

    async def snapshot(self, model: str | None = None, min_revision: int | None = None) -> Snapshot:
        """One that holds every write acknowledged on this host, unless the database is down."""
        snapshot = self.follower.snapshot
        if snapshot is None:
            raise Unavailable(self.follower.problem)
        if snapshot.revision < (announced := self._beacon.read()):
            snapshot = await self._catch_up(announced)
        if min_revision is not None and snapshot.revision < min_revision:
            snapshot = await self._wait_for(min_revision)
        snapshot.expect(model)
        return snapshot

    def publish(self, revision: int) -> None:
        """Makes a committed write visible to this worker, and owed by the others."""
        with suppress(Unavailable):
            self.follower.catch_up(revision)
        self._beacon.announce(revision)

    async def _catch_up(self, revision: int) -> Snapshot:
        if self._catching_up is None or self._announced < revision:
            self._announced = revision
            self._catching_up = asyncio.ensure_future(self._try_to_catch_up(revision))
        await asyncio.shield(self._catching_up)
        assert self.follower.snapshot
        return self.follower.snapshot

    async def _try_to_catch_up(self, revision: int) -> None:
        with suppress(Unavailable, TimeoutError):
            job = asyncio.to_thread(self.follower.catch_up, revision)
            await asyncio.wait_for(job, WAIT_SECONDS)

    async def _wait_for(self, revision: int) -> Snapshot:
        deadline = time.monotonic() + WAIT_SECONDS
        while (snapshot := self.follower.snapshot) is None or snapshot.revision < revision:
            if time.monotonic() > deadline:
                raise Unavailable(f"revision {revision} has not arrived here", "min_revision")
            await asyncio.sleep(0.01)
        return snapshot
