"""Training and using a model inside a Python process, with no server or database."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from feat2vec.service.index.snapshot import Snapshot


class Model:
    def __init__(self, weights: TrainedModel, records: Dataset | Path | None) -> None:
        """`records` are what `similar` searches: rows, or a folder in which they are indexed."""
        self._weights, self._records = weights, records

    @property
    def version(self) -> str:
        return self._weights.version

    @property
    def report(self) -> dict[str, Any]:
        return self._weights.report

    def embed(self, records: Any, table: str | None = None) -> Floats:
        """One unit vector for each dict or data frame row; zeros if nothing in it is known."""
        name, parsed = self._parse(records, table)
        return self._weights.tables[name].embed(parsed, stored=self._stored_vectors)

    def predict(self, records: Any, table: str | None = None) -> list[Any]:
        name, parsed = self._parse(records, table)
        return list(self._weights.predict(name, parsed, self._stored_vectors))

    def similar(self, **query: Any) -> list[dict[str, Any]]:
        """Takes the keys of `POST /similar`, and returns its results."""
        from feat2vec.service.search.query import Query
        from feat2vec.service.search.similar import search

        try:
            checked = Query.model_validate(plain(query))
        except pydantic.ValidationError as error:
            raise first_problem(error) from None
        return search(self._snapshot, checked).results

    def save(self, path: str | Path, records: bool = True) -> None:
        """Writes a new model folder, by default with the records that `similar` searches."""
        from feat2vec.model.report.page import report_page

        storage.save(self._weights, Path(path), {"report.html": report_page(self._weights)})
        if records and self._records is not None:
            with new_folder(Path(path) / "catalogue") as folder:
                copytree(self._base, folder, dirs_exist_ok=True)

    def _parse(self, records: Any, table: str | None) -> tuple[str, list[Record]]:
        schema = self._weights.schema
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
    def _base(self) -> Path:
        from feat2vec.service.index.files import write_base

        if self._records is None:
            raise BadInput(
                "this model folder is without its records: ask the server, or use `feat2vec export`"
            )
        if isinstance(self._records, Path):
            return self._records
        self._scratch = TemporaryDirectory(prefix="feat2vec-")
        base = Path(self._scratch.name) / "catalogue"
        write_base(base, self._weights, self._weights.schema, self._records, revision=0)
        return base

    @cached_property
    def _snapshot(self) -> "Snapshot":
        from feat2vec.service.index.files import open_base

        return open_base(self._base, self._weights)


def train(config: Config, tables: Mapping[str, Any] | None = None, device: Device = "cpu") -> Model:
    """`config` is a path to a `feat2vec.toml`, or the same as a dict. `tables` gives data frames
    or lists of dicts in place of the sources that it names."""
    job = Job(config, tables, RunOptions(device=device))
    dataset = job.sources.dataset()
    return Model(job.train(dataset), dataset)


def load(path: str | Path) -> Model:
    """Opens a folder written by `save`, or one from a home's `models`."""
    records = Path(path).resolve() / "catalogue"
    return Model(storage.load(Path(path)), records if records.is_dir() else None)
