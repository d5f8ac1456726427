"""Vectors and neighbours as files for other systems."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, listed
from feat2vec.model.sources.typed import duckdb_connection
from feat2vec.query import Query, RecommendQuery
from feat2vec.service.index import ann, versions
from feat2vec.service.index.contents import no_vectors, read_vectors, targets_of
from feat2vec.service.index.files import open_index
from feat2vec.service.index.histories import Relation
from feat2vec.service.index.segment import Segment
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.person import Person, taste_of
from feat2vec.service.search.recommend import recommend, relation_for
from feat2vec.service.search.similar import search
from feat2vec.service.store.home import Home
from feat2vec.service.store.locks import locked
from feat2vec.workflows import served_version


@contextmanager
def _current_index(home: Home) -> Iterator[Path]:
    """The served model's, with every write so far."""
    revision = home.catalogue.state().revision
    folder = versions.rebuild(home, served_version(home), min_revision=revision)
    with locked(folder, shared=True):
        yield folder


def current_snapshot(home: Home) -> Snapshot:
    with _current_index(home) as index:
        return open_index(index, home.load(versions.model_and_import(index)[0]))


def write_vectors(home: Home, target: str | None, folder: Path, form: str) -> list[Path]:
    paths = []
    with _current_index(home) as index:
        for name in _tables_among(targets_of(index)) if target is None else [target]:
            ids, vectors = read_vectors(index, name)
            folder.mkdir(parents=True, exist_ok=True)
            paths += _VECTOR_WRITERS[form](ids, vectors, partial(_file, folder, name))
    return paths


def write_recommending_vectors(
    snapshot: Snapshot, table: str | None, target: str | None, folder: Path, form: str
) -> list[Path]:
    """Users' and items' vectors whose inner product is the score of `/recommend`."""
    relation = _relation(snapshot, table, target)
    users = _segment(snapshot, relation.users)
    nobody = taste_of(snapshot, relation, relation.items, Person())
    items, ids = nobody.view.base.segment, users.ids(range(len(users)))
    vectors = np.zeros((len(ids), items.vectors.shape[1]), np.float32)
    if relation.recommender:
        vectors[:, snapshot.model.schema.model.dim] = 1  # the query that ranks by popularity
    for row, key in enumerate(ids):
        if (own := taste_of(snapshot, relation, relation.items, Person(key)).vector) is not None:
            vectors[row] = own
    if not (known := np.asarray(vectors.any(axis=1))).all():
        ids, vectors = list(compress(ids, known)), vectors[known]
    folder.mkdir(parents=True, exist_ok=True)
    write = _VECTOR_WRITERS[form]
    name = f"{relation.users}-queries" if relation.users == relation.items else relation.users
    return [
        *write(ids, vectors, partial(_file, folder, name)),
        *write(*_known_vectors(items), partial(_file, folder, relation.items)),
    ]


def _relation(snapshot: Snapshot, table: str | None, target: str | None) -> Relation:
    relation, target = relation_for(snapshot, table, target)
    if relation is None:
        raise BadInput(f"--for recommend needs interactions that lead to {target}")
    return relation


def write_neighbours(
    snapshot: Snapshot,
    table: str | None,
    target: str | None,
    k: int,
    folder: Path,
    form: str,
    recommends: bool = False,
) -> list[Path]:
    if form not in ("parquet", "csv"):
        raise BadInput("--top-k writes --format parquet or csv")
    if recommends:
        relation = _relation(snapshot, table, target)
        table, target = relation.users, relation.items
    _tables_among(snapshot.views)
    table = snapshot.model.schema.table_named(table)
    # A recommender also answers for a user of whom nothing is known.
    recommends |= any(
        each.recommender and each.users == table != target == each.items
        for each in snapshot.relations
    )
    segment = _segment(snapshot, table)
    rows = range(len(segment)) if recommends else np.flatnonzero(segment.known).tolist()
    ann.use_one_thread()
    columns: dict[str, list[Any]] = {"id": [], "rank": [], "neighbour": [], "score": []}
    for key in segment.ids(rows):
        if recommends:
            found = recommend(snapshot, RecommendQuery(table=table, user=key, target=target, k=k))
        else:
            found = search(snapshot, Query(table=table, id=key, target=target, k=k))
        results = found.results
        columns["id"] += [key] * len(results)
        columns["rank"] += range(1, len(results) + 1)
        columns["neighbour"] += [result["id"] for result in results]
        columns["score"] += [result["score"] for result in results]
    folder.mkdir(parents=True, exist_ok=True)
    path = _file(folder, f"{table}-top-{target or table}", f".{form}")
    if form == "csv":
        lines = (
            f"{_cell(key)},{rank},{_cell(other)},{score}"
            for key, rank, other, score in zip(*columns.values())
        )
        _write_lines(path, chain([",".join(columns)], lines), end="\r\n")
    else:
        arrays = {
            n: np.array(c, object if n in ("id", "neighbour") else None) for n, c in columns.items()
        }
        with duckdb_connection(str(path)) as connection:
            connection.register("found", arrays).table("found").write_parquet(str(path))
    return [path]


