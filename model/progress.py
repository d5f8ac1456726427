"""How long jobs report their progress: stages through a callback, and the loops within a stage
to whoever listens."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Progress = Callable[[str, int, int], None]
"""Called with the current stage's title, the steps done and the total steps."""

Chunk = TypeVar("Chunk", bound=Sized)


def silently(title: str, done: int, total: int) -> None:
    pass


_listener: ContextVar[Progress] = ContextVar("listener", default=silently)


@contextmanager
def listening(listener: Progress) -> Iterator[None]:
    """Within the block, `listener` hears of this thread's loops. A total of 0 is unknown, and an
    empty title says that a loop has ended."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_loop(title: str, done: int = 0, total: int = 0) -> None:
    _listener.get()(title, done, total)


def tracked(title: str, chunks: Iterable[Chunk], rows: int = 0) -> Iterator[Chunk]:
    """Yields `chunks`, and reports how many of their `rows` are done."""
    report_loop(title, done := 0, rows)
    for chunk in chunks:
        yield chunk
        report_loop(title, done := done + len(chunk), rows)
    report_loop("")
