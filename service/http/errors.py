"""Which HTTP status each error gets."""

from typing import Any

from feat2vec.model.errors import BadInput, Conflict, Feat2VecError, NotFound, TooLarge, Unavailable


class Unauthorized(Feat2VecError):
    code = "unauthorized"


class Forbidden(Feat2VecError):
    code = "forbidden"


class NotAllowed(Feat2VecError):
    code = "method_not_allowed"


class Overloaded(Feat2VecError):
    code = "overloaded"


STATUS: dict[type[Feat2VecError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    NotAllowed: 405,
    Conflict: 409,
    TooLarge: 413,
    BadInput: 422,
    Overloaded: 429,
    Unavailable: 503,
}
_RETRY = [(b"retry-after", b"1")]
HEADERS = {401: [(b"www-authenticate", b"Bearer")], 429: _RETRY, 503: _RETRY}


def status_of(error: Feat2VecError) -> int:
    return next((status for kind, status in STATUS.items() if isinstance(error, kind)), 500)


def error_body(error: Feat2VecError) -> dict[str, Any]:
    return {"error": {"code": error.code, "message": error.message, "field": error.field}}
