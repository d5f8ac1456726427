"""Turns every error into an HTTP status and the one JSON error shape."""

import orjson
import pydantic
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import PydanticCustomError
from starlette.exceptions import HTTPException

from feat2vec.model.errors import (
    BadInput,
    Conflict,
    Feat2VecError,
    NotFound,
    TooLarge,
    Unavailable,
    first_problem,
)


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
_RETRY = {"retry-after": "1"}
HEADERS = {401: {"www-authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


def error_response(error: Exception) -> Response:
    if not isinstance(error, Feat2VecError):
        error = Feat2VecError("the server failed: its log has the cause under this request's id")
    status = next((status for kind, status in STATUS.items() if isinstance(error, kind)), 500)
    body = {"error": {"code": error.code, "message": error.message, "field": error.field}}
    return Response(orjson.dumps(body), status, HEADERS.get(status), "application/json")


async def handle_error(request: Request, error: Exception) -> Response:
    """FastAPI's exception handler, which also converts FastAPI's own errors."""
    if isinstance(error, RequestValidationError):
        error = _first_request_problem(error)
    elif isinstance(error, HTTPException) and error.status_code == 405:
        error = NotAllowed(f"{request.method} is not allowed here")
    elif isinstance(error, HTTPException):
        error = NotFound(f"{error.detail}: see /docs")
    return error_response(error)


def _first_request_problem(error: RequestValidationError) -> Feat2VecError:
    problem = error.errors()[0]
    kind = PydanticCustomError(problem["type"], problem["msg"])
    location = problem["loc"][1:]  # FastAPI puts "body" or "query" first
    return first_problem(
        pydantic.ValidationError.from_exception_data(
            "request", [{"type": kind, "loc": location, "input": None}]
        )
    )
