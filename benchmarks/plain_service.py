"""FastAPI over FAISS, given ready vectors and tuned for speed: an `async def` route with orjson,
and no validation, log or metrics."""

from pathlib import Path

import faiss
import numpy as np
import orjson
from fastapi import FastAPI, Request, Response

app = FastAPI()
faiss.omp_set_num_threads(1)
index = faiss.read_index("plain.faiss")
ids = orjson.loads(Path("ids.json").read_bytes())


@app.post("/similar")
async def similar(request: Request):
    query = orjson.loads(await request.body())
    scores, rows = index.search(np.array([query["vector"]], np.float32), query.get("k", 10))
    results = [{"id": ids[r], "score": s} for r, s in zip(rows[0].tolist(), scores[0].tolist())]
    return Response(orjson.dumps({"results": results}), media_type="application/json")
