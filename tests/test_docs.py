"""Runs the shell examples of the README and the tutorial, but for those marked `skip`."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests import data
from tests.programs import free_port

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_examples_work(page, sqlite_site):
    folder, port = sqlite_site.folder, str(free_port())
    data.write_lines(folder / "products.jsonl", data.items())
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    (folder / "examples.sh").write_text("".join(blocks).replace(":8000", f":{port}"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = sqlite_site.environment | {"PATH": path, "FEAT2VEC_PORT": port}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ex", "examples.sh"],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(300) == 0, (folder / "output").read_text()[-3000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert '"results":[{"id"' in (folder / "output").read_text()
