"""One JSON object a line on standard output. Records, ids and keys are never logged."""

import logging
import os
import select
import sys
import time
from contextlib import suppress
from typing import Any

import orjson


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": record.created, "level": record.levelname.lower(), "pid": record.process}
        entry["message"] = record.getMessage().strip()
        if hasattr(record, "request_id"):
            entry["request_id"] = record.request_id
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(entry).decode()


CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {
        "out": {"class": "logging.StreamHandler", "formatter": "json", "stream": "ext://sys.stdout"}
    },
    "root": {"handlers": ["out"], "level": "WARNING"},
    "loggers": {"feat2vec": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
}


class AccessLog:
    """Buffers lines and writes at most PIPE_BUF bytes at once, so workers' lines never
    interleave."""

    def __init__(self) -> None:
        self._lines = bytearray()

    def add(self, request_id: str, method: str, route: str, status: int, seconds: float) -> None:
        entry = {
            "time": time.time(),
            "level": "info",
            "request_id": request_id,
            "method": method,
            "route": route,
            "status": status,
            "ms": round(seconds * 1000, 3),
        }
        line = orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)
        if len(self._lines) + len(line) > select.PIPE_BUF:
            self.flush()
        self._lines += line

    def flush(self) -> None:
        lines, self._lines = self._lines, bytearray()
        if lines:
            with suppress(OSError):  # a full disk must not fail requests
                os.write(sys.stdout.fileno(), lines)
