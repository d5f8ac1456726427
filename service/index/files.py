"""A base: every record embedded by one model and indexed, in a folder that workers map."""

import subprocess
import sys
from collections.abc import Iterable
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
from feat2vec.service.index.segment import Segment, hash_order, segment_arrays, spooled
from feat2vec.service.index.snapshot import Part, Snapshot, View

MOST_GRAPH_ROWS = 300_000
"""A graph answers soonest, but takes ten times as long to build as the lists, and much memory."""
PROBES = 300


def write_base(
    folder: Path,
    model: TrainedModel,
    imported: Schema,
    dataset: Dataset,
    revision: int,
    earlier: Path | None = None,
) -> None:
    """`earlier` is another base of the same model, whose entities are taken over."""
    schema = model.schema.widened(imported)
    with new_folder(folder) as draft:
        probes = _probes(model, dataset)
        files: dict[str, str] = {}
        to_index: list[object] = []

        def add(target: str, arrays: Arrays, has_graph: bool) -> None:
            space = model.schema.spaces[target.partition(".")[0]]
            arrays["probes"] = np.concatenate(
                [probes[name] for name in sorted(space & probes.keys())]
            )
            save_arrays(draft / files[target], arrays | hash_order(arrays["hashes"]))
            if len(arrays["vectors"]) > ann.EXACT_ROWS:
                to_index.extend([draft / files[target], has_graph])

        for name, table in model.tables.items():
            if name in model.schema.searchable:
                files[name] = f"{len(files)}.safetensors"
                add(
                    name,
                    _table_arrays(model, schema, name, dataset[name]),
                    _suits_a_graph(dataset[name]),
                )
            for field, encoder in table.encoding.encoders.items():
                if not encoder.entities or field == table.encoding.table.id:
                    continue
                target = f"{name}.{field}"
                files[target] = f"{len(files)}.safetensors"
                if earlier is None:
                    arrays = segment_arrays(encoder.entities, table.entity_vectors(field))
                    add(target, arrays, has_graph=False)
                else:
                    for file in earlier.glob(f"{len(files) - 1}.*"):
                        (draft / file.name).hardlink_to(file)
        save_arrays(draft / "links.safetensors", link_arrays(imported, dataset))
        if to_index:  # FAISS's threads and torch's do not get along in one process
            run_module("feat2vec.service.index.ann_build", *to_index)
        contents = {"revision": revision, "schema": imported.model_dump(), "files": files}
        contents["sizes"] = {file.name: file.stat().st_size for file in draft.iterdir()}
        (draft / "base.json").write_bytes(orjson.dumps(contents))


def is_whole(folder: Path) -> bool:
    try:
        sizes = orjson.loads((folder / "base.json").read_bytes())["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def open_base(folder: Path, model: TrainedModel) -> Snapshot:
    contents = orjson.loads((folder / "base.json").read_bytes())
    imported = Schema.model_validate(contents["schema"])
    schema = model.schema.widened(imported).only(model.tables)
    return Snapshot(
        model,
        schema=schema,
        writable=imported.widened(model.schema),
        views={
            target: View(Part.of(Segment.open(folder / file)))
            for target, file in contents["files"].items()
        },
        filters={name: Filters(table) for name, table in schema.tables.items()},
        links=Links(map_arrays(folder / "links.safetensors")),
        revision=contents["revision"],
    )


def run_module(module: str, *arguments: object) -> None:
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Unavailable(f"an index could not be built: {cause}")


def _suits_a_graph(rows: Rows) -> bool:
    """Single values, such as entities, words or bare ids, spread too evenly for one."""
    fields = sum(bool(column.present.any()) for column in rows.columns.values())
    return fields > 1 and len(rows) <= MOST_GRAPH_ROWS


def _table_arrays(model: TrainedModel, schema: Schema, name: str, rows: Rows) -> Arrays:
    table = schema.tables[name]

    def part(keyed: list[tuple[str, Record]]) -> Arrays:
        ids, records = [key for key, _ in keyed], [record for _, record in keyed]
        vectors = model.tables[name].embed(_named(table.id, keyed), remember=True)
        return segment_arrays(ids, vectors, table.stored, records, list(map(to_json, records)))

    return spooled(map(part, chain([[]], chunked(rows.take(rows.keys.order).keyed()))))


def _named(id_name: str | None, keyed: Iterable[tuple[str, Record]]) -> list[Record]:
    return [record | {str(id_name): key} for key, record in keyed]


def _probes(model: TrainedModel, dataset: Dataset) -> dict[str, Floats]:
    """Queries to measure recall with: for each table, whole records and single fields of them."""
    probes = {}
    for name, table in model.tables.items():
        rows = dataset[name]
        sample = rows.take(np.arange(0, len(rows), len(rows) // PROBES + 1)).keyed()
        records = [] if model.schema.tables[name].refs else _named(table.encoding.table.id, sample)
        fields = table.field_vectors(records)
        singles = [fields[at % len(fields), at] for at in range(len(records))]
        probes[name] = np.vstack([table.embed(records[::2]), *map(unit, singles)])
    return probes
