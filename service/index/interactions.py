"""The rows of the interactions tables, found by either ref: those of the index files, and those
written since. Ids are hashes here, so a row also holds for a record that is only written later."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.bags import offsets_of
from feat2vec.model.arrays.columns import fingerprint, hashes
from feat2vec.model.arrays.files import under
from feat2vec.model.arrays.types import AnyArray, Arrays, Floats, Ints
from feat2vec.model.inference.events import event_times, event_weights
from feat2vec.model.records import KEY_JOINT, Rows
from feat2vec.model.schema import Schema, Table
from feat2vec.service.index.segment import cached_hashes
from feat2vec.service.store.catalogue import Change
from feat2vec.service.store.interactions import read_record

NEWEST = 2.0**900
"""Later than any date or counter. Rows without a time get multiples of it, to keep their order."""

_Row = tuple[str, tuple[str, str], int, int, int, float, float]
"""A table, two refs and their ids, then the key, time and weight of an `Edit`."""

_edit_numbers = count(1)


class Edit(NamedTuple):
    """A row that was written, as one of its refs sees it. Weight zero removes the row."""

    number: int
    other: int
    key: int
    time: float
    weight: float


class Links(NamedTuple):
    """One record's rows in one table, sorted by the other ref."""

    others: Ints
    keys: AnyArray
    """32-bit hashes, which need only tell apart the rows of one pair."""
    times: AnyArray
    weights: Floats

    def take(self, positions: AnyArray | slice) -> "Links":
        return Links._make(column[positions] for column in self)


class Grouped:
    """Finds an id's span in arrays that are grouped by id."""

    def __init__(self, arrays: Arrays) -> None:
        self._owners, self._offsets = arrays["owners"].data, arrays["offsets"].data

    def span(self, owner: int) -> slice:
        at = bisect_left(self._owners, owner)
        if at == len(self._owners) or self._owners[at] != owner:
            return slice(0, 0)
        return slice(self._offsets[at], self._offsets[at + 1])


class Side:
    """One table's rows by one of its refs. Snapshots share it, so that a write copies nothing:
    edits are only appended, and each snapshot reads those up to its own number, `until`."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._grouped = arrays, Grouped(arrays)
        unused = np.broadcast_to(np.float32(1), len(arrays["others"]))
        self._base = Links(*(arrays.get(name, unused) for name in Links._fields))
        self._edits: dict[int, list[Edit]] = {}
        self._merged: dict[int, tuple[int, Links]] = {}
        self.last_number = 0

    def __len__(self) -> int:
        return len(self._base.others)

    def append(self, owner: int, edit: Edit) -> None:
        self.last_number = edit.number
        self._edits.setdefault(owner, []).append(edit)

    def copy(self, until: int) -> "Side":
        side = Side(self._arrays)
        side._edits = {owner: self.edits(owner, until) for owner in self._edits}
        side.last_number = until
        return side

    def edits(self, owner: int, until: int) -> list[Edit]:
        edits = self._edits.get(owner, [])
        return edits[: bisect_right(edits, until, key=attrgetter("number"))]

    def version(self, owner: int, until: int) -> int:
        """The number of the owner's last edit, or zero. It changes whenever their links do."""
        for edit in reversed(self._edits.get(owner, ())):
            if edit.number <= until:
                return edit.number
        return 0

    def others(self, owner: int, until: int) -> Ints:
        if owner in self._edits:
            return self.links(owner, until).others
        return self._base.others[self._grouped.span(owner)]

    def links(self, owner: int, until: int) -> Links:
        version, cached = self.version(owner, until), self._merged.get(owner)
        if cached and cached[0] == version:
            return cached[1]
        links = self._base.take(self._grouped.span(owner))
        if version:
            links = _edited(links, self.edits(owner, until))
            self._merged[owner] = version, links
        return links


def _edited(base: Links, edits: list[Edit]) -> Links:
    latest = {(edit.other, edit.key): edit[1:] for edit in edits}
    types = (np.int64, np.int32, np.float64, np.float32)
    new = Links(*map(np.array, zip(*latest.values()), types))
    is_stale = np.isin(base.others ^ base.keys, new.others ^ new.keys)
    both = Links._make(map(np.append, base, new))
    kept = np.flatnonzero(np.concatenate([~is_stale, new.weights != 0]))
    return both.take(kept[np.argsort(both.others[kept], kind="stable")])


