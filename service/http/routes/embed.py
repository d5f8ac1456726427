from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feat2vec.model.records import Record, parse_records
from feat2vec.service.http.hot_routes import HotRequest, HotRoute, Work
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.schemas import Embeddings, Predictions, Records
from feat2vec.service.index.snapshot import Snapshot

MAX_INLINE_RECORDS = 16

router = json_router("model", HotRoute)


@router.post("/embed", response_model=Embeddings)
def embed(request: HotRequest, body: Records) -> Work:
    """A unit vector for each record, or null if the model knows none of its values."""

    def vectors(snapshot: Snapshot, table: str, records: list[Record]) -> Sequence[Any]:
        matrix = snapshot.embed(table, records)
        return [
            row if is_known else None
            for row, is_known in zip(matrix, np.asarray(matrix.any(axis=1)).tolist())
        ]

    return _for_each_record(request, body, "embedding", vectors)


@router.post("/predict", response_model=Predictions)
def predict(request: HotRequest, body: Records) -> Work:
    """Each record's label: a number, a probability, or the top classes with theirs."""

    def labels(snapshot: Snapshot, table: str, records: list[Record]) -> Sequence[Any]:
        return snapshot.model.predict(table, records, snapshot.stored_vectors)

    return _for_each_record(request, body, "prediction", labels)


def _for_each_record(
    request: HotRequest,
    body: Records,
    key: str,
    compute: Callable[[Snapshot, str, list[Record]], Sequence[Any]],
) -> Work:
    snapshot = request.snapshot
    table = snapshot.table_named(body.table, body.records)

    def answer() -> dict[str, Any]:
        records = parse_records(snapshot.schema.tables[table], body.records)
        values, model, data = compute(snapshot, table, records), snapshot.model.tables[table], []
        for index, (record, value) in enumerate(zip(records, values)):
            request.metrics.count_values(table, record, unknown := model.unknown(record))
            data.append({"index": index, key: value, "unknown": unknown})
        return {"model": snapshot.model.version, "data": data}

    is_deep = needs_deep_extractor(snapshot, body.records)
    return Work(answer, is_deep, is_cheap=len(body.records) <= MAX_INLINE_RECORDS)
