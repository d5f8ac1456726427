from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from feat2vec.model.records import Record, Unknown, parse_records
from feat2vec.service.http.hot_routes import Answer, HotRequest, HotRoute, Work
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.schemas import Embeddings, Predictions, Records

MAX_INLINE_RECORDS = 16

router = json_router("model", HotRoute)


@router.post("/embed", response_model=Embeddings)
def embed(request: HotRequest, body: Records) -> Work:
    """A unit vector for each record, or null if the model knows none of its values."""

    def vectors(table: str, records: list[Record], unknown: list[Unknown]) -> Sequence[Any]:
        matrix = request.snapshot.embed(table, records, unknown=unknown)
        return [
            row if is_known else None
            for row, is_known in zip(matrix, np.asarray(matrix.any(axis=1)).tolist())
        ]

    return _for_each_record(request, body, "embedding", vectors)


@router.post("/predict", response_model=Predictions)
def predict(request: HotRequest, body: Records) -> Work:
    """Each record's label: a number, a probability, or the top classes with theirs."""

    def labels(table: str, records: list[Record], unknown: list[Unknown]) -> Sequence[Any]:
        snapshot = request.snapshot
        return snapshot.model.predict(table, records, snapshot.stored_vectors, unknown)

    return _for_each_record(request, body, "prediction", labels)


def _for_each_record(
    request: HotRequest,
    body: Records,
    key: str,
    compute: Callable[[str, list[Record], list[Unknown]], Sequence[Any]],
) -> Work:
    snapshot = request.snapshot
    table = snapshot.table_named(body.table, body.records)

    def answer() -> Answer:
        records = parse_records(snapshot.schema.tables[table], body.records)
        yield
        unknown: list[Unknown] = []
        values = compute(table, records, unknown)
        yield
        request.metrics.count_values([*zip(repeat(table), records, unknown)])
        data = [
            {"index": index, key: value, "unknown": missed}
            for index, (value, missed) in enumerate(zip(values, unknown))
        ]
        return {"model": snapshot.model.version, "data": data}

    is_deep = needs_deep_extractor(snapshot, body.records)
    return Work(answer(), is_deep, is_cheap=len(body.records) <= MAX_INLINE_RECORDS)
