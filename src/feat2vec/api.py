"""Training and using a model inside a Python process, with no server or database."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from functools import cached_property
from os import PathLike
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pydantic

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, first_problem, listed
from feat2vec.model.fields.image import Image
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import silently
from feat2vec.model.records import Dataset, Record, Rows, parse_records
from feat2vec.model.report.final_model import failures
from feat2vec.model.schema import Config
from feat2vec.model.sources import Sources, frames, read_records
from feat2vec.model.sources.typed import plain
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions
from feat2vec.query import Query, RankingKeys, RecommendQuery, keywords_of
from feat2vec.service.index.contents import read_vectors

if TYPE_CHECKING:
    from feat2vec.service.index.snapshot import Snapshot

Keys = TypeVar("Keys", bound=RankingKeys)


class Vectors(NamedTuple):
    ids: list[str]
    vectors: Floats


class Model:
    """A trained model with the records that it searches. Get one from `train` or `load`.

    Usage:

        model = feat2vec.load("movies-model")
        vectors = model.embed([{"title": "Toy Story"}], table="movies")
        results = model.similar(table="movies", id="1", filter={"year": {"$gte": 1990}})
    """

    def __init__(self, trained: TrainedModel, records: Sources | Path | None) -> None:
        """`records` is what is searched: the sources of training, or a folder of index files."""
        self._trained, self._records = trained, records

    def __repr__(self) -> str:
        tables, dim = listed(self._trained.tables), self._trained.schema.model.dim
        return f"<feat2vec.Model {self.version}: {tables}; {dim} dimensions>"

    @property
    def version(self) -> str:
        return self._trained.version

    @property
    def report(self) -> dict[str, Any]:
        return self._trained.report

    def embed(self, records: Any, table: str | None = None) -> Floats:
        """One unit vector for each dict or data frame row; zeros if nothing in it is known."""
        name, parsed = self._parse(records, table, self._trained.tables)
        if self._trained.tables[name].uses_history and self._records is not None:
            return self._snapshot.embed(name, parsed)
        return self._trained.tables[name].embed(parsed, stored=self._stored_vectors)

    def predict(self, records: Any, table: str | None = None, unknown: bool = False) -> list[Any]:
        """Each record's predicted label. With `unknown`, the `data` of `POST /predict`: dicts of
        `index`, `prediction`, and in `unknown` the values that training never saw, by field."""
        name, parsed = self._parse(records, table, self._trained.heads or self._trained.tables)
        if not unknown:
            return list(self._trained.predict(name, parsed, self._stored_vectors))
        unknowns: list[dict[str, list[str]]] = []
        labels = self._trained.predict(name, parsed, self._stored_vectors, unknowns)
        return [
            {"index": index, "prediction": label, "unknown": values}
            for index, (label, values) in enumerate(zip(labels, unknowns))
        ]

    def vectors(self, target: str | None = None) -> Vectors:
        """The ids and vectors of a table, or of a field's entities (`"movies.director"`), as
        `feat2vec export` writes them."""
        target = target or self._trained.schema.table_named(None)
        if target in self._trained.tables:
            self._require_records()
        return Vectors(*read_vectors(self._index_folder, target))

    @keywords_of(Query)
    def similar(self, **query: Any) -> list[dict[str, Any]]:
        """Takes the keys of `POST /similar`, and returns its results. `record` may be a row of a
        pandas frame."""
        from feat2vec.service.search.similar import search

        if hasattr(query.get("record"), "to_frame"):
            frame = query["record"].to_frame().T
            table, (record,) = self._parse(frame, query.get("table"), self._trained.tables)
            query |= {"table": table, "record": record}
        return search(self._snapshot, _checked(Query, query)).results

    @keywords_of(RecommendQuery)
    def recommend(self, **query: Any) -> list[dict[str, Any]]:
        """Takes the keys of `POST /recommend`, and returns its results."""
        from feat2vec.service.search.recommend import recommend

        return recommend(self._snapshot, _checked(RecommendQuery, query)).results

    def save(self, path: str | Path, records: bool = True) -> None:
        """Writes a new model folder, by default with the records and interactions, which `similar`
        searches and `feat2vec models add` imports."""
        from feat2vec.model.report.page import report_page

        write_records = self._write_records if records and self._records is not None else None
        pages = {"report.html": report_page(self._trained)}
        storage.save(self._trained, Path(path), pages, write_records)

    def __getstate__(self) -> dict[str, Any]:
        """The files of `save`, which every later release reads, and what they leave out."""
        with TemporaryDirectory(prefix="feat2vec-") as folder:
            self.save(root := Path(folder) / "model")
            paths = filter(Path.is_file, sorted(root.rglob("*")))
            files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        image_folders = {
            (name, key): field.folder
            for name, table in self._trained.schema.tables.items()
            for key, field in table.fields.items()
            if isinstance(field, Image)
        }
        return {"files": files, "image_folders": image_folders}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, content in state["files"].items():
            (path := self._scratch / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        self._trained, self._records = _opened(self._scratch)
        tables = self._trained.schema.tables
        for (name, key), folder in state["image_folders"].items():
            field = tables[name].fields[key].model_copy(update={"folder": folder})
            tables[name] = tables[name].with_fields({key: field})

    def _write_records(self, folder: Path) -> None:
        from feat2vec.service.index.saved import add_sources

        copytree(self._index_folder, folder)
        if isinstance(self._records, Sources):
            add_sources(folder, self._records, self._dataset)

    def _parse(
        self, records: Any, table: str | None, candidates: Collection[str]
    ) -> tuple[str, list[Record]]:
        """Dicts are read like a request, and a frame like a source."""
        schema = self._trained.schema
        if not isinstance(records, list | tuple):
            candidates = candidates if table is None else [schema.table_named(table)]
            name = frames.table_of(schema, candidates, frames.column_names(records))
            return name, read_records(schema.tables[name], records, Path.cwd())
        raws = list(map(_without_nan, plain(records)))
        if not all(isinstance(raw, dict) for raw in raws):
            raise BadInput("expected a list of dicts, or a data frame")
        if table is None and len(candidates) == 1:
            (table,) = candidates
        name = schema.table_named(table, {key for raw in raws for key in raw})
        return name, parse_records(schema.tables[name], raws)

    def _stored_vectors(self, table: str, keys: Any) -> Floats:
        return self._snapshot.stored_vectors(table, keys)

    def _require_records(self) -> None:
        if self._records is None:
            raise BadInput(
                "this model is without its records: ask the server, or use `feat2vec export`"
            )

    @cached_property
    def _snapshot(self) -> "Snapshot":
        from feat2vec.service.index.files import open_index

        self._require_records()
        return open_index(self._index_folder, self._trained)

    @cached_property
    def _index_folder(self) -> Path:
        """Without records, it holds only the entities."""
        from feat2vec.service.index.build import write_index

        if isinstance(self._records, Path):
            return self._records
        folder = self._scratch / "index"
        write_index(folder, self._trained, self._trained.schema, self._dataset, revision=0)
        return folder

    @cached_property
    def _dataset(self) -> Dataset:
        if isinstance(self._records, Sources):
            return self._records.dataset()
        return {name: Rows.of(table, ()) for name, table in self._trained.schema.tables.items()}

    @cached_property
    def _scratch(self) -> Path:
        """A temporary folder that lasts as long as this object."""
        self._temporary = TemporaryDirectory(prefix="feat2vec-")
        return Path(self._temporary.name)


def _without_nan(record: Any) -> Any:
    """A frame's `to_dict` writes NaN for a missing value of any type."""
    if not isinstance(record, dict):
        return record
    return {name: value if value == value else None for name, value in record.items()}


