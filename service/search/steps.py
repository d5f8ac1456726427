"""Requests as generators, so that several can take each step together.

Python runs a step much faster when it has just run the same code for another request, as that code
is then in the CPU's caches. A bare `yield` marks the end of a step.
"""

from collections.abc import Generator, Sequence
from typing import TypeVar

Result = TypeVar("Result")
Steps = Generator[None, None, Result]


def finished(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: Result = stop.value
        return result


def finished_together(requests: Sequence[Steps[Result]]) -> list[Result | None]:
    """Each one's result, or None if it raised an error."""
    results: list[Result | None] = [None] * len(requests)
    running = list(enumerate(requests))
    while running:
        unfinished = []
        for position, steps in running:
            try:
                next(steps)
            except StopIteration as stop:
                results[position] = stop.value
            except Exception:
                continue
            else:
                unfinished.append((position, steps))
        running = unfinished
    return results
