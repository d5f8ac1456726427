"""Index files: a folder with every record embedded by one model, which workers memory-map.

`base.json` is its manifest. Each target (a table, or a field's entities) has one segment file, and
each interactions table a file of links. Each relation has a file of histories and, if it has a
recommender, one of its items' vectors and one of its users' queries.
"""

from pathlib import Path
from typing import Any

import orjson

from feat2vec.model.arrays.files import map_arrays
from feat2vec.model.arrays.types import Arrays
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.schema import Schema
from feat2vec.service.index import format_1
from feat2vec.service.index.erasure import forget
from feat2vec.service.index.filters import Filters
from feat2vec.service.index.histories import Histories, Relation, history_arrays, relations_of
from feat2vec.service.index.interactions import Interactions
from feat2vec.service.index.segment import Segment
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import LiveSegment, View

FORMAT = 2


def is_complete(folder: Path) -> bool:
    """Whether the folder has the present format, and every file in its manifest the right size."""
    try:
        contents = _manifest(folder)
        sizes = contents["sizes"].items()
        is_whole = all((folder / name).stat().st_size == size for name, size in sizes)
        return is_whole and contents.get("format") == FORMAT
    except (OSError, ValueError):
        return False


def open_index(folder: Path, model: TrainedModel) -> Snapshot:
    contents = _manifest(folder)
    imported = Schema.model_validate(contents["schema"])
    forget(model, contents.get("erased", ()))
    if is_current := "format" in contents:
        links = {name: map_arrays(folder / file) for name, file in contents["links"].items()}
    else:
        links = format_1.converted_links(folder, imported)
    snapshot = bare_snapshot(model, imported, links, contents["revision"])
    for target, file in contents["files"].items():
        snapshot.views[target] = View(LiveSegment.of(Segment.open(folder / file)))
    for relation in snapshot.relations:
        items = snapshot.views[relation.items].base.segment
        if is_current:
            add_histories(snapshot, relation, map_arrays(histories_path(folder, relation)))
        else:
            add_histories(snapshot, relation, history_arrays(relation, imported, links, items))
        if relation.recommender:
            items.open_space(relation.name, space_path(folder, relation))
            users = snapshot.views[relation.users].base.segment
            users.arrays[relation.queries_key] = map_arrays(queries_path(folder, relation))[
                "vectors"
            ]
    return snapshot


def bare_snapshot(
    model: TrainedModel, imported: Schema, links: dict[str, Arrays], revision: int
) -> Snapshot:
    """A snapshot that has yet to be given its views and histories."""
    schema, writable = (
        model.schema.widened(imported).only(model.tables),
        imported.widened(model.schema),
    )
    return Snapshot(
        model,
        schema=schema,
        writable=writable,
        views={},
        filters={name: Filters(table) for name, table in schema.tables.items()},
        relations=relations_of(model, writable),
        interactions=Interactions.open(writable, links),
        histories={},
        revision=revision,
    )


def add_histories(snapshot: Snapshot, relation: Relation, arrays: Arrays) -> None:
    items = snapshot.views[relation.items].base.segment
    items.arrays[relation.counts_key] = arrays["counts"]
    snapshot.histories[relation] = Histories(relation, arrays, items)


def histories_path(folder: Path, relation: Relation) -> Path:
    return folder / f"histories-{relation.name.removeprefix('$')}.safetensors"


def space_path(folder: Path, relation: Relation) -> Path:
    return folder / f"recommending-{relation.name.removeprefix('$')}.safetensors"


def queries_path(folder: Path, relation: Relation) -> Path:
    return folder / f"queries-{relation.name.removeprefix('$')}.safetensors"


def _manifest(folder: Path) -> dict[str, Any]:
    return dict(orjson.loads((folder / "base.json").read_bytes()))
