"""One similarity search: resolve the query to a vector, rank the target, explain the scores.

From a user to the items that their interactions lead to, it is a recommendation.
"""

from itertools import repeat

from feat2vec.model.errors import BadInput, NotFound, listed, show
from feat2vec.model.records import Record, parse_record
from feat2vec.query import Query
from feat2vec.service.index.ann import SearchMode
from feat2vec.service.index.histories import Relation
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import Search, View
from feat2vec.service.search.exclusion import Asker, restriction
from feat2vec.service.search.person import Person
from feat2vec.service.search.rank import (
    SearchResult,
    boost_of,
    boosts_of,
    rank,
    results_of,
    with_unknown,
)
from feat2vec.service.search.recommend import recommended, score_parts
from feat2vec.service.search.resolve import Resolved, known_id, resolve
from feat2vec.service.search.steps import Steps, finished


def search(snapshot: Snapshot, query: Query) -> SearchResult:
    return finished(search_steps(snapshot, query))


def search_steps(snapshot: Snapshot, query: Query) -> Steps[SearchResult]:
    table = table_of(snapshot, query)
    target = table if query.target is None else query.target
    view = _view(snapshot, table, target)
    if target != table and (relation := _recommending(snapshot, table, target, query)):
        return (yield from _for_user(snapshot, relation, table, query))
    resolved = yield from resolve(snapshot, table, query)
    yield
    own = resolved.ids if target == table else []
    allowed = restriction(snapshot, target, query, _asker(snapshot, table, query, resolved), own)
    mode, boosts = (
        _search_mode(snapshot, table, target, query, resolved),
        boosts_of(snapshot, target, query),
    )
    hits = rank(snapshot, target, view, query, Search(resolved.vector, mode, *allowed, boosts))
    yield
    results = results_of(snapshot, target, query, hits)
    if resolved.shares is not None and "explanation" in (query.include or ()):
        names = [*snapshot.model.tables[table].names, "$boost"]
        for result, hit in zip(results, hits):
            shares = [*resolved.shares @ hit[2].vectors[hit[3]], boost_of(hit, boosts)]
            result["explanation"] = {name: float(s) for name, s in zip(names, shares) if s}
    return SearchResult(results, [*zip(repeat(table), resolved.records, resolved.unknown)])


def table_of(snapshot: Snapshot, query: Query) -> str:
    if query.table in snapshot.model.tables:
        return query.table
    if query.table is None and query.vector is not None and query.target is not None:
        return snapshot.model.schema.table_named(query.target.partition(".")[0])
    return snapshot.table_named(query.table, query.records)


def _view(snapshot: Snapshot, table: str, target: str) -> View:
    schema, owner = snapshot.model.schema, target.partition(".")[0]
    if target not in snapshot.views:
        problem = f"{show(target)} cannot be ranked; these can: {listed(snapshot.views)}"
        raise (BadInput if owner in schema.tables else NotFound)(problem, "target")
    if owner not in schema.spaces[table]:
        raise BadInput(f"no interactions link {table} and {owner}: they share no space", "target")
    return snapshot.views[target]


def _recommending(snapshot: Snapshot, table: str, target: str, query: Query) -> Relation | None:
    """The relation whose recommender answers, if the query is one user or one interaction."""
    for relation in snapshot.relations:
        is_user = table == relation.users and (query.id is not None or query.record is not None)
        is_interaction = table in relation.tables and query.record is not None
        if relation.recommender and relation.items == target and (is_user or is_interaction):
            return relation
    return None


def _for_user(
    snapshot: Snapshot, relation: Relation, table: str, query: Query
) -> Steps[SearchResult]:
    spec, records = snapshot.schema.tables[table], list[tuple[str, Record]]()
    if query.record is None:
        person = Person(known_id(snapshot, table, query.id))
    else:
        records.append((table, record := parse_record(spec, query.record)))
        if spec.refs:
            user, item = map(record.get, spec.roles)
            person = Person(user, [] if item is None else [item], context=record)
        else:
            attributes = dict.fromkeys(query.record) | record
            person = Person(attributes.pop(str(spec.id), None), attributes=attributes)
    found = yield from recommended(snapshot, relation, relation.items, person, query)
    results = results_of(snapshot, relation.items, query, found.hits)
    if "explanation" in (query.include or ()):
        for result, hit in zip(results, found.hits):
            result["explanation"] = score_parts(snapshot, found, hit)
    return SearchResult(results, with_unknown(snapshot, records))


def _asker(snapshot: Snapshot, table: str, query: Query, resolved: Resolved) -> Asker:
    if query.positive or not snapshot.interactions.tables:
        return Asker(())
    records = [(table, key) for key in resolved.ids]
    for ref, owner in snapshot.schema.tables[table].refs.items():
        records += [(owner, record[ref]) for record in resolved.records if ref in record]
    return Asker(records)


def _search_mode(
    snapshot: Snapshot, table: str, target: str, query: Query, resolved: Resolved
) -> SearchMode:
    """A query is in-distribution if it is a record of the target with over 2/3 of its fields."""
    if query.exact:
        return "exact"
    if target != table or query.field_weights or (query.id is None and query.record is None):
        return "out_of_distribution"
    fields = snapshot.model.tables[table].field_weights.keys()
    is_whole = query.record is None or 3 * len(fields & resolved.records[0]) > 2 * len(fields)
    return "in_distribution" if is_whole else "out_of_distribution"
