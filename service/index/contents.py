"""Reads an index version's ids, vectors and records, without the libraries that searching loads."""

from collections.abc import Iterator
from itertools import compress, pairwise
from pathlib import Path

import orjson

from feat2vec.model.arrays.files import map_arrays
from feat2vec.model.arrays.types import Arrays, Floats
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.records import Record


def targets_of(index: Path) -> dict[str, str]:
    """The segment file of each table with an id, and of each `table.field` with entities."""
    return dict(orjson.loads((index / "base.json").read_bytes())["files"])


def read_vectors(index: Path, target: str) -> tuple[list[str], Floats]:
    """Without the records of which nothing is known."""
    arrays = _arrays(index, target)
    ids = compress(_texts(arrays, "ids"), arrays["known"].tolist())
    return list(ids), arrays["vectors"][arrays["known"]]


def read_records(index: Path, table: str) -> Iterator[tuple[str, Record]]:
    arrays = _arrays(index, table)
    return zip(_texts(arrays, "ids"), map(orjson.loads, _texts(arrays, "records")))


def no_vectors(target: str, targets: list[str]) -> BadInput:
    return BadInput(f"{show(target)} has no vectors; these have: {listed(targets)}")


def _arrays(index: Path, target: str) -> Arrays:
    if target not in (files := targets_of(index)):
        raise no_vectors(target, list(files))
    return map_arrays(index / files[target])


def _texts(arrays: Arrays, name: str) -> Iterator[str]:
    data, offsets = arrays[name].data, arrays[f"{name}/offsets"].data
    return (str(data[start:end], "utf-8") for start, end in pairwise(offsets))
