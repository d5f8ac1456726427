"""Turns what is known of a person into a query: their history, attributes and context."""

import time
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.inference.events import Events
from feat2vec.model.inference.pooling import unit
from feat2vec.model.inference.recommender import MAX_HISTORY, Recommender
from feat2vec.model.records import Record
from feat2vec.service.index.histories import NO_EVENTS, History, Relation, events_of
from feat2vec.service.index.interactions import NEWEST
from feat2vec.service.index.segment import NONE
from feat2vec.service.index.snapshot import Snapshot
from feat2vec.service.index.view import View

OPEN_BASKET_SECONDS = 30 * 60
VISITOR_BASKET = 3
"""Where views lead to orders, a visitor's last so many items are a basket to be completed."""
REQUEST_TIME = NEWEST * 2.0**40
"""Later than any stored event, whose time is at most `NEWEST` times the Unix time of its write."""

Basis = Literal["history", "attributes", "popular"]


class Person(NamedTuple):
    user: str | None = None
    history: Sequence[str | Record] = ()
    """Ids and parsed records of items, oldest first."""
    attributes: Record | None = None
    """Laid over the stored user's. None clears a field."""
    context: Record | None = None


class Taste(NamedTuple):
    view: View
    """The items, in the space of `vector`."""
    vector: Floats | None
    """None if nothing is known of the person."""
    basis: Basis
    history: History
    shares: Floats
    """The weight in `vector` of each event's item."""
    visit: "Visit"


class Visit(NamedTuple):
    """The request's `history`."""

    items: Ints
    """The hashes of those with a vector. A record without an id is numbered by its position."""
    vectors: Floats | None
    ids: dict[int, str]
    """All ids named, by hash."""
    unknown: list[str]


_NO_VISIT = Visit(NONE, None, {}, [])


def taste_of(
    snapshot: Snapshot,
    relation: Relation | None,
    target: str,
    person: Person,
    factors: Mapping[str, float] | None = None,
    with_history: bool = False,
) -> Taste:
    """`factors` are the query's `field_weights`. Unless `with_history`, the result may lack the
    history and its shares."""
    if relation is None or (recommender := relation.recommender) is None:
        return _by_likeness(snapshot, relation, target, person, factors)
    view = snapshot.views[target].in_space(relation.name)
    is_plain = not (
        with_history or factors or person.history or person.attributes or person.context
    )
    if is_plain and (
        known := _without_computing(snapshot, relation, recommender, view, person.user)
    ):
        return known
    visit = _visit(snapshot, target, view, recommender, person.history)
    stored = _stored(snapshot, relation, view, person)
    history, is_open = _continued(snapshot, recommender, stored, visit)
    history_factor = (
        factors.get(str(snapshot.schema.tables[relation.users].id), 1) if factors else 1
    )
    attributes = _attributes(snapshot, relation, recommender, person, factors)
    vector, shares = recommender.user_vector(
        *history, is_open, attributes, person.context, history_factor
    )
    if _is_only_popularity(vector):
        return Taste(view, None, "popular", history, shares, visit)
    basis: Basis = "history" if len(shares) and history_factor else "attributes"
    return Taste(view, vector, basis, history, shares, visit)


def _without_computing(
    snapshot: Snapshot, relation: Relation, recommender: Recommender, view: View, user: str | None
) -> Taste | None:
    """The user's query from the index files, if nothing that it is made of has changed."""
    nothing = _stored(snapshot, None, view, Person())
    if user is None:
        return Taste(view, None, "popular", nothing, NO_EVENTS.weights, _NO_VISIT)
    users, histories = snapshot.views[relation.users].base, snapshot.histories[relation]
    if (row := users.segment.find(user)) is None or not users.live[row]:
        return None
    last = histories.last_time_as_built(int(users.segment.hashes[row]), snapshot.interactions, view)
    if last is None or last >= _basket_opened(snapshot, recommender):
        return None
    vector = users.segment.arrays[relation.queries_key][row]
    if _is_only_popularity(vector):
        return None
    return Taste(view, vector, "history", nothing, NO_EVENTS.weights, _NO_VISIT)


def _is_only_popularity(vector: Floats) -> bool:
    return bool(np.count_nonzero(vector) <= 1)


def _has_baskets(recommender: Recommender) -> bool:
    return recommender.group.is_timed and recommender.settings.has_baskets


def _basket_opened(snapshot: Snapshot, recommender: Recommender) -> float:
    """The time from which stored events belong to a basket that is still being filled."""
    if not _has_baskets(recommender):
        return np.inf
    tables = (snapshot.schema.tables[name] for name in recommender.tables)
    is_dated = all(table.is_dated for table in tables if table.time)
    return time.time() - OPEN_BASKET_SECONDS if is_dated else NEWEST


def _stored(snapshot: Snapshot, relation: Relation | None, view: View, person: Person) -> History:
    if relation is None or person.user is None:
        return History(NO_EVENTS, view.base.segment.vectors[:0])
    return snapshot.history(relation, person.user, view)


