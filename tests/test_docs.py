"""Runs the examples of the README, the tutorial and the Python page, but those marked `skip`."""

import ast
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from tests import data
from tests.programs import free_port

ROOT = Path(__file__).parent.parent


def run_with_servers(site, command, port):
    """Returns the output, and stops the servers that the command has left running."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = site.environment | {"PATH": path, "FEAT2VEC_PORT": port}
    with (site.folder / "output").open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=site.folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert process.wait(300) == 0, (site.folder / "output").read_text()[-3000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return (site.folder / "output").read_text()


def examples(page, port):
    """Each block's language and code."""
    text = (ROOT / page).read_text().replace(":8000", f":{port}")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_examples_work(page, sqlite_site):
    folder, port = sqlite_site.folder, str(free_port())
    data.write_lines(folder / "products.jsonl", data.items())
    script = "".join(code for language, code in examples(page, port) if language == "sh")
    (folder / "examples.sh").write_text(script)
    assert '"results":[{"id"' in run_with_servers(sqlite_site, ["bash", "-ex", "examples.sh"], port)


def test_the_python_page_goes_from_frames_to_a_server(sqlite_site):
    folder, port = sqlite_site.folder, str(free_port())
    products = pd.DataFrame(data.items(120)).rename(columns={"id": "sku"})
    products["stars"] = products["sku"].map(data.aisle).where(products.index >= 6)
    products.to_csv(folder / "products.csv", index=False)
    orders = pd.DataFrame(data.likes(30, 120, 6)).set_axis(["customer", "sku"], axis=1)
    orders.to_csv(folder / "orders.csv", index=False)
    steps = [
        f"subprocess.run(['bash', '-ec', {code!r}], check=True)" if language == "sh" else code
        for language, code in examples("docs/python.md", port)
        if language != "toml"
    ]
    names = "alike, recommended, served, brands, stars, checked, scores.tolist()"
    results = f"pathlib.Path('results').write_text(repr([{names}]))"
    program = "\n".join(["import pathlib, subprocess", *steps, results])
    assert "encoding" in run_with_servers(sqlite_site, [sys.executable, "-c", program], port)

    found = ast.literal_eval((folder / "results").read_text())
    alike, recommended, served, brands, stars, checked, scores = found
    assert len(alike) == 10 and len(served) == 5
    assert served == [result | {"score": pytest.approx(result["score"])} for result in recommended]
    assert set(brands) == set(products["brand"])
    assert stars == pytest.approx(range(6), abs=1)
    assert checked["unknown"] == {"brand": ["Nordwand"]}
    assert min(scores) > 0.8
