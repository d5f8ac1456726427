"""How many threads training and index builds use.

OpenMP's threads wait for each other after every operation. If one of them has to share its core
with another process, all stall, and several threads are much slower than one. So the count follows
the cores that other processes leave free.
"""

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

MIN_INTERVAL = 0.3
"""Seconds between measurements. The kernel counts CPU time in hundredths of a second."""
TOLERATED_LOAD = 0.2
"""A core counts as free if other processes use at most this share of it."""
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")

Job = TypeVar("Job")
Result = TypeVar("Result")

_adjust: ContextVar[Callable[[], None]] = ContextVar("adjust", default=lambda: None)


def configure_libraries() -> None:
    """Takes effect if called before torch is imported, and in child processes."""
    # OpenMP's idle threads spin for milliseconds by default, on cores that other threads need.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # MKL then rounds a matrix product the same way on any number of threads.
    os.environ.setdefault("MKL_CBWR", "AUTO,STRICT")


def cores() -> int:
    """OMP_NUM_THREADS, or else the cores that this process and its container may use."""
    if asked := _asked_threads():
        return asked
    with suppress(OSError, ValueError):  # no container, or a quota of "max"
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
        return min(math.ceil(quota / period), len(_allowed_cores()))
    return len(_allowed_cores())


def in_parallel(
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int = 0
) -> Iterator[Result]:
    """Like `map`, on threads, for work that releases the GIL. Runs only a few jobs ahead of the
    consumer, to bound memory. A thread on a busy core just takes fewer jobs."""
    if (threads := threads or cores()) == 1:
        yield from map(work, jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def using_free_cores(most: int, set_threads: Callable[[int], None]) -> Iterator[None]:
    """Within the block, `adjust_threads` sets a library's thread count to the free cores, unless
    OMP_NUM_THREADS is set. `most` is its present count, which it gets back afterwards."""
    is_fixed, limit, before = bool(_asked_threads()), min(most, cores()), _Load.now()
    threads = most if is_fixed else 1

    def adjust() -> None:
        nonlocal threads, before
        if not is_fixed and time.monotonic() - before.moment >= MIN_INTERVAL:
            now = _Load.now()
            wanted, before = min(now.free_cores_since(before), limit), now
            if wanted != threads:
                set_threads(threads := wanted)

    # The threads of NumPy's BLAS would spin on the same cores. Its large products go `in_parallel`.
    with ThreadpoolController().select(threading_layer="pthreads").limit(limits=1):
        set_threads(threads)
        token = _adjust.set(adjust)
        try:
            yield
        finally:
            _adjust.reset(token)
            set_threads(most)


def torch_on_free_cores() -> AbstractContextManager[None]:
    """`using_free_cores` for torch, which only a process that needs it has imported."""
    if torch := sys.modules.get("torch"):
        return using_free_cores(torch.get_num_threads(), torch.set_num_threads)
    return using_free_cores(1, lambda _: None)


def adjust_threads() -> None:
    """To be called often in long loops, as OpenMP's count can only be set by the thread that
    works. Does nothing outside `using_free_cores`."""
    _adjust.get()()


class _Load(NamedTuple):
    moment: float
    others_seconds: float
    """The CPU time that other processes have had on the allowed cores, from some origin."""

    @classmethod
    def now(cls) -> "_Load":
        allowed, times = _allowed_cores(), enumerate(psutil.cpu_times(percpu=True))
        busy = sum(own.user + own.nice + own.system for core, own in times if core in allowed)
        return cls(time.monotonic(), busy - time.process_time())

    def free_cores_since(self, before: "_Load") -> int:
        taken = (self.others_seconds - before.others_seconds) / (self.moment - before.moment)
        return max(math.floor(len(_allowed_cores()) - taken + TOLERATED_LOAD), 1)


def _asked_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() else 0


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