def _visit(
    snapshot: Snapshot,
    target: str,
    view: View,
    recommender: Recommender | None,
    history: Sequence[str | Record],
) -> Visit:
    if not history:
        return _NO_VISIT
    id_name = str(snapshot.schema.tables[target].id)
    keys = [item if isinstance(item, str) else item.get(id_name) for item in history]
    items = np.array([at if k is None else fingerprint(k) for at, k in enumerate(keys)], np.int64)
    vectors, exists = view.vectors_of(items)
    exists = np.ones(len(items), bool) if exists is None else exists
    described = {at: item for at, item in enumerate(history) if isinstance(item, dict)}
    if described:
        model = recommender.items if recommender else snapshot.model.tables[target]
        # Only a stored record lends its id, so that a deleted item's vector is never used.
        records = [
            ((keys[at] and snapshot.stored_record(target, str(keys[at]))) or {})
            | {name: value for name, value in record.items() if name != id_name}
            for at, record in described.items()
        ]
        vectors[list(described), : model.dim] = embedded = model.embed(records)
        exists[list(described)] |= embedded.any(axis=1)
    ids = {item: key for item, key in zip(items.tolist(), keys) if key is not None}
    unknown = [key for key, found in zip(keys, exists) if key is not None and not found]
    return Visit(items[exists], vectors[exists], ids, list(dict.fromkeys(unknown)))


def _continued(
    snapshot: Snapshot, recommender: Recommender, stored: History, visit: Visit
) -> tuple[History, bool]:
    """The stored history followed by the visit, and whether its last basket is still open."""
    (events, vectors), is_timed = stored, recommender.group.is_timed
    in_baskets, opened = _has_baskets(recommender), _basket_opened(snapshot, recommender)
    if is_open := bool(len(events.times) and events.times[-1] >= opened):
        events = events._replace(times=np.where(events.times < opened, events.times, REQUEST_TIME))
    if visit.vectors is not None and (size := len(visit.items)):
        times = np.full(size, REQUEST_TIME if is_timed else -np.inf)
        if not in_baskets:
            times *= 1 + np.arange(size)
            if recommender.settings.has_orders and not len(events.times):
                times[-VISITOR_BASKET:], in_baskets = times[-1], True
        weights = np.full(size, recommender.settings.typical_weights[0], np.float32)
        events = Events.joined([events, events_of(visit.items, 0, times, weights)])
        vectors, is_open = np.concatenate([vectors, visit.vectors]), in_baskets
    elif not is_open:
        return stored, False
    events, order = events.take(slice(-MAX_HISTORY, None)).consolidated()
    return History(events, vectors[-MAX_HISTORY:][order]), is_open


def _attributes(
    snapshot: Snapshot,
    relation: Relation,
    recommender: Recommender,
    person: Person,
    factors: Mapping[str, float] | None,
) -> Floats | None:
    """The recommender's vector of the person's attributes."""
    model, names = recommender.users, snapshot.model.tables[relation.users].names
    for name in (factors or {}).keys() - names if factors else ():
        raise BadInput(
            f"field_weights: {show(name)} is not embedded; these are: {listed(names)}", name
        )
    if model is None:
        return None
    if person.attributes or factors:
        own = {name: factor for name, factor in (factors or {}).items() if name in model.names}
        record = _user_record(snapshot, relation, person)
        return model.embed_with_shares(record, own)[0]
    if person.user is None or (found := snapshot.views[relation.users].find(person.user)) is None:
        return None
    return np.asarray(found[0].arrays[relation.attributes_key][found[1]])


def _user_record(snapshot: Snapshot, relation: Relation, person: Person) -> Record:
    stored = None if person.user is None else snapshot.stored_record(relation.users, person.user)
    record = (stored or {}) | (person.attributes or {})
    return {name: value for name, value in record.items() if value is not None}


def _by_likeness(
    snapshot: Snapshot,
    relation: Relation | None,
    target: str,
    person: Person,
    factors: Mapping[str, float] | None,
) -> Taste:
    """Without a recommender: the user's own vector, else the mean of the history's."""
    view = snapshot.views[target]
    visit = _visit(snapshot, target, view, None, person.history)
    events, vectors = _stored(snapshot, relation, view, person)
    if visit.vectors is not None:
        ones = np.ones(len(visit.items), np.float32)
        events = Events.joined([events, events_of(visit.items, 0, ones, ones)])
        vectors = np.concatenate([vectors, visit.vectors])
    history, shares = History(events, vectors), (events.weights > 0).astype(np.float32)
    vector = unit(shares @ vectors)
    basis: Basis = "history" if vector.any() or relation is None else "popular"
    if relation is not None:
        model, record = (
            snapshot.model.tables[relation.users],
            _user_record(snapshot, relation, person),
        )
        if (own := model.embed_with_shares(record, factors)[0]).any():
            has_row = person.user is not None and len(events.items) > len(visit.items)
            vector, basis = own, "history" if has_row else "attributes"
    return Taste(view, vector if vector.any() else None, basis, history, shares, visit)
