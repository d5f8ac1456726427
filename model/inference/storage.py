"""The model folder: JSON and safetensors under checksums. It never carries code."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from feat2vec.model.arrays.files import (
    checksum,
    checksums,
    map_arrays,
    new_folder,
    save_arrays,
    under,
)
from feat2vec.model.arrays.types import Arrays
from feat2vec.model.errors import BadInput
from feat2vec.model.fields.base import WEIGHTED_SUMS
from feat2vec.model.inference.backbones import Backbone, FeatureCache
from feat2vec.model.inference.head import Head
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.recommender import Recommender, RecommenderSettings
from feat2vec.model.inference.table_model import Encoding, TableModel
from feat2vec.model.schema import InteractionGroup, Schema

FORMAT = 2
RECORDS = "catalogue"
_REQUIRED = ("schema.json", "tables.json", "report.json", "weights.safetensors")


def save(
    model: TrainedModel,
    path: Path,
    extra_files: dict[str, str] | None = None,
    write_records: Callable[[Path], None] | None = None,
) -> None:
    """`write_records` makes the folder `RECORDS`, which loading the model does not verify."""
    model.check_finite()
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise BadInput(f"{path} exists already, and a model folder is never overwritten")
    with new_folder(path) as folder:
        tables: dict[str, Any] = {
            prefix: {
                "field_weights": table.field_weights,
                "slack": table.slack,
                "unknown_scales": table.unknown_scales,
            }
            for prefix, table in model.table_models().items()
        }
        for name, table in model.tables.items():
            backbones = table.encoding.backbones
            for backbone in backbones.values():
                backbone.copy_to(folder / "encoders" / backbone.digest)
            tables[name] |= {
                "vocabularies": table.encoding.states,
                "encoders": {field: backbone.digest for field, backbone in backbones.items()},
                "label": model.heads[name].state if name in model.heads else None,
            }
        for number, recommender in enumerate(model.recommenders):
            tables[f".{number}"] = recommender.settings._asdict()
        (folder / "schema.json").write_text(model.schema.model_dump_json(indent=2), "utf-8")
        (folder / "tables.json").write_bytes(orjson.dumps(tables))
        (folder / "report.json").write_bytes(orjson.dumps(model.report, option=orjson.OPT_INDENT_2))
        save_arrays(folder / "weights.safetensors", model.arrays())
        for name, text in (extra_files or {}).items():
            (folder / name).write_text(text, "utf-8")
        manifest = {
            "format": FORMAT,
            "version": model.version,
            "created": model.created,
            "sha256": checksums(folder),
        }
        (folder / "manifest.json").write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
        if write_records:
            write_records(folder / RECORDS)


def load(folder: Path, cache: FeatureCache | None = None) -> TrainedModel:
    version, created = verify(folder)
    schema = Schema.model_validate_json((folder / "schema.json").read_bytes())
    arrays = map_arrays(folder / "weights.safetensors")
    cache = cache or FeatureCache()
    saved = orjson.loads((folder / "tables.json").read_bytes())
    tables, heads = {}, {}
    for name, table in schema.tables.items():
        backbones = {
            field: Backbone(table.fields[field], folder / "encoders" / digest, digest, cache)
            for field, digest in saved[name]["encoders"].items()
        }
        encoding = Encoding(table, saved[name]["vocabularies"], backbones)
        tables[name] = _table_model(encoding, saved[name], under(f"{name}/", arrays))
        if table.label:
            heads[name] = Head(table, saved[name]["label"], under(f"{name}/label/", arrays))
    recommenders = [
        _recommender(group, f".{number}", tables, saved, arrays)
        for number, group in enumerate(schema.interaction_groups)
        if f".{number}" in saved
    ]
    report = orjson.loads((folder / "report.json").read_bytes())
    return TrainedModel(schema, tables, heads, recommenders, report, version, created)


def _table_model(encoding: Encoding, saved: dict[str, Any], arrays: Arrays) -> TableModel:
    parameters = {
        key: under(f"{position}/", arrays)
        for position, (key, field) in enumerate(encoding.fields.items())
        if field.extractor not in WEIGHTED_SUMS
    }
    weights, slack = saved["field_weights"], saved["slack"]
    return TableModel(
        encoding,
        arrays["embeddings"],
        weights,
        slack if isinstance(slack, dict) else dict.fromkeys(weights, slack),  # one in format 1
        parameters,
        saved.get("unknown_scales", {}),
        under("taste/", arrays),
    )


def _recommender(
    group: InteractionGroup,
    prefix: str,
    tables: dict[str, TableModel],
    saved: dict[str, Any],
    arrays: Arrays,
) -> Recommender:
    def part(role: str, encoding: Encoding) -> TableModel:
        return _table_model(encoding, saved[f"{prefix}/{role}"], under(f"{prefix}/{role}/", arrays))

    users = tables[group.users].encoding.without_id()
    contexts = {name: tables[name].encoding for name in group.tables}
    return Recommender(
        group,
        part("items", tables[group.items].encoding),
        part("users", users) if users.fields else None,
        {name: part(f"contexts/{name}", each) for name, each in contexts.items() if each.fields},
        under(f"{prefix}/weights/", arrays),
        RecommenderSettings(**saved[prefix]),
    )


def verify(folder: Path) -> tuple[str, float]:
    if not (folder / "manifest.json").is_file():
        raise BadInput(f"{folder} is not a model folder: it has no manifest.json")
    try:
        manifest: dict[str, Any] = orjson.loads((folder / "manifest.json").read_bytes())
        if manifest["format"] not in range(1, FORMAT + 1):
            raise BadInput(f"{folder} has format {manifest['format']}: upgrade feat2vec to read it")
        listed = manifest["sha256"]
        for name in {*_REQUIRED, *listed}:
            if not (folder / name).is_file() or checksum(folder / name) != listed[name]:
                raise BadInput(f"{folder / name} is damaged or missing: restore it, or train again")
        if not re.fullmatch(r"\w[\w.-]{0,99}", manifest["version"]):  # it names a folder in a home
            raise ValueError(manifest["version"])
        return manifest["version"], float(manifest["created"])
    except (KeyError, TypeError, ValueError) as error:
        raise BadInput(
            f"{folder / 'manifest.json'} is damaged: restore it, or train again"
        ) from error
