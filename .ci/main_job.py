"""init, train, serve and ask, with only the wheel and its required dependencies installed."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx

import feat2vec

KINDS = [("kettle", "kitchen"), ("tent", "outdoors"), ("guitar", "music")]
URL = "http://127.0.0.1:8765"

rows = [f"p{n},{KINDS[n % 3][0]} model {n},{KINDS[n % 3][1]},{10 + n}" for n in range(300)]
Path("products.csv").write_text("\n".join(["id,title,aisle,price", *rows]))
subprocess.run(["feat2vec", "init", "products.csv"], check=True)
subprocess.run(["feat2vec", "train", "feat2vec.toml"], check=True)
server = subprocess.Popen(["feat2vec", "serve", "--port", "8765", "--no-access-log"])
try:
    for _ in range(200):
        with suppress(httpx.TransportError):
            if httpx.get(f"{URL}/readyz").is_success:
                break
        time.sleep(0.1)
    results = feat2vec.Client(URL).similar(record={"title": "tent"}, include=["record"])
    assert [result["record"]["aisle"] for result in results] == ["outdoors"] * 10, results
    for page in ("/", "/docs", "/static/explorer.js"):
        httpx.get(URL + page).raise_for_status()
finally:
    server.terminate()
    server.wait()
print("the wheel does the main job")
