"""Runs the product and its peers as processes, loads them with wrk, and prints tables."""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import httpx
import orjson
import psutil

import feat2vec
from feat2vec.model.limits import LIMITS

FEAT2VEC = [sys.executable, "-m", "feat2vec"]
SERVER_CORE, LOAD_CORE = ["taskset", "-c", "0"], ["taskset", "-c", "1"]
WRK_SCRIPT = """
local requests, at = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local e = summary.errors
  print(string.format("result %f %f %f %d", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, e.status + e.read + e.write))
end
"""


def arguments(description: str, **extra: dict) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=lambda text: Path(text).resolve(), help="the data sets' folder"
    )
    for name, options in extra.items():
        parser.add_argument(f"--{name}", **options)
    return parser.parse_args()


def print_table(title: str, rows: list[dict]) -> None:
    def cell(value):
        if not isinstance(value, float):
            return str(value)
        return format(value, ",.0f" if value >= 100 else ".3g" if value >= 1 else ".3f")

    header = list(dict.fromkeys(key for row in rows for key in row))
    lines = [
        header,
        ["---"] * len(header),
        *([cell(row.get(k, "")) for k in header] for row in rows),
    ]
    print(f"\n{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def write_site(folder: Path, tables: dict[str, dict], **model) -> None:
    """A config, and a file for each table whose `source` is a list of records."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(part)}" for key, part in value.items()) + "}"
        return json.dumps(value)

    lines = [f"model = {toml(model)}", "[tables]"]
    for name, table in tables.items():
        if isinstance(table.get("source"), list):
            (folder / f"{name}.jsonl").write_bytes(b"\n".join(map(orjson.dumps, table["source"])))
            table = table | {"source": f"{name}.jsonl"}
        lines.append(f"{name} = {toml(table)}")
    (folder / "feat2vec.toml").write_text("\n".join(lines))


def model_in(folder: Path) -> feat2vec.Model:
    return feat2vec.load(max(folder.glob(".feat2vec/models/[!.]*")))


def own_mb(pid: int, children: bool = True) -> float:
    """Without mapped files, which the kernel can drop and read again."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        sizes = (one.memory_info() for one in [process, *process.children(True) * children])
        return sum(size.rss - size.shared for size in sizes) / 2**20
    return 0.0


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    """Resident in the largest process, with mapped files."""
    own_mb: float
    """The peak of all processes together, without."""
    stages: Counter
    """Seconds, by the line that `train` prints as it begins each."""


def run(folder: Path, *words: str, prefix: list[str] = FEAT2VEC) -> Run:
    options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    started, process = time.perf_counter(), subprocess.Popen([*prefix, *words], **options)
    over, sizes = threading.Event(), [0.0]

    def watch() -> None:
        while not over.wait(0.5):
            sizes.append(own_mb(process.pid))

    threading.Thread(target=watch, daemon=True).start()
    lines = [(time.perf_counter(), line.strip()) for line in process.stderr]
    _, status, usage = os.wait4(process.pid, 0)
    over.set()
    if status:
        raise SystemExit("\n".join(line for _, line in lines[-20:]))
    stages, ended = Counter(), time.perf_counter()
    for (start, line), (end, _) in pairwise([*lines, (ended, "")]):
        stages[line] += end - start
    return Run(ended - started, usage.ru_maxrss / 1024, max(sizes), stages)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server(NamedTuple):
    url: str
    http: httpx.Client
    pid: int
    ready_seconds: float

    def post(self, path: str, body, method: str = "POST"):
        headers = {"Content-Type": "application/json"}
        response = self.http.request(method, path, content=to_json(body), headers=headers)
        return orjson.loads(response.raise_for_status().content)

    def put(self, table: str, records: list[dict]) -> None:
        for start in range(0, len(records), LIMITS.records):
            body = {"records": records[start : start + LIMITS.records]}
            self.post(f"/tables/{table}/records", body, "PUT")

    def recommend(self, queries: list[dict]) -> list[list[str]]:
        """The ids that each query finds."""
        answers = []
        for start in range(0, len(queries), LIMITS.queries):
            body = {"queries": queries[start : start + LIMITS.queries]}
            answers += self.post("/recommend/batch", body)["data"]
        return [[result["id"] for result in answer["results"]] for answer in answers]

    def has_busy_children(self) -> bool:
        """Watches for two seconds."""
        children = psutil.Process(self.pid).children
        before = children(True)
        with suppress(psutil.Error):
            for child in before:
                child.cpu_percent()
            time.sleep(2)
            return before != children(True) or any(child.cpu_percent() > 5 for child in before)
        return True

    def memory_mb(self) -> float:
        process = psutil.Process(self.pid)
        return sum(one.memory_info().rss for one in [process, *process.children(True)]) / 2**20


def to_json(body) -> bytes:
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)


@contextmanager
def server(command: list[str], folder: Path, ready: str, pin: bool = True) -> Iterator[Server]:
    """Starts a command with `--port`, on one core unless told otherwise."""
    port, started = free_port(), time.perf_counter()
    process = subprocess.Popen(
        [*SERVER_CORE * pin, *command, "--port", str(port)],
        cwd=folder,
        env=os.environ | {"ANONYMIZED_TELEMETRY": "False"},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    url = f"http://127.0.0.1:{port}"
    try:
        with httpx.Client(base_url=url, timeout=120) as http:
            for _ in range(12_000):
                with suppress(httpx.TransportError):
                    if http.get(ready).is_success:
                        break
                if process.poll() is not None:
                    raise SystemExit(f"{command} did not start")
                time.sleep(0.02)
            yield Server(url, http, process.pid, time.perf_counter() - started)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def serve(folder: Path, *flags: str, pin: bool = True):
    return server([*FEAT2VEC, "serve", *flags], folder, "/readyz", pin)


class Load(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


def wrk(url: str, bodies: list, seconds: int, connections: int = 8) -> Load:
    with scratch() as folder:
        (folder / "script.lua").write_text(WRK_SCRIPT)
        (folder / "bodies").write_bytes(b"\n".join(map(to_json, bodies)))
        options = [
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--timeout",
            "30s",
            "-s",
            "script.lua",
        ]
        output = subprocess.check_output(
            [*LOAD_CORE, "wrk", *options, url, "--", "bodies"], cwd=folder
        )
    *figures, errors = map(float, re.search(r"result (.*)", output.decode())[1].split())
    if errors:
        raise SystemExit(f"{errors:.0f} requests to {url} failed")
    return Load(*figures)
