"""One recommendation: read the request, rank the items for the person, explain the results."""

from typing import Any, NamedTuple

import numpy as np

from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.errors import BadInput, Feat2VecError, NotFound, listed, show
from feat2vec.model.inference.recommender import repeat_counts
from feat2vec.model.records import Record, parse_record
from feat2vec.query import RankingKeys, RawRecord, RecommendQuery
from feat2vec.service.index.ann import SearchMode
from feat2vec.service.index.boosts import POPULARITY, Term, popularity_ranks
from feat2vec.service.index.histories import Relation
from feat2vec.service.index.segment import NONE
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import Hit, Search
from feat2vec.service.search.exclusion import Asker, restriction
from feat2vec.service.search.person import Person, Taste, taste_of
from feat2vec.service.search.rank import (
    SearchResult,
    boost_of,
    boosts_of,
    rank,
    results_of,
    with_unknown,
)
from feat2vec.service.search.resolve import is_known, parse_id_at
from feat2vec.service.search.steps import Steps, finished

MAX_REASONS = 3


class Recommended(NamedTuple):
    hits: list[Hit]
    taste: Taste
    boosts: list[Term]
    repeats: tuple[Ints, Floats] | None


def recommend(snapshot: Snapshot, query: RecommendQuery) -> SearchResult:
    return finished(recommend_steps(snapshot, query))


def recommend_steps(snapshot: Snapshot, query: RecommendQuery) -> Steps[SearchResult]:
    relation, target = relation_for(snapshot, query.table, query.target)
    if relation is None and not query.history:
        raise BadInput(f"no interactions lead to {target}, so send a `history`", "history")
    person, records = _person(snapshot, relation, target, query)
    hits, taste, _, _ = yield from recommended(snapshot, relation, target, person, query)
    results = results_of(snapshot, target, query, hits)
    if query.include and "explanation" in query.include:
        for result, reasons in zip(results, _reasons(snapshot, taste, hits)):
            result["explanation"] = reasons
    unknown = {"history": taste.visit.unknown} if taste.visit.unknown else {}
    has_stored_events = taste.basis == "history" and not person.history
    is_doubtful = person.user is not None and not has_stored_events
    if is_doubtful and not (relation and is_known(snapshot, relation.users, str(person.user))):
        unknown["user"] = [str(person.user)]
    return SearchResult(results, with_unknown(snapshot, records), unknown, taste.basis)


def recommended(
    snapshot: Snapshot, relation: Relation | None, target: str, person: Person, keys: RankingKeys
) -> Steps[Recommended]:
    weight = relation.recommender.settings.repeat_weight if relation and relation.recommender else 0
    may_repeat = bool(weight) and keys.excluded_tables is not True
    with_history = may_repeat or "explanation" in (keys.include or ())
    taste = taste_of(snapshot, relation, target, person, keys.field_weights, with_history)
    yield
    boosts, visited = boosts_of(snapshot, target, keys), taste.visit.ids
    users = [(relation.users, person.user)] if relation and person.user is not None else []
    asker = Asker(users, np.fromiter(visited, np.int64) if visited else NONE, is_actor=True)
    own = [key for table, key in users if table == target]
    where, excluded, only = restriction(snapshot, target, keys, asker, own)
    terms, repeats = boosts, None
    if taste.vector is None and relation is None:
        only = NONE
    elif taste.vector is None and relation is not None:
        terms = [*boosts, _popularity(snapshot, relation)]
    if may_repeat:
        items, counts = repeat_counts(taste.history.events)
        repeats = items, weight * counts
    mode: SearchMode = "exact" if keys.exact else "out_of_distribution"
    search = Search(taste.vector, mode, where, excluded, only, terms, repeats)
    yield
    hits = rank(snapshot, target, taste.view, keys, search)
    yield
    return Recommended(hits, taste, boosts, repeats)


