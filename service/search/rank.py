"""The ranking keys that `/similar` and `/recommend` share, applied to a search."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from feat2vec.model.errors import BadInput
from feat2vec.model.records import Record, Unknown
from feat2vec.query import RankingKeys
from feat2vec.service.index.boosts import Bonus, Term, compile_boosts
from feat2vec.service.index.filters import both, check_comparable
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import Hit, Search, View
from feat2vec.service.search.rerank import diversified, grouped

ROUNDING = 2e-6
"""How far a score near 1 may lie from its true value, as it is summed in float32."""


class SearchResult(NamedTuple):
    results: list[dict[str, Any]]
    records: list[tuple[str, Record, Unknown]]
    """The records given in the query, parsed, each with its table and its unknown tokens."""
    unknown_ids: dict[str, list[str]] | None = None
    """By the key of the query that named them."""
    basis: str | None = None


def with_unknown(
    snapshot: Snapshot, records: list[tuple[str, Record]]
) -> list[tuple[str, Record, Unknown]]:
    return [(table, r, snapshot.model.tables[table].unknown(r)) for table, r in records]


def boosts_of(snapshot: Snapshot, target: str, keys: RankingKeys) -> list[Term]:
    if not keys.boost:
        return []
    if target not in snapshot.filters:
        raise BadInput("entities have no record to boost by", "target")
    counts = [relation.counts_key for relation in snapshot.relations if relation.items == target]
    base = snapshot.views[target].base.segment
    return compile_boosts(keys.boost, snapshot.filters[target], base, counts)


def boost_of(hit: Hit, boosts: Sequence[Term]) -> float:
    return float(Bonus.of(hit[2], boosts).values[hit[3]]) if boosts else 0


def rank(
    snapshot: Snapshot, target: str, view: View, keys: RankingKeys, search: Search
) -> list[Hit]:
    spec = snapshot.schema.tables.get(target)
    if spec is None and (keys.filter or keys.group_by or "record" in (keys.include or ())):
        raise BadInput("entities have no record to filter, group or include", "target")
    if keys.filter:
        where = both(search.where, snapshot.filters[target].compile(keys.filter))
        search = search._replace(where=where)
    if spec and keys.group_by is not None:
        check_comparable(spec, keys.group_by)

    def best(count: int) -> list[Hit]:
        if keys.group_by is None:
            hits = view.top(search, count)
        else:
            hits = grouped(view, search, count, keys.group_by, keys.group_size)
        return hits if keys.min_score is None else _reaching(hits, keys.min_score)

    count = keys.offset + keys.k
    hits = diversified(best, count, keys.diversity) if keys.diversity else best(count)
    return hits[keys.offset :]


def _reaching(hits: list[Hit], floor: float) -> list[Hit]:
    """A score that only rounding keeps under the floor, such as a copy's 0.99999994, reaches it."""
    lowest = floor - ROUNDING * max(abs(floor), 1)
    return [(max(hit[0], floor), *hit[1:]) for hit in hits if hit[0] >= lowest]


def results_of(
    snapshot: Snapshot, target: str, keys: RankingKeys, hits: list[Hit]
) -> list[dict[str, Any]]:
    """With all that `include` asks for but the explanation."""
    results: list[dict[str, Any]] = [{"id": hit[1], "score": hit[0]} for hit in hits]
    if keys.include:
        for result, (_, key, segment, row) in zip(results, hits):
            if "record" in keys.include:
                result["record"] = {snapshot.schema.tables[target].id: key} | segment.record(row)
            if "embedding" in keys.include:
                result["embedding"] = segment.likeness[row]
    return results
