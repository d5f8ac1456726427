"""One JSON object a line on standard output. Records, ids and keys are never logged."""

import logging
import os
import queue
import select
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

import orjson

MAX_QUEUED_WRITES = 1000


class Output:
    """Writes to standard output from a thread, so that a reader who stops holds up no request.
    What does not fit the queue is dropped, and counted in a later line."""

    def __init__(self) -> None:
        self._queue: queue.Queue[bytes | threading.Event] = queue.Queue(MAX_QUEUED_WRITES)
        self._dropped = 0
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return not self._queue.unfinished_tasks

    def write(self, lines: bytes) -> None:
        try:
            self._queue.put_nowait(lines)
        except queue.Full:
            self._dropped += lines.count(b"\n")

    def drain(self, seconds: float) -> None:
        """Waits at most so long for what is queued to be written."""
        with suppress(queue.Full):
            self._queue.put_nowait(written := threading.Event())
            written.wait(seconds)

    def _run(self) -> None:
        while True:
            item = self._queue.get()
            if not isinstance(item, threading.Event):
                with suppress(OSError):  # such as a full disk
                    os.write(sys.stdout.fileno(), item)
            self._queue.task_done()
            if isinstance(item, threading.Event):
                item.set()
            if self._dropped and self._queue.empty():
                dropped, self._dropped = self._dropped, 0
                logging.getLogger("feat2vec").warning("%d lines were not read in time", dropped)


output = cache(Output)


class OutputHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        was_idle = output().is_idle
        output().write(f"{self.format(record)}\n".encode())
        if was_idle:  # the process may end right after this line
            output().drain(seconds=0.2)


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
    "handlers": {"out": {"()": OutputHandler, "formatter": "json"}},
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
            "ms": int(seconds * 1e6) / 1000,
        }
        line = orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)
        if len(self._lines) + len(line) > select.PIPE_BUF:
            self.flush()
        self._lines += line

    def flush(self) -> None:
        lines, self._lines = self._lines, bytearray()
        if lines:
            output().write(bytes(lines))
