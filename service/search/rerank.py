"""Results that are not simply the nearest: few from each group, or unlike each other."""

from collections import Counter
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints, Mask
from feat2vec.service.index.ann import Approach
from feat2vec.service.index.filters import Filter, holding
from feat2vec.service.index.segment import Segment, hashes
from feat2vec.service.index.snapshot import Hit, View
from feat2vec.service.search.query import Query


def grouped(
    view: View,
    vector: Floats,
    count: int,
    where: Filter | None,
    banned: Ints,
    query: Query,
    approach: Approach,
) -> list[Hit]:
    """A record counts towards each of its groups; one with no value is in none. Each round
    filters out the groups that are full, so a huge group cannot crowd out the rest."""
    field, asked = str(query.group_by), 4 * count
    chosen: list[Hit] = []
    sizes: Counter[Any] = Counter()
    open_groups = where
    while True:
        taken = np.concatenate([banned, hashes(hit[1] for hit in chosen)])
        hits = view.top(vector, asked, open_groups, taken, approach)
        for hit in hits:
            values, rows = hit[2].column(field)
            groups = values[slice(*rows.searchsorted([hit[3], hit[3] + 1]))].tolist()
            if all(sizes[group] < query.group_size for group in groups):
                sizes.update(groups)
                chosen.append(hit)
                if len(chosen) == count:
                    return chosen
        if len(hits) < asked:
            return chosen
        full = np.array([group for group, size in sizes.items() if size >= query.group_size])
        open_groups = _without(where, field, full)


def _without(where: Filter | None, field: str, groups: AnyArray) -> Filter:
    def test(segment: Segment) -> Mask:
        outside = ~holding(field, groups)(segment)
        return outside if where is None else outside & where.test(segment)

    return Filter(
        b"\0".join([where.name if where else b"", field.encode(), groups.tobytes()]), test
    )


def diversified(hits: list[Hit], k: int, diversity: float) -> list[Hit]:
    """Maximal marginal relevance: each pick loses by its likeness to the nearest earlier one."""
    if not hits:
        return hits
    vectors = np.array([segment.vectors[row] for _, _, segment, row in hits])
    relevance = (1 - diversity) * np.array([hit[0] for hit in hits])
    likeness, picks = np.full(len(hits), -1.0), [0]
    while len(picks) < min(k, len(hits)):
        likeness = np.maximum(likeness, np.vecdot(vectors, vectors[picks[-1]]))
        relevance[picks[-1]] = -np.inf
        picks.append(int(np.argmax(relevance - diversity * likeness)))
    return [hits[pick] for pick in picks]
