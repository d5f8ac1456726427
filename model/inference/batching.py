"""Lets requests that arrive together share one run of a network."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class Batcher(Generic[Item]):
    """Whichever thread gets its turn runs all that is waiting. A lone call never waits."""

    def __init__(self, run: Callable[[Sequence[Item]], Any], most: int) -> None:
        self._run, self._most = run, most
        self._waiting: list[tuple[Sequence[Item], Future[Any]]] = []
        self._turn = threading.Lock()

    def __call__(self, items: Sequence[Item]) -> Any:
        answer: Future[Any] = Future()
        self._waiting.append((items, answer))
        while not answer.done():
            with self._turn:
                if not answer.done():
                    self._run_waiting()
        return answer.result()

    def _run_waiting(self) -> None:
        calls = [self._waiting.pop(0)]
        items = list(calls[0][0])
        while self._waiting and len(items) + len(self._waiting[0][0]) <= self._most:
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
