"""The service that most teams write: a `def` FastAPI route over FAISS HNSW, given ready vectors."""

import json
from pathlib import Path

import faiss
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
index = faiss.read_index("plain.faiss")
ids = json.loads(Path("ids.json").read_text())


class Query(BaseModel):
    vector: list[float]
    k: int = 10


@app.post("/similar")
def similar(query: Query):
    scores, rows = index.search(np.array([query.vector], np.float32), query.k)
    return {"results": [{"id": ids[r], "score": float(s)} for r, s in zip(rows[0], scores[0])]}
