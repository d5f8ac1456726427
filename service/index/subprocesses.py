"""Child processes that end with their parent, even if it is killed."""

import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

from feat2vec.model.errors import Unavailable
from feat2vec.model.progress import listening, report_loop

_PROGRESS = "progress\t"
"""Starts a line of a child's standard error that holds its progress."""


def run_module(module: str, *arguments: object) -> None:
    """Runs a module as `python -m` would, to build an index. Raises `Unavailable` if it fails."""
    command = [sys.executable, "-P", "-m", __name__, *map(str, (os.getpid(), module, *arguments))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            cause = _relay_progress(child.stderr or ())
        except BaseException:
            child.kill()
            raise
    if child.returncode:
        cause = cause or f"exit status {child.returncode}"
        raise Unavailable(f"an index could not be built: {cause}")


def _relay_progress(lines: Iterable[str]) -> str:
    """Returns the last line that is no progress."""
    last = ""
    for line in lines:
        if line.startswith(_PROGRESS):
            report_loop(*json.loads(line.removeprefix(_PROGRESS)))
        else:
            last = line.strip() or last
    return last


def _send_progress(title: str, done: int, total: int) -> None:
    print(_PROGRESS + json.dumps([title, done, total]), file=sys.stderr)


def end_with_parent(parent: int) -> None:
    """Sends this process SIGTERM once the process with that id is no longer its parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    end_with_parent(int(sys.argv.pop(1)))
    with listening(_send_progress):
        runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
