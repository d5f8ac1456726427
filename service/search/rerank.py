"""Re-ranking: a limit on results per group (`group_by`), and diversity."""

from collections import Counter
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints, Mask
from feat2vec.query import Query
from feat2vec.service.index.ann import SearchMode
from feat2vec.service.index.filters import Filter, contains_any
from feat2vec.service.index.segment import Segment, cached_hashes
from feat2vec.service.index.snapshot import Hit, View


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


def diversified(hits: list[Hit], k: int, diversity: float) -> list[Hit]:
    """Maximal marginal relevance: penalises each hit by its similarity to those already picked."""
    if not hits:
        return hits
    vectors = np.array([segment.vectors[row] for _, _, segment, row in hits])
    relevance = (1 - diversity) * np.array([hit[0] for hit in hits])
    similarity, picks = np.full(len(hits), -1.0), [0]
    while len(picks) < min(k, len(hits)):
        similarity = np.maximum(similarity, np.vecdot(vectors, vectors[picks[-1]]))
        relevance[picks[-1]] = -np.inf
        picks.append(int(np.argmax(relevance - diversity * similarity)))
    return [hits[pick] for pick in picks]
