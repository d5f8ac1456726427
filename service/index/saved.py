"""The records in a folder of `Model.save`, as the source of an import.

They are an index version, which holds the records of every table with an id. It has only hashes of
the other tables, so their rows lie beside it.
"""

from pathlib import Path

import orjson

from feat2vec.model.arrays.columns import Column
from feat2vec.model.arrays.files import checksum, checksums, map_arrays, save_arrays
from feat2vec.model.arrays.types import Arrays
from feat2vec.model.errors import BadInput
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.schema import Schema
from feat2vec.model.sources import Exported, Sources
from feat2vec.service.index.contents import read_records

_MANIFEST, _ROWS = "sources.json", "rows.safetensors"


def add_sources(index: Path, sources: Sources, dataset: Dataset) -> None:
    """Adds to an index version of `dataset` what `read_sources` needs."""
    arrays: Arrays = {}
    for name in sources.rows.keys() - sources.schema.searchable:
        columns = {f"columns/{field}": each for field, each in dataset[name].columns.items()}
        for key, column in (columns | {"keys": dataset[name].keys}).items():
            compact = column if column.chosen is None else Column.of(column)
            arrays[f"{name}/{key}/data"] = compact.data
            arrays[f"{name}/{key}/offsets"] = compact.offsets
    save_arrays(index / _ROWS, arrays)
    times = sources.exported
    exported = {name: [times[name].earliest, times[name].latest] for name in sources.rows}
    (index / _MANIFEST).write_bytes(
        orjson.dumps({"exported": exported, "sha256": checksums(index)})
    )


def read_sources(index: Path, schema: Schema) -> Sources:
    """The tables that had a source, each as exported when the model was trained on it."""
    try:
        exported = _verified_export_times(index, schema)
    except (KeyError, TypeError, ValueError) as error:
        raise BadInput(f"{index} is damaged: save the model again") from error
    rows = {
        name: Rows.of(schema.tables[name], read_records(index, name))
        if name in schema.searchable
        else _other_rows(index / _ROWS, schema, name)
        for name in exported
    }
    return Sources(schema, rows, exported)


def _verified_export_times(index: Path, schema: Schema) -> dict[str, Exported]:
    if not (index / _MANIFEST).exists():
        return _export_times_of_format_1(index, schema)
    manifest = orjson.loads((index / _MANIFEST).read_bytes())
    for name, expected in manifest["sha256"].items():
        if not (index / name).is_file() or checksum(index / name) != expected:
            raise BadInput(f"{index / name} is damaged or missing: save the model again")
    times = dict(manifest["exported"]).items()
    return {name: Exported(first, newest_file=last) for name, (first, last) in times}


def _export_times_of_format_1(index: Path, schema: Schema) -> dict[str, Exported]:
    """Release 0.1 saved only the index. Its records count as older than every write."""
    if "format" in orjson.loads((index / "base.json").read_bytes()):
        raise BadInput(f"{index / _MANIFEST} is missing: save the model again")
    for name in schema.tables.keys() - schema.searchable:
        raise BadInput(
            f"{index.parent} is from release 0.1, which did not save the rows of {name}: train "
            "it again, or add it with --no-records"
        )
    return dict.fromkeys(schema.tables, Exported())


def _other_rows(path: Path, schema: Schema, name: str) -> Rows:
    arrays = map_arrays(path)

    def column(key: str) -> Column:
        return Column(arrays[f"{name}/{key}/data"], arrays[f"{name}/{key}/offsets"])

    fields = schema.tables[name].stored
    return Rows(column("keys"), {field: column(f"columns/{field}") for field in fields})
