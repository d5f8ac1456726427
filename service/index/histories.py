"""Each user's consolidated interactions with one table of items, in order of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.files import under
from feat2vec.model.arrays.types import AnyArray, Arrays, Floats, Ints
from feat2vec.model.inference.events import Events
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.recommender import MAX_HISTORY, Recommender
from feat2vec.model.schema import Schema
from feat2vec.service.index.interactions import Grouped, Interactions, group_arrays
from feat2vec.service.index.segment import NONE, Segment
from feat2vec.service.index.view import View

_ONE_USER = np.zeros(MAX_HISTORY, np.int8)
NO_EVENTS = Events(_ONE_USER[:0], NONE, np.zeros(0, np.uint8), np.zeros(0), np.zeros(0, np.float32))


@dataclass(frozen=True, eq=False)
class Relation:
    """The interactions that lead from a table of users to one of items."""

    name: str
    """Prefixes its arrays in the segments of its users and items."""
    users: str
    items: str
    tables: tuple[str, ...]
    recommender: Recommender | None
    """None in a model of format 1, and if all the tables have a label."""
    actors: dict[str, str]
    """The user's ref in each of `tables` that the last import has not keyed differently."""

    @cached_property
    def counts_key(self) -> str:
        """The items' array that says how often each was liked lately."""
        return f"{self.name}/counts"

    @cached_property
    def attributes_key(self) -> str:
        """The users' array with the recommender's vectors of their attributes."""
        return f"{self.name}/attributes"

    @cached_property
    def queries_key(self) -> str:
        """The array of the users' base segment with the query of each, as of the index build."""
        return f"{self.name}/queries"

    def strengths(self, events: Events) -> Floats:
        """How much each event counts in a mean of liked items."""
        is_like = events.weights > 0
        if self.recommender is None:
            return is_like.astype(np.float32)
        return np.asarray(self.recommender.settings.strengths(events) * is_like)


def relations_of(model: TrainedModel, writable: Schema) -> list[Relation]:
    tables, by_ends = model.schema.tables, dict[tuple[str, ...], list[str]]()
    for name, table in tables.items():
        if table.refs:
            by_ends.setdefault(tuple(table.refs[ref] for ref in table.roles), []).append(name)
    recommenders = {(each.group.users, each.group.items): each for each in model.recommenders}
    relations = []
    for number, ((users, items), all_names) in enumerate(by_ends.items()):
        recommender = recommenders.get((users, items))
        names = recommender.tables if recommender else tuple(all_names)
        actors = {n: tables[n].roles[0] for n in names if writable.tables[n].refs == tables[n].refs}
        relations.append(Relation(f"${number}", users, items, names, recommender, actors))
    return relations


class History(NamedTuple):
    events: Events
    """Consolidated, with the hashes of ids for items."""
    vectors: Floats
    """Of each event's item."""


