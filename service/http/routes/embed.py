from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feat2vec.model.records import Record, parse_records
from feat2vec.service.http.routes import json_router, needs_deep_extractor
from feat2vec.service.http.routing import HotRequest, HotRoute
from feat2vec.service.http.schemas import Embeddings, Predictions, Records
from feat2vec.service.index.snapshot import Snapshot

MAX_INLINE_RECORDS = 16

router = json_router("model", HotRoute)


@router.post("/embed", response_model=Embeddings)
async def embed(request: HotRequest, body: Records) -> Any:
    """A unit vector for each record, or null if the model knows none of its values."""

    def vectors(snapshot: Snapshot, table: str, records: list[Record]) -> Sequence[Any]:
        matrix = snapshot.embed(table, records)
        return [row if np.count_nonzero(row) else None for row in matrix]

    return await _for_each_record(request, body, "embedding", vectors)


@router.post("/predict", response_model=Predictions)
async def predict(request: HotRequest, body: Records) -> Any:
    """Each record's label: a number, a probability, or the top classes with theirs."""

    def labels(snapshot: Snapshot, table: str, records: list[Record]) -> Sequence[Any]:
        return snapshot.model.predict(table, records, snapshot.stored_vectors)

    return await _for_each_record(request, body, "prediction", labels)


async def _for_each_record(
    request: HotRequest,
    body: Records,
    key: str,
    compute: Callable[[Snapshot, str, list[Record]], Sequence[Any]],
) -> dict[str, Any]:
    worker = request.worker
    snapshot = await worker.snapshot(body.model)
    table = snapshot.table_named(body.table, body.records)

    def work() -> tuple[list[Record], list[dict[str, Any]]]:
        records = parse_records(snapshot.schema.tables[table], body.records)
        values, unknown = compute(snapshot, table, records), snapshot.model.tables[table].unknown
        return records, [
            {"index": index, key: value, "unknown": unknown(record)}
            for index, (record, value) in enumerate(zip(records, values))
        ]

    is_deep = needs_deep_extractor(snapshot, body.records)
    is_cheap = request.is_small and len(body.records) <= MAX_INLINE_RECORDS
    records, data = await worker.run(work, is_deep=is_deep, is_cheap=is_cheap)
    for record, row in zip(records, data):
        worker.metrics.count_values(table, record, row["unknown"])
    return {"model": snapshot.model.version, "data": data}
