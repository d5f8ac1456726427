from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Told what is being done, and how many of how many steps are."""


def silently(title: str, done: int, total: int) -> None:
    pass