class Histories:
    """Those of the index files. A user's later writes are merged in when first asked for."""

    def __init__(self, relation: Relation, arrays: Arrays, items: Segment) -> None:
        self.relation, self._grouped = relation, Grouped(arrays)
        self._columns = [arrays[name] for name in ("items", "tables", "times", "weights")]
        self._rows, self._times = arrays["items"], arrays["times"]
        self._has_strays, self._hashes = bool(len(arrays["strays"])), items.hashes
        if self._has_strays:
            self._hashes = np.concatenate([items.hashes, arrays["strays"]])
        self._edited: dict[int, tuple[int, Events]] = {}

    def latest(self, user: int, interactions: Interactions, items: View) -> History:
        """The last `MAX_HISTORY` events of the user with this hash, less those whose item is not
        in `items`."""
        rows = None
        if version := self._version(user, interactions):
            cached = self._edited.get(user)
            if cached is None or cached[0] != version:
                cached = self._edited[user] = version, self._with_edits(user, interactions)
            events = cached[1]
        else:
            events, rows = self._stored(self._latest_span(user))
            if self._has_strays and rows.max(initial=0) >= len(items.base.segment):
                rows = None
        vectors, is_found = items.vectors_of(events.items, rows)
        if is_found is None:
            return History(events, vectors)
        return History(events.take(is_found.nonzero()[0]), vectors[is_found])

    def last_time_as_built(
        self, user: int, interactions: Interactions, items: View
    ) -> float | None:
        """The time of the user's last event. None if there is none, or if their history or any of
        its items may have changed since the index build."""
        span = self._latest_span(user)
        if span.start == span.stop or self._version(user, interactions):
            return None
        if items.recent is not None:
            rows, live = self._rows[span], items.base.live
            if (self._has_strays and rows.max() >= len(live)) or not live[rows].all():
                return None
        return float(self._times[span.stop - 1])

    def _version(self, user: int, interactions: Interactions) -> int:
        version = 0
        for key in self.relation.actors.items():
            version = max(version, interactions.sides[key].version(user, interactions.until))
        return version

    def _latest_span(self, user: int) -> slice:
        span = self._grouped.span(user)
        return slice(max(span.start, span.stop - MAX_HISTORY), span.stop)

    def _stored(self, positions: slice | Ints) -> tuple[Events, AnyArray]:
        """Events of the index files, and their items' rows in the base segment."""
        rows, tables, times, weights = [column[positions] for column in self._columns]
        return Events(_ONE_USER[: len(rows)], self._hashes.take(rows), tables, times, weights), rows

    def _with_edits(self, user: int, interactions: Interactions) -> Events:
        """Only the pairs that were written to are consolidated again."""
        sides = {name: interactions.sides[name, ref] for name, ref in self.relation.actors.items()}
        until, span, parts = interactions.until, self._grouped.span(user), []
        touched = np.array([e.other for side in sides.values() for e in side.edits(user, until)])
        for name, side in sides.items():
            links = side.links(user, until)
            own = np.isin(links.others, touched)
            table = self.relation.tables.index(name)
            parts.append(events_of(links.others[own], table, links.times[own], links.weights[own]))
        is_touched = np.isin(self._hashes.take(self._rows[span]), touched)
        kept, _ = self._stored(span.start + np.flatnonzero(~is_touched)[-MAX_HISTORY:])
        events = Events.joined([kept, Events.joined(parts).consolidated()[0]])
        return events.take(np.argsort(events.times, kind="stable")[-MAX_HISTORY:])


def events_of(items: AnyArray, table: int, times: AnyArray, weights: Floats) -> Events:
    """Events of one user in one table."""
    size = len(items)
    return Events(np.zeros(size, np.int8), items, np.full(size, table, np.uint8), times, weights)


def history_arrays(
    relation: Relation, schema: Schema, links: dict[str, Arrays], items: Segment
) -> Arrays:
    """What `Histories` reads, and the items' counts. `links` holds each table's `link_arrays`.

    An item is its row in `items`. Those without a record, the strays, are numbered after these.
    """
    sides = {
        name: under(f"{list(schema.tables[name].refs).index(ref)}/", links[name])
        for name, ref in relation.actors.items()
    }
    users = np.unique(np.concatenate([NONE, *(side["owners"] for side in sides.values())]))
    named = np.unique(np.concatenate([NONE, *(side["others"] for side in sides.values())]))
    numbers = items.rows_of(named).astype(np.int32)
    strays = named[numbers < 0]
    numbers[numbers < 0] = len(items) + np.arange(len(strays))
    parts = [NO_EVENTS._replace(items=numbers[:0])] if not sides else []
    for name, side in sides.items():
        owners = users.searchsorted(side["owners"]).astype(np.int32)
        own = numbers[named.searchsorted(side["others"])]
        part = events_of(own, relation.tables.index(name), side["times"], side["weights"])
        parts.append(part._replace(users=np.repeat(owners, np.diff(side["offsets"]))))
    events = Events.joined(parts).consolidated()[0]
    is_counted = (events.weights > 0) & (events.items < len(items))
    liked = events.items[is_counted]
    if relation.recommender is None:
        counts = np.bincount(liked, minlength=len(items)).astype(np.float32)
    else:
        settings = relation.recommender.settings
        counts = settings.recent_counts(liked, events.times[is_counted], len(items))
    arrays = events._asdict() | group_arrays(users[events.users])
    del arrays["users"]
    return arrays | {"strays": strays, "counts": counts}
