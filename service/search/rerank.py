"""Re-ranking: a limit on results per group (`group_by`), and diversity."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray
from feat2vec.service.index.filters import Filter, both, contains_any
from feat2vec.service.index.segment import cached_hashes
from feat2vec.service.index.view import Hit, Search, View

MIN_DIVERSITY_POOL, MAX_DIVERSITY_POOL = 50, 3000
COPY_SIMILARITY = 0.98
COPY_PENALTY = 1e9
"""Puts a copy behind every other hit, whatever the `diversity`."""


def grouped(view: View, search: Search, count: int, field: str, group_size: int) -> list[Hit]:
    """The best hits with at most `group_size` per group. A record counts towards each of its
    values; one with no value is unlimited. Each round filters out full groups and searches
    again."""
    fetched = 4 * count
    chosen: list[Hit] = []
    sizes: Counter[Any] = Counter()
    open_groups = search.where
    while True:
        taken = np.sort(np.append(search.excluded, cached_hashes(hit[1] for hit in chosen)))
        hits = view.top(search._replace(where=open_groups, excluded=taken), fetched)
        for hit in hits:
            values, rows = hit[2].column(field)
            groups = values[slice(*rows.searchsorted([hit[3], hit[3] + 1]))].tolist()
            if all(sizes[group] < group_size for group in groups):
                sizes.update(groups)
                chosen.append(hit)
                if len(chosen) == count:
                    return chosen
        if len(hits) < fetched:
            return chosen
        full = np.array([group for group, size in sizes.items() if size >= group_size])
        open_groups = both(search.where, _outside(field, full))


def _outside(field: str, groups: AnyArray) -> Filter:
    cache_key = b"\0".join([b"outside", field.encode(), groups.tobytes()])
    return Filter(cache_key, lambda segment: ~contains_any(field, groups)(segment))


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
    vectors = np.array([segment.likeness[row] for _, _, segment, row in hits])
    relevance = (1 - diversity) * np.array([hit[0] for hit in hits])
    similarity, picks, has_copies = np.full(len(hits), -1.0), [0], False
    while len(picks) < min(k, len(hits)):
        similarity = np.maximum(similarity, np.vecdot(vectors, vectors[picks[-1]]))
        relevance[picks[-1]] = -np.inf
        is_copy = similarity > COPY_SIMILARITY
        picks.append(int(np.argmax(relevance - diversity * similarity - COPY_PENALTY * is_copy)))
        has_copies |= bool(is_copy[picks[-1]])
    return [hits[pick] for pick in picks], has_copies
