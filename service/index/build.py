"""Writes the index files of a model and a dataset."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import orjson

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.files import map_arrays, new_folder, save_arrays
from feat2vec.model.arrays.types import Arrays, Floats
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.pooling import unit
from feat2vec.model.progress import report_loop, tracked
from feat2vec.model.records import Dataset, Record, Rows, to_json
from feat2vec.model.schema import Schema
from feat2vec.model.threads import adjust_threads, torch_on_free_cores
from feat2vec.service.index import ann, files
from feat2vec.service.index.erasure import forget
from feat2vec.service.index.folded import folded_arrays
from feat2vec.service.index.histories import Relation, history_arrays, relations_of
from feat2vec.service.index.interactions import link_arrays, read_links
from feat2vec.service.index.segment import (
    Segment,
    concatenate_segments,
    hash_order,
    segment_arrays,
)
from feat2vec.service.index.snapshot import users_last
from feat2vec.service.index.subprocesses import run_module
from feat2vec.service.index.view import LiveSegment, View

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
    erased: Sequence[tuple[str, str]] = (),
) -> None:
    """Embeds and indexes `dataset`. `earlier` is another index version of the same model: its
    entity segments depend only on the model, so they are hard-linked instead of rebuilt.
    `erased` holds the tables and ids of records that were deleted since the model was trained."""
    forget(model, erased)
    with new_folder(folder) as draft:
        link_files = _write_links(draft, model, imported.widened(model.schema), dataset)
        links = {name: map_arrays(draft / file) for name, file in link_files.items()}
        builder = _Builder(draft, model, imported, dataset, links)
        for name in model.tables:
            builder.add_entities(name, earlier)
        # Embedding the records takes one core, so the entities are indexed meanwhile.
        with ThreadPoolExecutor(1) as background, torch_on_free_cores():
            entities = background.submit(_build_indexes, builder.take_unindexed())
            for name in builder.tables:
                builder.add_table(name)
            builder.add_recommenders()
            report_loop("the indexes of fields' values")
            entities.result()
            report_loop("")
        _build_indexes(builder.take_unindexed())
        by_table = sorted(
            builder.files, key=lambda t: list(model.tables).index(t.partition(".")[0])
        )
        contents = {
            "format": files.FORMAT,
            "revision": revision,
            "schema": imported.model_dump(),
            "erased": erased,
            "files": {target: builder.files[target] for target in by_table},
            "links": link_files,
            "sizes": {file.name: file.stat().st_size for file in draft.iterdir()},
        }
        (draft / "base.json").write_bytes(orjson.dumps(contents))


def _build_indexes(arguments: list[object]) -> None:
    """In a subprocess, as the OpenMP threads of FAISS and torch conflict."""
    if arguments:
        run_module("feat2vec.service.index.ann_build", *arguments)


def _write_links(
    folder: Path, model: TrainedModel, writable: Schema, dataset: Dataset
) -> dict[str, str]:
    actors = {n: ref for each in relations_of(model, writable) for n, ref in each.actors.items()}
    written: dict[str, str] = {}
    for name, table in writable.tables.items():
        if table.refs:
            written[name], actor = (
                f"links-{len(written)}.safetensors",
                actors.get(name, table.roles[0]),
            )
            path, rows = folder / written[name], dataset[name]
            save_arrays(path, link_arrays(table, actor, *read_links(table, actor, rows)))
    return written


class _Builder:
    """Adds each file to a snapshot once it is written, as later files build on earlier ones."""

    def __init__(
        self,
        folder: Path,
        model: TrainedModel,
        imported: Schema,
        dataset: Dataset,
        links: dict[str, Arrays],
    ) -> None:
        self.tables = list(users_last(model, model.schema.searchable))
        self.files = {name: f"{at}.safetensors" for at, name in enumerate(self.tables)}
        self._unindexed: list[object] = []
        self._folder, self._model, self._dataset, self._links = folder, model, dataset, links
        self._snapshot = files.bare_snapshot(model, imported, links, 0)
        self._queries = {name: self._likeness_queries(name) for name in model.tables}

    def add_table(self, name: str) -> None:
        snapshot = self._snapshot
        parts = (
            snapshot.segment_arrays(name, ids, records, list(map(to_json, records)))
            | folded_arrays(snapshot.schema.tables[name], ids, records)
            for ids, records in self._chunks(name)
        )
        path = self._add_segment(
            name, concatenate_segments(parts), _suits_hnsw(self._dataset[name])
        )
        segment = Segment.open(path)
        snapshot.views[name] = View(LiveSegment.of(segment))
        for relation in snapshot.relations:
            if relation.items == name:
                path = files.histories_path(self._folder, relation)
                save_arrays(path, history_arrays(relation, snapshot.writable, self._links, segment))
                files.add_histories(snapshot, relation, map_arrays(path))

    def add_recommenders(self) -> None:
        """Each one's item vectors and users' queries. Recall is tuned on a sample of the latter."""
        for relation in self._snapshot.relations:
            if relation.recommender:
                base = self._snapshot.views[relation.items].base.segment
                items = concatenate_segments(self._space_parts(relation, base))
                view = View(LiveSegment.of(Segment(base.arrays | items)))
                users = concatenate_segments(self._query_parts(relation, view))
                save_arrays(files.queries_path(self._folder, relation), users)
                probes = users["vectors"][:: len(users["vectors"]) // TUNING_QUERIES + 1]
                items["rotation"] = ann.random_rotation(relation.recommender.width)
                self._save(files.space_path(self._folder, relation), items, probes, with_hnsw=False)

    def add_entities(self, name: str, earlier: Path | None) -> None:
        table = self._model.tables[name]
        for field, encoder in table.encoding.encoders.items():
            if not encoder.entities or field == table.encoding.table.id:
                continue
            target = f"{name}.{field}"
            if earlier is None:
                arrays = segment_arrays(encoder.entities, table.entity_vectors(field))
                self._add_segment(target, arrays, with_hnsw=False)
            else:
                for file in earlier.glob(f"{self._path(target).stem}.*"):
                    (self._folder / file.name).hardlink_to(file)

    def take_unindexed(self) -> list[object]:
        """The arguments of `ann_build` for the large files written since the last call."""
        taken, self._unindexed = self._unindexed, []
        return taken

    def _path(self, target: str) -> Path:
        return self._folder / self.files.setdefault(target, f"{len(self.files)}.safetensors")

    def _add_segment(self, target: str, arrays: Arrays, with_hnsw: bool) -> Path:
        space, path = self._model.schema.spaces[target.partition(".")[0]], self._path(target)
        probes = np.concatenate([self._queries[name] for name in sorted(space)])
        self._save(path, arrays | hash_order(arrays["hashes"]), probes, with_hnsw)
        return path

    def _space_parts(self, relation: Relation, items: Segment) -> Iterator[Arrays]:
        counts = items.arrays[relation.counts_key]
        for ids, records in self._chunks(relation.items):
            yield self._snapshot.space_arrays(relation, ids, records, counts[: len(ids)])
            counts = counts[len(ids) :]

    def _query_parts(self, relation: Relation, items: View) -> Iterator[Arrays]:
        recommender = relation.recommender
        assert recommender
        users = self._snapshot.views[relation.users].base.segment
        attributes = users.arrays.get(relation.attributes_key)
        chunks = tracked(f"{relation.users}: queries", chunked(range(len(users))), len(users))
        for rows in chain([[]], chunks):
            vectors = np.zeros((len(rows), recommender.width), np.float32)
            for vector, row, key in zip(vectors, rows, users.ids(rows)):
                history = self._snapshot.history(relation, key, items)
                own = None if attributes is None else attributes[row]
                vector[:] = recommender.user_vector(*history, False, own).vector
            yield {"vectors": vectors}

    def _save(self, path: Path, arrays: Arrays, probes: Floats, with_hnsw: bool) -> None:
        save_arrays(path, arrays | {"probes": probes})
        if len(arrays["vectors"]) > ann.MAX_EXACT_ROWS:
            self._unindexed += [path, with_hnsw]

    def _chunks(self, name: str) -> Iterator[tuple[list[str], list[Record]]]:
        """Ids and records in the order of a segment. The first chunk is empty, so that an empty
        table has arrays too."""
        rows = self._dataset[name]
        chunks = tracked(name, chunked(rows.take(rows.keys.order).keyed()), len(rows))
        for keyed in chain([[]], chunks):
            adjust_threads()
            yield [key for key, _ in keyed], [record for _, record in keyed]

    def _likeness_queries(self, name: str) -> Floats:
        """Sample queries for tuning recall: whole records and single fields."""
        table, spec = self._model.tables[name], self._model.schema.tables[name]
        rows = self._dataset[name]
        sample = rows.take(np.arange(0, len(rows), len(rows) // TUNING_QUERIES + 1)).keyed()
        records = [] if spec.refs else [record | {str(spec.id): key} for key, record in sample]
        fields = table.field_vectors(records)
        singles = [fields[at % len(fields), at] for at in range(len(records))]
        return np.vstack([table.embed(records[::2]), *map(unit, singles)])


def _suits_hnsw(rows: Rows) -> bool:
    """Vectors of a single field (words, bare ids) are too uniformly spread for good HNSW recall."""
    fields = sum(bool(column.present.any()) for column in rows.columns.values())
    return fields > 1 and len(rows) <= MAX_HNSW_ROWS