def _checked(kind: type[Keys], query: dict[str, Any]) -> Keys:
    query = plain(query)
    for key in query.keys() & {"record", "context", "history", "positive", "negative"}:
        is_list = isinstance(given := query[key], list)
        query[key] = list(map(_without_nan, given)) if is_list else _without_nan(given)
    try:
        return kind.model_validate(query)
    except pydantic.ValidationError as error:
        raise first_problem(error) from None


def train(
    config: Config,
    tables: Mapping[str, Any] | None = None,
    device: Device = "cpu",
    verbose: bool = False,
) -> Model:
    """Trains a model in this process, with no server or database.

    `config` is the path of a `feat2vec.toml`, or the same as a dict. `tables` replaces the
    sources of the named tables with data frames or lists of dicts. `verbose` prints the progress
    and the scores, as the command does.

    Usage:

        model = feat2vec.train("feat2vec.toml", tables={"movies": frame})
        model.save("movies-model")
    """
    from feat2vec import display

    if not isinstance(config, str | PathLike | Mapping):
        raise BadInput(f"the config is a path or a dict, not {type(config).__name__}")
    with display.progress_bar() if verbose else nullcontext(silently) as progress:
        job = Job(config, tables, RunOptions(progress, device=device))
        trained = job.train(job.sources.dataset())
    if verbose:
        display.print_report(trained.report)
    if found := failures(trained.report["scores"]):
        raise BadInput("; ".join(found))
    return Model(trained, job.sources)


def load(path: str | Path) -> Model:
    """Opens a folder written by `save`, or one from a home's `models`.

    The latter holds no records, so it can embed but not search.

    Usage:

        model = feat2vec.load("movies-model")
        model.similar(table="movies", id="1", k=5)
    """
    return Model(*_opened(Path(path).absolute()))


def _opened(folder: Path) -> tuple[TrainedModel, Path | None]:
    records = folder / storage.RECORDS
    return storage.load(folder), records if records.is_dir() else None
