"""What interactions link to each record, for `exclude_seen`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Arrays, Ints
from feat2vec.model.records import KEY_JOINT, Dataset
from feat2vec.model.schema import Schema
from feat2vec.service.index.segment import cached_hashes
from feat2vec.service.store.catalogue import Change

End = TypeVar("End")
NONE: Ints = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Links:
    """Ids are hashes here, so a link also holds for a record that is only written later."""

    base: Arrays
    added: dict[tuple[str, str, int], frozenset[int]] = field(default_factory=dict)
    """By table, target table and id."""
    erased: dict[str, Ints] = field(default_factory=dict)
    """By table, the records whose links in `base` were deleted."""

    def seen(self, table: str, key: str, target: str) -> Ints:
        own, found = fingerprint(key), NONE
        sources = self.base.get(f"{table}/{target}/from")
        if sources is None:
            return found
        if own not in self.erased.get(table, ()):
            span = slice(sources.searchsorted(own), sources.searchsorted(own, "right"))
            found = self.base[f"{table}/{target}/to"][span]
            if target in self.erased:
                found = found[~np.isin(found, self.erased[target])]
        if added := self.added.get((table, target, own)):
            found = np.concatenate([found, np.fromiter(added, np.int64)])
        return found

    def after(self, schema: Schema, changes: Sequence[Change], since: int) -> "Links":
        added, erased = dict(self.added), dict(self.erased)
        # Erasures go first: an interaction that outlives one was written after it.
        for table, key, _, erased_revision, _ in changes:
            if (erased_revision or 0) > since and table in schema.linked:
                own = fingerprint(key)
                erased[table] = np.append(erased.get(table, NONE), own)
                for target in schema.linked:
                    for other in added.pop((table, target, own), ()):
                        added[target, table, other] = added.get(
                            (target, table, other), frozenset()
                        ) - {own}
        new = defaultdict(set)
        for table, key, data, _, _ in changes:
            if data and table in schema.tables and (refs := schema.tables[table].refs):
                ends = list(zip(refs.values(), map(fingerprint, key.split(KEY_JOINT))))
                for (one, own), (target, other) in _both_ways(ends):
                    new[one, target, own].add(other)
        added |= {owner: added.get(owner, frozenset()) | others for owner, others in new.items()}
        return Links(self.base, added, erased)


def link_arrays(schema: Schema, dataset: Dataset) -> Arrays:
    pairs = defaultdict(list)
    for name, table in schema.tables.items():
        ends = [
            (target, cached_hashes(dataset[name].columns[ref]))
            for ref, target in table.refs.items()
        ]
        for (one, own), (target, others) in _both_ways(ends):
            pairs[f"{one}/{target}"].append((own, others))
    arrays: Arrays = {}
    for direction, parts in pairs.items():
        sources, targets = map(np.concatenate, zip(*parts))
        order = np.argsort(sources)
        arrays[f"{direction}/from"], arrays[f"{direction}/to"] = sources[order], targets[order]
    return arrays


def _both_ways(ends: list[End]) -> Iterator[tuple[End, End]]:
    return zip(ends, reversed(ends))
