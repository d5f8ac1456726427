"""Child processes that end with their parent, even if it is killed."""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time

from feat2vec.model.errors import Unavailable


def run_module(module: str, *arguments: object) -> None:
    """Runs a module as `python -m` would, to build an index. Raises `Unavailable` if it fails."""
    command = [sys.executable, "-P", "-m", __name__, *map(str, (os.getpid(), module, *arguments))]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Unavailable(f"an index could not be built: {cause}")


def end_with_parent(parent: int) -> None:
    """Sends this process SIGTERM once the process with that id is no longer its parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    end_with_parent(int(sys.argv.pop(1)))
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
