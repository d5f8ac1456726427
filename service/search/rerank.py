"""Re-ranking: a limit on results per group (`group_by`), and diversity."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints, Mask
from feat2vec.query import Query
from feat2vec.service.index.ann import SearchMode
from feat2vec.service.index.filters import Filter, contains_any
from feat2vec.service.index.segment import Segment, cached_hashes
from feat2vec.service.index.snapshot import Hit, View

MIN_DIVERSITY_POOL, MAX_DIVERSITY_POOL = 50, 3000
COPY_SIMILARITY = 0.98
COPY_PENALTY = 1e9
"""Puts a copy behind every other hit, whatever the `diversity`."""


def grouped(
    view: View,
    vector: Floats,
    count: int,
    where: Filter | None,
    excluded: Ints,
    query: Query,
    mode: SearchMode,
) -> list[Hit]:
    """The best hits with at most `group_size` per group. A record counts towards each of its
    values; one with no value is unlimited. Each round filters out full groups and searches
    again."""
    field, fetched = str(query.group_by), 4 * count
    chosen: list[Hit] = []
    sizes: Counter[Any] = Counter()
    open_groups = where
    while True:
        taken = np.concatenate([excluded, cached_hashes(hit[1] for hit in chosen)])
        hits = view.top(vector, fetched, open_groups, taken, mode)
        for hit in hits:
            values, rows = hit[2].column(field)
            groups = values[slice(*rows.searchsorted([hit[3], hit[3] + 1]))].tolist()
            if all(sizes[group] < query.group_size for group in groups):
                sizes.update(groups)
                chosen.append(hit)
                if len(chosen) == count:
                    return chosen
        if len(hits) < fetched:
            return chosen
        full = np.array([group for group, size in sizes.items() if size >= query.group_size])
        open_groups = _without(where, field, full)


def _without(where: Filter | None, field: str, groups: AnyArray) -> Filter:
    def predicate(segment: Segment) -> Mask:
        outside = ~contains_any(field, groups)(segment)
        return outside if where is None else outside & where.predicate(segment)

    return Filter(
        b"\0".join([where.cache_key if where else b"", field.encode(), groups.tobytes()]), predicate
    )


def diversified(best: Callable[[int], list[Hit]], k: int, diversity: float) -> list[Hit]:
    """Re-ranks the `best(count)` hits, and fetches more for as long as copies fill the result."""
    count = max(4 * k, MIN_DIVERSITY_POOL)
    while True:
        hits = best(count)
        picked, has_copies = _maximal_marginal_relevance(hits, k, diversity)
        if not has_copies or len(hits) < count or count >= MAX_DIVERSITY_POOL:
            return picked
        count *= 4


def _maximal_marginal_relevance(
    hits: list[Hit], k: int, diversity: float
) -> tuple[list[Hit], bool]:
    """Penalises each hit by its similarity to those already picked. Also says whether a copy of an
    earlier pick had to be taken."""
    if not hits:
        return hits, False
    vectors = np.array([segment.vectors[row] for _, _, segment, row in hits])
    relevance = (1 - diversity) * np.array([hit[0] for hit in hits])
    similarity, picks, has_copies = np.full(len(hits), -1.0), [0], False
    while len(picks) < min(k, len(hits)):
        similarity = np.maximum(similarity, np.vecdot(vectors, vectors[picks[-1]]))
        relevance[picks[-1]] = -np.inf
        is_copy = similarity > COPY_SIMILARITY
        picks.append(int(np.argmax(relevance - diversity * similarity - COPY_PENALTY * is_copy)))
        has_copies |= bool(is_copy[picks[-1]])
    return [hits[pick] for pick in picks], has_copies
