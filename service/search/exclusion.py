"""Which ids a search may return, by `exclude`, `exclude_seen` and `only_seen`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.fields.base import clean_text
from feat2vec.query import RankingKeys
from feat2vec.service.index.filters import Filter, both
from feat2vec.service.index.segment import NONE, Segment
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.search.resolve import parse_id_at

MAX_UNCACHED = 2000
"""More ids than this become a filter, whose rows a segment caches until the user's next write."""


class Asker(NamedTuple):
    """Whose interactions count as seen."""

    records: Sequence[tuple[str, str]]
    """Tables and ids."""
    history: Ints = NONE
    """The hashes of the ids that the request says they have had."""
    is_actor: bool = False
    """Where a table links to itself: count only what they chose, and not who chose them."""


class Restriction(NamedTuple):
    """The fields of a `Search` with these names."""

    where: Filter | None
    excluded: Ints
    only: Ints | None


def restriction(
    snapshot: Snapshot, target: str, keys: RankingKeys, asker: Asker, own: Sequence[str]
) -> Restriction:
    """`own` are ids that the query names, which are never results."""
    if keys.exclude:
        is_table = target in snapshot.schema.tables
        own = [
            *own,
            *(parse_id_at("exclude", k) if is_table else clean_text(k) for k in keys.exclude),
        ]
    where, only = None, None
    excluded = [np.array(sorted(map(fingerprint, own)), np.int64)] if own else []
    if tables := keys.excluded_tables:
        seen, cache_key = _seen(snapshot, target, asker, tables, "exclude_seen")
        if cache_key:
            where = _as_filter(seen, b"unseen\0" + cache_key, is_kept=False)
        else:
            excluded += seen
        if len(asker.history):
            excluded.append(np.sort(asker.history))
    if keys.only_seen:
        seen, cache_key = _seen(snapshot, target, asker, keys.only_seen, "only_seen")
        if cache_key:
            cache_key = b"seen\0%b%b" % (cache_key, asker.history.tobytes())
            where = both(where, _as_filter([*seen, asker.history], cache_key, is_kept=True))
        else:
            only = np.unique(np.concatenate([*seen, asker.history]))
    if len(excluded) > 1:
        return Restriction(where, np.sort(np.concatenate(excluded)), only)
    return Restriction(where, excluded[0] if excluded else NONE, only)


def _seen(
    snapshot: Snapshot, target: str, asker: Asker, tables: bool | list[str], key: str
) -> tuple[list[Ints], bytes | None]:
    """Sorted arrays of hashes. If they are too long to pass over in each request, also a key that
    changes with them."""
    interactions, until, sides = snapshot.interactions, snapshot.interactions.until, []
    if isinstance(tables, list):
        linked = [name for name, t in interactions.tables.items() if target in t.refs.values()]
        for name in tables:
            if name not in linked:
                problem = f"{show(name)} holds no interactions with {target}"
                raise BadInput(f"{key}: {problem}; these do: {listed(linked)}", key)
    for table, record in asker.records:
        for name, ref in interactions.between.get((table, target), ()):
            is_reverse = table == target and ref != interactions.tables[name].roles[0]
            if (not isinstance(tables, list) or name in tables) and not (
                asker.is_actor and is_reverse
            ):
                sides.append(((name, ref), fingerprint(record)))
    seen = [interactions.sides[side].others(owner, until) for side, owner in sides]
    if sum(map(len, seen)) <= MAX_UNCACHED:
        return seen, None
    return seen, b"%a" % [
        (s, owner, interactions.sides[s].version(owner, until)) for s, owner in sides
    ]


def _as_filter(id_hashes: list[Ints], cache_key: bytes, is_kept: bool) -> Filter:
    def predicate(segment: Segment) -> Mask:
        mask = np.full(len(segment), not is_kept)
        mask[segment.find_all(np.concatenate(id_hashes))] = is_kept
        return mask

    return Filter(cache_key, predicate)
