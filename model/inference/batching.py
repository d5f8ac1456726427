"""Dynamic batching: concurrent requests share one forward pass."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class Batcher(Generic[Item]):
    """The thread that gets the lock runs the queued calls as one batch. There is no timer, so a
    lone call is not delayed."""

    def __init__(self, run: Callable[[Sequence[Item]], Any], max_batch: int) -> None:
        self._run, self._max_batch = run, max_batch
        self._waiting: list[tuple[Sequence[Item], Future[Any]]] = []
        self._lock = threading.Lock()

    def __call__(self, items: Sequence[Item]) -> Any:
        answer: Future[Any] = Future()
        self._waiting.append((items, answer))
        while not answer.done():
            with self._lock:
                if not answer.done():
                    self._run_waiting()
        return answer.result()

    def _run_waiting(self) -> None:
        calls = [self._waiting.pop(0)]
        items = list(calls[0][0])
        while self._waiting and len(items) + len(self._waiting[0][0]) <= self._max_batch:
            calls.append(self._waiting.pop(0))
            items += calls[-1][0]
        try:
            outputs, start = self._run(items), 0
        except BaseException as error:
            for _, answer in calls:
                answer.set_exception(error)
            return
        for own, answer in calls:
            answer.set_result(outputs[start : start + len(own)])
            start += len(own)
