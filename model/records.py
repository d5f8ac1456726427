"""Parsed records: as dicts for requests, and as columns for training."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from feat2vec.model.arrays.columns import Column, ColumnWriter, chunked, fingerprint
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.errors import BadInput, Feat2VecError, listed, show
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.schema import Table

Record = dict[str, Any]
Unknown = dict[str, list[str]]
"""The tokens of a record that training never saw, by field."""
KEY_JOINT = "\x1f"  # separates the parts of a composite key; ids cannot contain it
REPEAT_JOINT = KEY_JOINT + "#"  # precedes the number of a row that a source repeats
MAX_WEIGHT = 1e12


@dataclass(frozen=True)
class Rows:
    """A table's records by column. `keys` are ids, or from `keys_of` if the table has none."""

    keys: Column
    columns: dict[str, Column]

    @classmethod
    def of(cls, table: Table, keyed: Iterable[tuple[str, Record]]) -> "Rows":
        keys, columns = ColumnWriter(), {name: ColumnWriter() for name in table.stored}
        for chunk in chunked(keyed):
            keys.extend(key for key, _ in chunk)
            for name, column in columns.items():
                column.extend([record.get(name) for _, record in chunk])
        return cls(keys.finish(), {name: column.finish() for name, column in columns.items()})

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: Ints) -> "Rows":
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return Rows(self.keys.take(positions), columns)

    def where(self, mask: Mask) -> "Rows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def records(self) -> Iterator[Record]:
        """Each record as it is stored: without its id or missing values."""
        names = sorted(self.columns)
        if not names:
            return ({} for _ in range(len(self)))
        return (
            {name: value for name, value in zip(names, values) if value is not None}
            if None in values
            else dict(zip(names, values))
            for values in zip(*(self.columns[name] for name in names))
        )

    def keyed(self) -> Iterator[tuple[str, Record]]:
        return zip(self.keys, self.records())


Dataset = Mapping[str, Rows]


def to_json(record: Record) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_SORT_KEYS)


def parse_record(table: Table, raw: Mapping[str, Any]) -> Record:
    """The record in its stored form, with its id if it has one. Refuses undeclared fields."""
    record, fields = {}, table.stored
    for name, value in raw.items():
        try:
            if name in fields:
                value = fields[name].parse(value)
            elif name == table.id:
                value = None if value is None or value == "" else parse_id(value)
            else:
                raise BadInput(f"no such field; there are: {listed(fields)}")
        except Feat2VecError as error:
            raise error.at(show(name), name) from None
        if value is not None:
            record[name] = value
    return record


def parse_records(table: Table, raws: Iterable[Mapping[str, Any]]) -> list[Record]:
    records = []
    for index, raw in enumerate(raws):
        try:
            records.append(parse_record(table, raw))
        except Feat2VecError as error:
            raise error.at(f"record {index}") from None
    return records


def reread(table: Table, stored: Record) -> Record:
    """A stored record under a schema that may be older or newer than it: a value that this
    schema cannot read counts as missing."""
    record = {}
    for name, field in table.stored.items():
        try:
            value = field.parse(stored.get(name))
        except Feat2VecError:
            continue
        if value is not None:
            record[name] = value
    return record


def keys_of(
    table: Table, columns: Mapping[str, Sequence[Any]], place: Callable[[int], str]
) -> Iterable[str]:
    """Each row's key: its id, an interaction's refs and time, or else a hash of its content."""
    for name in filter(None, [table.id, *table.refs]):
        if not all(columns[name]):
            row = next(row for row, key in enumerate(columns[name]) if key is None)
            raise BadInput(f"{place(row)}: {show(name)} is empty", name)
    if table.id is not None:
        return columns[table.id]
    if not table.refs:
        rows = zip(*(columns[name] for name in sorted(table.stored)))
        return (f"{fingerprint(repr(row)):x}" for row in rows)
    if table.weight:
        for row, weight in enumerate(columns[table.weight]):
            if weight is not None and abs(weight) > MAX_WEIGHT:
                problem = (
                    f"a weight lies between {-MAX_WEIGHT:g} and {MAX_WEIGHT:g}, unlike {weight}"
                )
                raise BadInput(f"{place(row)}: {show(table.weight)}: {problem}", table.weight)
    parts: list[Iterable[str]] = [columns[name] for name in table.refs]
    if table.time:
        parts.append("" if time is None else str(time) for time in columns[table.time])
    return map(KEY_JOINT.join, zip(*parts))


def check_unique(table: Table, ids: Column, place: Callable[[int], str]) -> None:
    for again in np.flatnonzero(repeats(ids.hashes))[:1].tolist():
        first = place(int(np.argmax(ids.hashes == ids.hashes[again])))
        raise BadInput(f"{place(again)}: the id {show(ids[again])} is also at {first}", table.id)


def repeats(numbers: Ints) -> Ints:
    """For each position, how many earlier positions hold the same number."""
    order, found = np.argsort(numbers, kind="stable"), np.empty(len(numbers), np.int64)
    ordered = numbers[order]
    found[order] = np.arange(len(numbers)) - ordered.searchsorted(ordered)
    return found
