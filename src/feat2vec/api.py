"""Training and using a model inside a Python process, with no server or database."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic

from feat2vec.model.arrays.files import new_folder
from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, first_problem
from feat2vec.model.inference import storage
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.records import Dataset, Record, parse_records
from feat2vec.model.schema import Config
from feat2vec.model.sources.typed import frame_records, plain
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions
from feat2vec.query import Query, RankingKeys, RecommendQuery, keywords_of

if TYPE_CHECKING:
    from feat2vec.service.index.snapshot import Snapshot

Keys = TypeVar("Keys", bound=RankingKeys)


class Model:
    """A trained model with the records that it searches. Get one from `train` or `load`.

    Usage:

        model = feat2vec.load("movies-model")
        vectors = model.embed([{"title": "Toy Story"}], table="movies")
        results = model.similar(table="movies", id="1", filter={"year": {"$gte": 1990}})
    """

    def __init__(self, trained: TrainedModel, records: Dataset | Path | None) -> None:
        """`records` is what is searched: a dataset, or a folder of index files."""
        self._trained, self._records = trained, records

    @property
    def version(self) -> str:
        return self._trained.version

    @property
    def report(self) -> dict[str, Any]:
        return self._trained.report

    def embed(self, records: Any, table: str | None = None) -> Floats:
        """One unit vector for each dict or data frame row; zeros if nothing in it is known."""
        name, parsed = self._parse(records, table)
        if self._trained.tables[name].uses_history and self._records is not None:
            return self._snapshot.embed(name, parsed)
        return self._trained.tables[name].embed(parsed, stored=self._stored_vectors)

    def predict(self, records: Any, table: str | None = None) -> list[Any]:
        """Each record's predicted label, as `POST /predict` gives it."""
        name, parsed = self._parse(records, table)
        return list(self._trained.predict(name, parsed, self._stored_vectors))

    @keywords_of(Query)
    def similar(self, **query: Any) -> list[dict[str, Any]]:
        """Takes the keys of `POST /similar`, and returns its results."""
        from feat2vec.service.search.similar import search

        return search(self._snapshot, _checked(Query, query)).results

    @keywords_of(RecommendQuery)
    def recommend(self, **query: Any) -> list[dict[str, Any]]:
        """Takes the keys of `POST /recommend`, and returns its results."""
        from feat2vec.service.search.recommend import recommend

        return recommend(self._snapshot, _checked(RecommendQuery, query)).results

    def save(self, path: str | Path, records: bool = True) -> None:
        """Writes a new model folder, by default with the records that `similar` searches."""
        from feat2vec.model.report.page import report_page

        storage.save(self._trained, Path(path), {"report.html": report_page(self._trained)})
        if records and self._records is not None:
            with new_folder(Path(path) / "catalogue") as folder:
                copytree(self._index_folder, folder, dirs_exist_ok=True)

    def _parse(self, records: Any, table: str | None) -> tuple[str, list[Record]]:
        schema = self._trained.schema
        raws = (
            plain(records) if isinstance(records, list | tuple | dict) else frame_records(records)
        )
        if not isinstance(raws, list) or not all(isinstance(raw, dict) for raw in raws):
            raise BadInput("expected a list of dicts, or a data frame")
        name = schema.table_named(table, {key for raw in raws for key in raw})
        return name, parse_records(schema.tables[name], raws)

    def _stored_vectors(self, table: str, keys: Any) -> Floats:
        return self._snapshot.stored_vectors(table, keys)

    @cached_property
    def _index_folder(self) -> Path:
        from feat2vec.service.index.build import write_index

        if self._records is None:
            raise BadInput(
                "this model folder is without its records: ask the server, or use `feat2vec export`"
            )
        if isinstance(self._records, Path):
            return self._records
        self._scratch = TemporaryDirectory(prefix="feat2vec-")
        folder = Path(self._scratch.name) / "catalogue"
        write_index(folder, self._trained, self._trained.schema, self._records, revision=0)
        return folder

    @cached_property
    def _snapshot(self) -> "Snapshot":
        from feat2vec.service.index.files import open_index

        return open_index(self._index_folder, self._trained)


def _checked(kind: type[Keys], query: dict[str, Any]) -> Keys:
    try:
        return kind.model_validate(plain(query))
    except pydantic.ValidationError as error:
        raise first_problem(error) from None


def train(config: Config, tables: Mapping[str, Any] | None = None, device: Device = "cpu") -> Model:
    """Trains a model in this process, with no server or database.

    `config` is the path of a `feat2vec.toml`, or the same as a dict. `tables` replaces the
    sources of the named tables with data frames or lists of dicts.

    Usage:

        model = feat2vec.train("feat2vec.toml", tables={"movies": frame})
        model.save("movies-model")
    """
    job = Job(config, tables, RunOptions(device=device))
    dataset = job.sources.dataset()
    return Model(job.train(dataset), dataset)


def load(path: str | Path) -> Model:
    """Opens a folder written by `save`, or one from a home's `models`.

    The latter holds no records, so it can embed but not search.

    Usage:

        model = feat2vec.load("movies-model")
        model.similar(table="movies", id="1", k=5)
    """
    records = Path(path).resolve() / "catalogue"
    return Model(storage.load(Path(path)), records if records.is_dir() else None)