def relation_for(
    snapshot: Snapshot, users: str | None, target: str | None
) -> tuple[Relation | None, str]:
    """The interactions that lead from `users` to `target`, if any do, and the table to rank."""
    relations, schema = snapshot.relations, snapshot.model.schema
    if len(relations) == 1 and users is None and target is None:
        return relations[0], relations[0].items
    if target is not None and target not in schema.searchable:
        problem = f"{show(target)} cannot be recommended; these can: {listed(schema.searchable)}"
        raise (BadInput if target.partition(".")[0] in schema.tables else NotFound)(
            problem, "target"
        )
    if users is not None:
        schema.table_named(users)
        if not (relations := [relation for relation in relations if relation.users == users]):
            raise BadInput(f"no interactions lead from {users}: it is no table of users", "table")
    if target is None:
        targets = list(dict.fromkeys(each.items for each in relations)) or schema.searchable
        if len(targets) != 1:
            raise BadInput(f"say which `target` is meant: {listed(targets)}", "target")
        target = targets[0]
    relations = [relation for relation in relations if relation.items == target]
    if len(relations) > 1:
        names = listed(relation.users for relation in relations)
        raise BadInput(f"say which `table` of users is meant: {names}", "table")
    return relations[0] if relations else None, target


def score_parts(snapshot: Snapshot, found: Recommended, hit: Hit) -> dict[str, float]:
    """What a recommender's score is the sum of."""
    (_, _, segment, row), dim = hit, snapshot.model.schema.model.dim
    item, taste = segment.vectors[row], found.taste.vector
    items, gains = found.repeats or (NONE, NONE)
    parts = {
        "$taste": 0 if taste is None else item[:dim] @ taste[:dim],
        POPULARITY: item[dim] * (1 if taste is None else taste[dim]),
        "$repeat": gains[items == segment.hashes[row]].sum(),
        "$boost": boost_of(hit, found.boosts),
    }
    return {name: float(part) for name, part in parts.items() if part}


def _popularity(snapshot: Snapshot, relation: Relation) -> Term:
    if relation.recommender is None:
        return popularity_ranks(snapshot.views[relation.items].base.segment, [relation.counts_key])
    dim = snapshot.model.schema.model.dim
    return Term(relation.name.encode(), lambda segment: segment.vectors[:, dim])


def _person(
    snapshot: Snapshot, relation: Relation | None, target: str, query: RecommendQuery
) -> tuple[Person, list[tuple[str, Record]]]:
    """Also returns the records in the query, each with its table."""
    records: list[tuple[str, Record]] = []

    def parsed(key: str, table: str, raw: RawRecord) -> Record:
        try:
            records.append((table, parse_record(snapshot.schema.tables[table], raw)))
        except Feat2VecError as error:
            raise error.at(key) from None
        return records[-1][1]

    user = None if query.user is None else parse_id_at("user", query.user)
    history = [
        parsed("history", target, item) if isinstance(item, dict) else parse_id_at("history", item)
        for item in query.history or ()
    ]
    attributes, context = None, Record()
    for key in ("record", "context", "field_weights") if relation is None else ():
        if getattr(query, key):
            raise BadInput(f"`{key}` describes a user, and no interactions lead to {target}", key)
    if relation and query.record:
        attributes = dict.fromkeys(query.record) | parsed("record", relation.users, query.record)
        named = attributes.pop(str(snapshot.schema.tables[relation.users].id), None)
        if user is not None and named not in (None, user):
            raise BadInput(f"`record` has the id {show(named)}, unlike `user`", "record")
        user = user or named
    for name, value in (query.context or {}).items():
        assert relation is not None
        table = _table_with_context(snapshot, relation, name)
        context |= parsed("context", table, {name: value})
    return Person(user, history, attributes, context), records


def _table_with_context(snapshot: Snapshot, relation: Relation, field: str) -> str:
    tables = {name: snapshot.schema.tables[name] for name in reversed(relation.tables)}
    owners = {key: name for name, t in tables.items() for key in t.stored if key not in t.refs}
    if field not in owners:
        raise BadInput(f"context: no field {show(field)}; there are: {listed(owners)}", field)
    return owners[field]


def _reasons(snapshot: Snapshot, taste: Taste, hits: list[Hit]) -> list[list[dict[str, Any]]]:
    """For each hit, the liked items of the history that add most to its score, and their shares
    of all that the history adds."""
    (events, vectors), dim = taste.history, snapshot.model.schema.model.dim
    items, position = np.unique(events.items, return_inverse=True)
    ids, reasons = taste.view.ids_of(items) | taste.visit.ids, []
    for _, _, segment, row in hits:
        each = taste.shares * (vectors[:, :dim] @ segment.vectors[row, :dim]) * (events.weights > 0)
        added = np.bincount(position, each, len(items)).clip(0)
        best = np.argsort(-added, kind="stable")[:MAX_REASONS]
        reasons.append(
            [
                {"id": ids.get(item), "share": float(part / added.sum())}
                for item, part in zip(items[best].tolist(), added[best])
                if part > 0
            ]
        )
    return reasons