@dataclass(frozen=True)
class Interactions:
    tables: dict[str, Table]
    sides: dict[tuple[str, str], Side]
    """By table and ref."""
    until: int = 0

    @classmethod
    def open(cls, schema: Schema, arrays: dict[str, Arrays]) -> "Interactions":
        """`arrays` holds the `link_arrays` of each table."""
        tables = {name: schema.tables[name] for name in arrays}
        sides = {
            (name, ref): Side(under(f"{position}/", arrays[name]))
            for name, table in tables.items()
            for position, ref in enumerate(table.refs)
        }
        return cls(tables, sides)

    def __len__(self) -> int:
        """The rows in the index files."""
        return sum(map(len, self.sides.values())) // 2

    @cached_property
    def between(self) -> dict[tuple[str, str], list[tuple[str, str]]]:
        """For two tables of records, the keys of the sides that lead from the one to the other."""
        found = defaultdict(list)
        for name, table in self.tables.items():
            for ref, other in _both_ways(table):
                found[table.refs[ref], table.refs[other]].append((name, ref))
        return dict(found)

    def names(self, table: str, key: str) -> bool:
        """Whether any interaction refers to this record."""
        return any(
            len(side.others(fingerprint(key), self.until))
            for (name, ref), side in self.sides.items()
            if self.tables[name].refs[ref] == table
        )

    def after(self, changes: Sequence[Change], since: int) -> tuple["Interactions", int]:
        """With these changes applied, and the number of rows that erasures removed."""
        # A side is ahead if this snapshot has been extended before, perhaps only in part.
        sides = {
            key: side.copy(self.until) if side.last_number > self.until else side
            for key, side in self.sides.items()
        }
        # Erasures go first: an interaction that outlives one was written after it.
        erased = [row for c in changes if is_erasure(c, since) for row in self._erased(c)]
        rows = chain(erased, self._written(changes))
        for name, (ref, other_ref), owner, other, key, time, weight in rows:
            number = next(_edit_numbers)
            sides[name, ref].append(owner, Edit(number, other, key, time, weight))
            sides[name, other_ref].append(other, Edit(number, owner, key, time, weight))
        return Interactions(self.tables, sides, next(_edit_numbers)), len(erased)

    def _erased(self, change: Change) -> Iterator[_Row]:
        owner = fingerprint(change.key)
        for name, table in self.tables.items():
            for refs in _both_ways(table):
                if table.refs[refs[0]] == change.table:
                    links = self.sides[name, refs[0]].links(owner, self.until)
                    for other, key in zip(links.others.tolist(), links.keys.tolist()):
                        yield name, refs, owner, other, key, 0.0, 0.0

    def _written(self, changes: Sequence[Change]) -> Iterator[_Row]:
        for name, table in self.tables.items():
            # A key of another form was written before an import made these interactions.
            if not (own := [c for c in changes if c.table == name and KEY_JOINT in c.key]):
                continue
            records = [read_record(table, c.data, c.written_at) if c.data else {} for c in own]
            times = event_times(table, [record.get(table.time or "") for record in records])
            weights = event_weights([r.get(table.weight or "") if r else 0 for r in records])
            keys, refs = hashes(change.key for change in own).astype(np.int32), _both_ways(table)[0]
            for change, key, time, weight in zip(
                own, keys.tolist(), times.tolist(), weights.tolist()
            ):
                first, second = map(fingerprint, change.key.split(KEY_JOINT)[:2])
                time = NEWEST * change.written_at if time == np.inf else time
                yield name, refs, first, second, key, time, weight


def is_erasure(change: Change, since: int) -> bool:
    """Whether the record was deleted after this revision, even if it has been written again."""
    return (change.erased_revision or 0) > since


def _both_ways(table: Table) -> list[tuple[str, str]]:
    first, second = table.refs
    return [(first, second), (second, first)]


def read_links(table: Table, actor: str, rows: Rows) -> tuple[Ints, Links]:
    """For each row that counts, the hash of its `actor` ref, and the rest of it."""
    (other,) = table.refs.keys() - {actor}
    times = event_times(table, rows.columns[table.time] if table.time else rows.keys)
    missing = np.flatnonzero(times == np.inf)
    # Only in a table of counters can these be rows that were written, which come in that order.
    times[missing] = NEWEST * (1 if table.is_dated else 1 + np.arange(len(missing)))
    weights = np.ones(len(rows), np.float32)
    if table.weight:
        weights = event_weights(rows.columns[table.weight])
    keys = rows.keys.hashes.astype(np.int32)
    kept = slice(None) if weights.all() else weights != 0
    links = Links(cached_hashes(rows.columns[other]), keys, times, weights)
    return cached_hashes(rows.columns[actor])[kept], links.take(kept)


def link_arrays(table: Table, actor: str, actors: Ints, links: Links) -> Arrays:
    """The arrays of both sides. Only the actors' side has times and weights, for histories."""
    arrays: Arrays = {}
    for position, ref in enumerate(table.refs):
        owners, columns = actors, links._asdict()
        if ref != actor:
            owners, columns = links.others, {"others": actors, "keys": links.keys}
        order = np.lexsort((columns["others"], owners))
        own = group_arrays(owners) | {name: column[order] for name, column in columns.items()}
        arrays |= {f"{position}/{name}": array for name, array in own.items()}
    return arrays


def group_arrays(owners: Ints) -> Arrays:
    """What `Grouped` reads, for arrays that are sorted by these ids."""
    distinct, counts = np.unique(owners, return_counts=True)
    return {"owners": distinct, "offsets": offsets_of(counts)}
