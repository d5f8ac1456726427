"""Turns held-out interactions into questions for a recommender: a history, and what came next."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feat2vec.model.arrays.bags import Bags, offsets_of, ranges
from feat2vec.model.arrays.types import Ints, Mask
from feat2vec.model.inference.events import Events, starts_of_runs
from feat2vec.model.inference.recommender import MAX_HISTORY
from feat2vec.model.network.features import Matrix, bags_of, matrix
from feat2vec.model.network.scan import NEW_USER, SAME_BASKET
from feat2vec.model.network.sequences import Sequences

MAX_CASES = 4000
MAX_SCORES = 200_000_000
"""Cases times items. With very many items, there are fewer cases."""
MAX_GIVEN = 3
"""Of a basket that is to be completed, so many items are given, or half."""

KNOWN_USERS, AGAIN = "known users", "known users, with what they had"
BASKETS = "the rest of a basket"
NEW_USERS, BY_ATTRIBUTES, NEW_ITEMS = "new users", "new users, by attributes", "new items"


@dataclass(frozen=True)
class Cases:
    histories: Sequences
    """Each case's history, as if of a user with the case's number."""
    users: Ints
    is_open: Mask
    first_targets: Sequences
    """The event that each case's context comes from."""
    truth: Bags
    candidates: Mask
    """The items that are ranked."""
    excludes_seen: bool

    def __len__(self) -> int:
        return len(self.users)

    def decayed(self, decay: float, likes_only: bool = True) -> Matrix:
        """Cases by items: how often each was had. An event n baskets ago counts decay ** n."""
        events, offsets = self.histories.events, self.histories.offsets
        baskets = np.cumsum(self.histories.starts != SAME_BASKET)
        weights = decay ** (baskets[offsets[events.users + 1] - 1] - baskets)
        bags = Bags(events.items, weights.astype(np.float32), offsets)
        counts = matrix(bags.keep((events.weights > 0) | (not likes_only)), self.histories.items)
        counts.sum_duplicates()
        return counts

    @cached_property
    def seen(self) -> Bags:
        return bags_of(self.decayed(1, likes_only=False))


def cases_of(
    trained: Sequences, held_out: Sequences, is_old_item: Mask, is_new_item: Mask
) -> dict[str, Cases]:
    """Held-out baskets are asked for in turn, each with all that came before, as in serving."""
    # Without a time, what is held out is one later basket.
    held_out.events.times[np.isneginf(held_out.events.times)] = np.finfo(float).min
    is_known = np.diff(trained.offsets) > 0
    events, is_held = _joined(trained, held_out.take(is_old_item[held_out.events.items]))
    baskets, stops = events.baskets()
    is_asked, is_first = is_held[stops - 1], events.starts[baskets] == NEW_USER
    is_new = ~is_known[events.events.users[baskets]]

    def cases(
        chosen: Mask, given: Ints | int = 0, excludes_seen: bool = True, as_guest: bool = False
    ) -> Cases:
        cuts = (baskets + given)[chosen]
        picked = _sample(len(cuts), events.items)
        cuts, lengths = cuts[picked], (stops[chosen] - cuts)[picked]
        targets = ranges(cuts, lengths)
        truth = Bags(
            events.events.items[targets], np.ones(len(targets), np.float32), offsets_of(lengths)
        )
        truth = truth.keep((events.events.weights[targets] > 0) & is_held[targets])
        users = events.events.users[cuts].astype(np.int64)
        starts = baskets[chosen][picked] if as_guest else events.offsets[users]
        return _cases(
            events, users, (starts, cuts), events.take(cuts), truth, is_old_item, excludes_seen
        )

    half = np.minimum((stops - baskets) // 2, MAX_GIVEN)
    given = np.where(is_first, half, 0)
    return {
        KNOWN_USERS: cases(is_asked & ~is_new),
        AGAIN: cases(is_asked & ~is_new, excludes_seen=False),
        BASKETS: cases(is_asked & (half > 0), half, as_guest=True),
        NEW_ITEMS: _new_item_cases(trained, held_out, is_new_item),
        NEW_USERS: cases(is_new & (~is_first | (given > 0)), given),
        BY_ATTRIBUTES: cases(is_new & is_first),
    }


def _joined(trained: Sequences, held_out: Sequences) -> tuple[Sequences, Mask]:
    """All events of the users who have held-out ones, in order, and which those are."""
    users = np.unique(held_out.events.users).astype(np.int64)
    earlier = trained.take(trained.latest(users, MAX_HISTORY)[0])
    events = Events.joined([earlier.events, held_out.events])
    is_held = np.arange(len(events.users)) >= len(earlier)
    shuffle = np.random.default_rng(0).random(len(is_held))
    order = np.lexsort((shuffle, is_held, events.times, events.users))
    rows = np.append(earlier.rows, held_out.rows)
    return Sequences(events, rows, trained.users, trained.items).take(order), is_held[order]


def _new_item_cases(trained: Sequences, held_out: Sequences, is_new_item: Mask) -> Cases:
    events = held_out.events
    is_wanted = is_new_item[events.items] & (events.weights > 0)
    wanted = held_out.take(is_wanted & (np.diff(trained.offsets) > 0)[events.users])
    first = np.flatnonzero(starts_of_runs(wanted.events.users))
    first = first[_sample(len(first), trained.items)]
    users = wanted.events.users[first].astype(np.int64)
    truth, spans = (
        bags_of(wanted.matrix()[users]),
        (trained.offsets[users], trained.offsets[users + 1]),
    )
    return _cases(trained, users, spans, wanted.take(first), truth, is_new_item, True)


def _cases(
    events: Sequences,
    users: Ints,
    spans: tuple[Ints, Ints],
    first_targets: Sequences,
    truth: Bags,
    candidates: Mask,
    excludes_seen: bool,
) -> Cases:
    """Keeps the cases that have something to find. `spans` bound their histories in `events`."""
    starts, ends = spans

    def histories(kept: Ints) -> Sequences:
        lengths = np.minimum(ends - starts, MAX_HISTORY)[kept]
        own = events.take(ranges(ends[kept] - lengths, lengths))
        numbers = np.repeat(np.arange(len(kept)), lengths)
        return Sequences(own.events._replace(users=numbers), own.rows, len(kept), events.items)

    wanted = matrix(truth, events.items)
    wanted.sum_duplicates()
    if excludes_seen:
        had = histories(np.arange(len(users)))
        seen = Bags(had.events.items, np.ones(len(had), np.float32), had.offsets)
        wanted = wanted - wanted.multiply(matrix(seen, events.items) > 0)
    kept = np.flatnonzero(np.diff(wanted.indptr))
    is_open = np.append(events.starts, NEW_USER)[ends[kept]] == SAME_BASKET
    return Cases(
        histories(kept),
        users[kept],
        is_open,
        first_targets.take(kept),
        bags_of(wanted[kept]),
        candidates,
        excludes_seen,
    )


def _sample(count: int, items: int) -> Ints:
    size = min(MAX_CASES, max(MAX_SCORES // max(items, 1), 200))
    return np.sort(np.random.default_rng(0).permutation(count)[:size])
