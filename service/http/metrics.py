"""Prometheus metrics. Each worker writes to its own files, and any of them reports the sum."""

import os
import time
from collections import Counter as Tally
from collections import deque
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from feat2vec.model.records import Record, Unknown
from feat2vec.service.index.follower import Follower

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)

Item = TypeVar("Item")


class Metrics:
    """Requests only append to queues, from any thread. `flush` feeds the Prometheus client."""

    def __init__(self) -> None:
        own: dict[str, Any] = {"namespace": "feat2vec", "registry": None}
        worst: dict[str, Any] = own | {"multiprocess_mode": "livemax"}
        seconds = Histogram(
            "request_seconds",
            "Time to answer",
            ["method", "route", "status"],
            buckets=_BUCKETS,
            **own,
        )
        self._latency = cache(seconds.labels)
        self._values = Counter("values", "Field values in queries", ["table", "field"], **own)
        self._unknown = Counter(
            "unknown_values",
            "Field values in queries with a token that the model never saw",
            ["table", "field"],
            **own,
        )
        self._lag = Gauge(
            "index_lag_seconds", "Since a worker last knew that it was current", **worst
        )
        self._current = Gauge(
            "current", "1 if every worker is current, else 0", multiprocess_mode="livemin", **own
        )
        self._backlog = Gauge("index_backlog", "Changes that await compaction", **worst)
        self._age = Gauge("model_age_seconds", "Since the served model was trained", **worst)
        self._requests: deque[tuple[str, str, int, float]] = deque()
        self._records: deque[tuple[str, tuple[str, ...], tuple[str, ...]]] = deque()

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.append((method, route, status, seconds))

    def count_values(self, given: Iterable[tuple[str, Record, Unknown]]) -> None:
        for table, record, unknown in given:
            self._records.append((table, tuple(record), tuple(unknown)))

    def flush(self, follower: Follower) -> None:
        for method, route, status, seconds in _drained(self._requests):
            self._latency(method, route, status).observe(seconds)
        for (table, seen, missed), count in Tally(_drained(self._records)).items():
            for field in seen:
                self._values.labels(table, field).inc(count)
                self._unknown.labels(table, field).inc(count * (field in missed))
        self._current.set(follower.is_current)
        if snapshot := follower.snapshot:
            self._lag.set(time.monotonic() - follower.current_at)
            self._backlog.set(snapshot.backlog)
            self._age.set(time.time() - snapshot.model.created)


def _drained(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]


def exposition() -> bytes:
    """All workers' metrics in Prometheus's text format, without the gauges of dead workers."""
    for file in Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]).glob("gauge_live*.db"):
        pid = int(file.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except OSError:
            mark_process_dead(pid)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)
