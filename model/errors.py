"""Errors that a user can fix. The CLI and the HTTP API each format them in their own way."""

import importlib
import reprlib
from collections.abc import Iterable
from types import ModuleType

from pydantic import ValidationError


class Feat2VecError(Exception):
    code = "error"

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.message, self.field = message, field

    def at(self, place: str, field: str | None = None) -> "Feat2VecError":
        """The same error, prefixed with where it was found."""
        return type(self)(f"{place}: {self.message}", field or self.field)


class BadInput(Feat2VecError):
    code = "invalid"


class Ambiguous(BadInput):
    """A value that can be parsed in two ways, so the config has to say which is meant."""


class TooLarge(Feat2VecError):
    code = "too_large"


class NotFound(Feat2VecError):
    code = "not_found"


class Conflict(Feat2VecError):
    code = "conflict"


class Unavailable(Feat2VecError):
    code = "unavailable"


_short = reprlib.Repr()
_short.maxstring = 80


def show(value: object) -> str:
    """A user's value, short enough and safe for a one-line message."""
    return _short.repr(value)


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def first_problem(error: ValidationError) -> Feat2VecError:
    problem = error.errors(include_url=False)[0]
    place = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = "unknown key"
    kind = TooLarge if problem["type"] == "too_long" else BadInput
    return kind(f"{place}: {message}" if place else message, place or None)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BadInput(f"{module} is missing: install feat2vec with its [{extra}] extra") from error