def _tables_among(targets: Collection[str]) -> list[str]:
    """Raises if there is none."""
    if not (tables := [target for target in targets if "." not in target]):
        raise BadInput(
            "no table has an `id`, so no record has a vector: set one, or export the vectors of "
            f"a field's values with --target {listed(targets)}"
        )
    return tables


def _file(folder: Path, name: str, suffix: str) -> Path:
    return folder / (re.sub(r"[^\w.-]", "_", name) + suffix)


def _segment(snapshot: Snapshot, target: str) -> Segment:
    if target not in snapshot.views:
        raise no_vectors(target, list(snapshot.views))
    return snapshot.views[target].base.segment


def _known_vectors(segment: Segment) -> tuple[list[str], Floats]:
    rows = np.flatnonzero(segment.known)
    return segment.ids(rows.tolist()), segment.vectors[rows]


PathForSuffix = Callable[[str], Path]


def _parquet(ids: list[str], vectors: Floats, path_for: PathForSuffix) -> list[Path]:
    columns = {f"c{at}": column for at, column in enumerate(np.ascontiguousarray(vectors.T))}
    with duckdb_connection(str(path := path_for(".parquet"))) as connection:
        table = connection.register("t", {"id": np.array(ids, object)} | columns).table("t")
        table.project(f"id::VARCHAR AS id, [{', '.join(columns)}] AS embedding").write_parquet(
            str(path)
        )
    return [path]


def _csv(ids: list[str], vectors: Floats, path_for: PathForSuffix) -> list[Path]:
    lines = (f'{_cell(key)},"[{text}]"' for key, text in zip(ids, _texts(vectors, ",")))
    return [_write_lines(path_for(".csv"), chain(["id,embedding"], lines), end="\r\n")]


def _numpy(ids: list[str], vectors: Floats, path_for: PathForSuffix) -> list[Path]:
    np.savez(path_for(".npz"), ids=np.array(ids, str), vectors=vectors)
    return [path_for(".npz")]


def _pgvector(ids: list[str], vectors: Floats, path_for: PathForSuffix) -> list[Path]:
    escapes = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
    lines = (f"{key.translate(escapes)}\t[{text}]" for key, text in zip(ids, _texts(vectors, ",")))
    return [_write_lines(path_for(".copy"), lines)]


def _word2vec(ids: list[str], vectors: Floats, path_for: PathForSuffix) -> list[Path]:
    lines = (f"{'_'.join(key.split())} {text}" for key, text in zip(ids, _texts(vectors, " ")))
    return [_write_lines(path_for(".txt"), chain([f"{len(ids)} {vectors.shape[1]}"], lines))]


def _projector(ids: list[str], vectors: Floats, path_for: PathForSuffix) -> list[Path]:
    return [
        _write_lines(path_for("-vectors.tsv"), _texts(vectors, "\t")),
        _write_lines(path_for("-metadata.tsv"), (" ".join(key.split()) for key in ids)),
    ]


_VECTOR_WRITERS = {
    "parquet": _parquet,
    "csv": _csv,
    "numpy": _numpy,
    "pgvector": _pgvector,
    "word2vec": _word2vec,
    "projector": _projector,
}


def _texts(vectors: Floats, separator: str) -> Iterator[str]:
    for vector in vectors:
        numbers = orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY)
        yield numbers[1:-1].decode().replace(",", separator)


def _write_lines(path: Path, lines: Iterable[str], end: str = "\n") -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(line + end for line in lines)
    return path


_FORMULA = re.compile(r"\s*[=+\-@](?![\d.]+$)")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def _cell(text: str) -> str:
    """A CSV cell. One that starts like a formula gets an apostrophe, against CSV injection.

    The `csv` module would also scan every digit of the vectors, which doubles an export's time.
    """
    text = f"'{text}" if _FORMULA.match(text) else text
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
