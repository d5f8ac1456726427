"""The callback through which long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the current stage's title, the steps done and the total steps."""


def silently(title: str, done: int, total: int) -> None:
    pass
