"""Index files: a folder with every record embedded by one model, which workers memory-map.

`base.json` is its manifest. Each target (a table, or a field's entities) has one segment file.
"""

import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import orjson

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.files import map_arrays, new_folder, save_arrays
from feat2vec.model.arrays.types import Arrays, Floats
from feat2vec.model.errors import Unavailable
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.pooling import unit
from feat2vec.model.records import Dataset, Record, Rows, to_json
from feat2vec.model.schema import Schema
from feat2vec.service.index import ann
from feat2vec.service.index.filters import Filters
from feat2vec.service.index.links import Links, link_arrays
from feat2vec.service.index.segment import (
    Segment,
    concatenate_segments,
    embed_segment,
    hash_order,
    segment_arrays,
)
from feat2vec.service.index.snapshot import LiveSegment, Snapshot, View

MAX_HNSW_ROWS = 300_000
"""HNSW searches fastest, but takes ten times as long to build as IVF, and much memory."""
TUNING_QUERIES = 300


def write_index(
    folder: Path,
    model: TrainedModel,
    imported: Schema,
    dataset: Dataset,
    revision: int,
    earlier: Path | None = None,
) -> None:
    """Embeds and indexes `dataset`. `earlier` is another index version of the same model: its
    entity segments depend only on the model, so they are hard-linked instead of rebuilt."""
    schema = model.schema.widened(imported)
    with new_folder(folder) as draft:
        queries = _tuning_queries(model, dataset)
        files: dict[str, str] = {}
        to_index: list[object] = []

        def add(target: str, arrays: Arrays, with_hnsw: bool) -> None:
            space = model.schema.spaces[target.partition(".")[0]]
            arrays["probes"] = np.concatenate(
                [queries[name] for name in sorted(space & queries.keys())]
            )
            save_arrays(draft / files[target], arrays | hash_order(arrays["hashes"]))
            if len(arrays["vectors"]) > ann.MAX_EXACT_ROWS:
                to_index.extend([draft / files[target], with_hnsw])

        for name, table in model.tables.items():
            if name in model.schema.searchable:
                files[name] = f"{len(files)}.safetensors"
                add(
                    name,
                    _table_arrays(model, schema, name, dataset[name]),
                    _suits_hnsw(dataset[name]),
                )
            for field, encoder in table.encoding.encoders.items():
                if not encoder.entities or field == table.encoding.table.id:
                    continue
                target = f"{name}.{field}"
                files[target] = f"{len(files)}.safetensors"
                if earlier is None:
                    arrays = segment_arrays(encoder.entities, table.entity_vectors(field))
                    add(target, arrays, with_hnsw=False)
                else:
                    for file in earlier.glob(f"{len(files) - 1}.*"):
                        (draft / file.name).hardlink_to(file)
        save_arrays(draft / "links.safetensors", link_arrays(imported, dataset))
        if to_index:  # in a subprocess, as the OpenMP threads of FAISS and torch conflict
            run_module("feat2vec.service.index.ann_build", *to_index)
        contents = {"revision": revision, "schema": imported.model_dump(), "files": files}
        contents["sizes"] = {file.name: file.stat().st_size for file in draft.iterdir()}
        (draft / "base.json").write_bytes(orjson.dumps(contents))


def is_complete(folder: Path) -> bool:
    """Whether every file in the manifest exists with the right size."""
    try:
        sizes = orjson.loads((folder / "base.json").read_bytes())["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def open_index(folder: Path, model: TrainedModel) -> Snapshot:
    contents = orjson.loads((folder / "base.json").read_bytes())
    imported = Schema.model_validate(contents["schema"])
    schema = model.schema.widened(imported).only(model.tables)
    return Snapshot(
        model,
        schema=schema,
        writable=imported.widened(model.schema),
        views={
            target: View(LiveSegment.of(Segment.open(folder / file)))
            for target, file in contents["files"].items()
        },
        filters={name: Filters(table) for name, table in schema.tables.items()},
        links=Links(map_arrays(folder / "links.safetensors")),
        revision=contents["revision"],
    )


def run_module(module: str, *arguments: object) -> None:
    """Runs `python -m module` to build an index, and raises `Unavailable` if it fails."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Unavailable(f"an index could not be built: {cause}")


def _suits_hnsw(rows: Rows) -> bool:
    """Vectors of a single field (words, bare ids) are too uniformly spread for good HNSW recall."""
    fields = sum(bool(column.present.any()) for column in rows.columns.values())
    return fields > 1 and len(rows) <= MAX_HNSW_ROWS


def _table_arrays(model: TrainedModel, schema: Schema, name: str, rows: Rows) -> Arrays:
    table = schema.tables[name]

    def part(keyed: list[tuple[str, Record]]) -> Arrays:
        ids, records = [key for key, _ in keyed], [record for _, record in keyed]
        return embed_segment(model, name, table, ids, records, list(map(to_json, records)))

    return concatenate_segments(map(part, chain([[]], chunked(rows.take(rows.keys.order).keyed()))))


def _tuning_queries(model: TrainedModel, dataset: Dataset) -> dict[str, Floats]:
    """Sample queries for tuning recall: for each table, whole records and single fields."""
    queries = {}
    for name, table in model.tables.items():
        rows = dataset[name]
        sample = rows.take(np.arange(0, len(rows), len(rows) // TUNING_QUERIES + 1)).keyed()
        spec = model.schema.tables[name]
        records = [] if spec.refs else [record | {str(spec.id): key} for key, record in sample]
        fields = table.field_vectors(records)
        singles = [fields[at % len(fields), at] for at in range(len(records))]
        queries[name] = np.vstack([table.embed(records[::2]), *map(unit, singles)])
    return queries
