"""Parsed records: one at a time as requests bring them, and by column as training wants them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import compress
from typing import Any

from feat2vec.model.bags import Mask
from feat2vec.model.errors import BadInput, Feat2VecError, listed, show
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.schema import Table

Record = dict[str, Any]
KEY_JOINT = "\x1f"  # no id holds it
MOST_WEIGHT = 1e12


@dataclass(frozen=True)
class Rows:
    """A table's records by column. `keys` are ids, or what stands in for them."""

    keys: list[str]
    columns: dict[str, list[Any]]

    @classmethod
    def of(cls, table: Table, keys: list[str], records: Sequence[Record]) -> "Rows":
        return cls(keys, {name: [r.get(name) for r in records] for name in table.stored})

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: Iterable[int]) -> "Rows":
        chosen = list(positions)
        columns = {name: [column[i] for i in chosen] for name, column in self.columns.items()}
        return Rows([self.keys[i] for i in chosen], columns)

    def where(self, mask: Mask) -> "Rows":
        wanted = mask.tolist()
        columns = {name: list(compress(column, wanted)) for name, column in self.columns.items()}
        return Rows(list(compress(self.keys, wanted)), columns)

    def append(self, key: str, record: Record) -> None:
        self.keys.append(key)
        for name, column in self.columns.items():
            value = record.get(name)
            column.append(sys.intern(value) if type(value) is str else value)

    def records(self) -> Iterator[Record]:
        """Each record as it is stored: without its id or missing values."""
        names = sorted(self.columns)
        for _, *values in zip(self.keys, *(self.columns[name] for name in names)):
            yield {name: value for name, value in zip(names, values) if value is not None}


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
    table: Table, columns: Mapping[str, list[Any]], place: Callable[[int], str]
) -> list[str]:
    """What tells each row apart: its id, an interaction's refs and time, or else its content."""
    for name in filter(None, [table.id, *table.refs]):
        if None in columns[name]:
            raise BadInput(f"{place(columns[name].index(None))}: {show(name)} is empty", name)
    if table.id is not None:
        ids = columns[table.id]
        if len(set(ids)) < len(ids):
            repeated = next(key for key, count in Counter(ids).items() if count > 1)
            first = ids.index(repeated)
            again = place(ids.index(repeated, first + 1))
            raise BadInput(f"{again}: the id {show(repeated)} is also at {place(first)}", table.id)
        return ids
    if not table.refs:
        rows = zip(*(columns[name] for name in sorted(table.stored)))
        return [f"{fingerprint(repr(row)):x}" for row in rows]
    if table.weight:
        for row, weight in enumerate(columns[table.weight]):
            if weight is not None and not 0 <= weight <= MOST_WEIGHT:
                problem = f"a weight lies between 0 and {MOST_WEIGHT:g}, unlike {weight}"
                raise BadInput(f"{place(row)}: {problem}", table.weight)
    parts: list[Iterable[str]] = [columns[name] for name in table.refs]
    if table.time:
        parts.append("" if time is None else str(time) for time in columns[table.time])
    return list(map(KEY_JOINT.join, zip(*parts)))


def fingerprint(content: str | bytes) -> int:
    """A signed 64-bit hash that is the same in every process."""
    data = content.encode() if isinstance(content, str) else content
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)
