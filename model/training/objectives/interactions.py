"""Trains a recommender: at points in users' histories, predict what they chose next.

Interactions with the same time are a basket, and a table without a time is one basket. A query
lies before a basket and predicts all of it, or within a shuffled basket and predicts its rest.
"""

import math

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags, offsets_of, ranges
from feat2vec.model.arrays.types import Floats, Ints, Mask
from feat2vec.model.inference.recommender import (
    MAX_HISTORY,
    RecommenderSettings,
)
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.recommender import RecommenderNetwork
from feat2vec.model.network.scan import NEW_USER, SAME_BASKET
from feat2vec.model.network.sequences import Queries, Sequences, context_bags
from feat2vec.model.schema import InteractionGroup
from feat2vec.model.training.objectives import Objective, Random
from feat2vec.model.training.objectives.sampled_softmax import sampled_softmax_loss

BATCH_QUERIES, BATCH_EVENTS = 2048, 8192
MIN_NEGATIVES, MAX_NEGATIVES, BATCH_SCORES = 768, 4096, 1_500_000
"""A batch with few queries affords more negatives."""
NEGATIVE_POWER = 0.5
"""Negatives are drawn by their count to this power."""
MIN_TIMED_STEPS = 500
"""Minimum steps of a trial with a time: the hidden layer learns order and baskets slowly."""
MAX_BASKETS = 200
"""Only a user's latest so many baskets are predicted. Earlier ones are just history."""
CUTS_PER_BASKET = 2
MAX_TARGETS = 64
BASKET_POWER = 0.35
"""A query with n targets counts as n ** this queries."""
TEMPERATURE = 0.1
POPULARITY_SHARE = 0.6
"""The share of log popularity that the logits are given. The vectors learn the rest."""
UNTIMED_POPULARITY_SHARE = 0.78
"""Without a time, the share that serving starts from. More than in training ranks better."""
ID_DROPOUT, RARE_ID_DROPOUT, RARE_COUNT = 0.1, 0.3, 50
"""The chance that an item loses its id in a batch, so that attributes alone can embed a new one.
The second is added for an item that nobody chose, and half of it for one that so many did."""
REPEAT_TARGET_WEIGHT = 0.2
"""A target that the user has had counts less, as the bonus for buying again predicts it. Within a
basket it counts in full, as it shows what goes together."""
HISTORY_WEIGHT = 4.0
"""A basket of repeats alone has no new item to learn from. It draws the user to their earlier
likes instead, so that they get more of the kinds that they have."""
COMMON_REORDERS = 0.2
"""Below this share of the queries, such baskets are rather chance, and draw less."""
GUEST_SHARE, RESTART_CHANCE = 0.25, 0.15
"""A share of users stand in for visitors with short histories: theirs is cleared before every
basket and, in data with few baskets, by chance before a single interaction."""


def default_settings(sequences: Sequences, group: InteractionGroup) -> RecommenderSettings:
    likes, counts, tables = sequences.likes, sequences.counts, len(group.tables)
    weights = (likes.weights[likes.tables == table] for table in range(tables))
    continues = sequences.starts == SAME_BASKET
    is_in_basket = continues | np.append(continues[1:], False)
    in_baskets = np.bincount(sequences.events.tables[is_in_basket], minlength=tables)
    per_table = np.bincount(sequences.events.tables, minlength=tables)
    share = POPULARITY_SHARE if group.is_timed else UNTIMED_POPULARITY_SHARE
    return RecommenderSettings(
        typical_weights=[float(np.median(own)) if len(own) else 1.0 for own in weights],
        has_baskets=bool(2 * np.count_nonzero(continues) > len(sequences)),
        has_orders=tables > 1 and bool((2 * in_baskets > per_table).any()),
        mean_popularity=float(np.log1p(counts).sum() / max(np.count_nonzero(counts), 1)),
        popularity_weight=TEMPERATURE * share,
    )


class Interactions(Objective):
    learning_rate = 0.05
    dense_learning_rate = 0.002
    anneals = True
    patience = 3

    def __init__(
        self, network: RecommenderNetwork, sequences: Sequences, data: dict[str, Encoded]
    ) -> None:
        self._network, self._sequences, self._data = network, sequences, data
        self._items, self._users = data[network.group.items], data[network.group.users]
        self._has_side_inputs = bool(network.users or network.contexts)
        lengths = np.diff(sequences.offsets)
        is_useful = lengths >= (1 if self._has_side_inputs else 2)
        is_useful &= np.bincount(sequences.likes.users, minlength=len(lengths)) > 0
        super().__init__(np.flatnonzero(is_useful), BATCH_QUERIES)

        if network.group.is_timed:
            self.min_trial_steps = MIN_TIMED_STEPS

        starts, stops = _latest_baskets(sequences)
        queries = len(starts) + np.minimum(stops - starts - 1, CUTS_PER_BASKET).sum()
        queries -= 0 if self._has_side_inputs else np.count_nonzero(lengths)
        needed = math.ceil(max(queries / BATCH_QUERIES, len(sequences) / BATCH_EVENTS))
        self.steps = max(min(max(self.steps, needed), len(self.examples)), 1)
        negatives = BATCH_SCORES * self.steps // max(queries, 1)
        self._negatives = int(np.clip(negatives, MIN_NEGATIVES, MAX_NEGATIVES))

        self._popularity = np.log1p(sequences.counts).astype(np.float32)
        rarity = RARE_COUNT / (RARE_COUNT + sequences.counts)
        self._id_dropout = (ID_DROPOUT + RARE_ID_DROPOUT * rarity).astype(np.float32)
        chances = (sequences.counts + 1.0) ** NEGATIVE_POWER
        self._chances = chances / chances.sum()
        self._cumulative = np.cumsum(self._chances)
        # Purchases are rarer than views, and each says more.
        per_table = np.bincount(sequences.likes.tables, minlength=len(network.group.tables)) + 1
        self._table_weights = np.sqrt(per_table.max() / per_table).astype(np.float32)

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        network, history = self._network, self._shuffled_history(batch, random)
        ends, stops = self._cuts(history, random)
        queries, targets = self._queries(history, ends, stops)
        if not len(targets.rows):
            return torch.zeros(())
        negatives, corrections = self._draw_negatives(random)
        items, place = np.unique(np.append(history.events.items, negatives), return_inverse=True)
        of_events, of_negatives = place[: len(history)], place[len(history) :]
        id_dropout = network.tensor(self._id_dropout[items, None])
        # A small catalogue is in every batch whole, and its bags then keep their transposes.
        bags = self._items.bags if len(items) == len(self._items) else self._items.take(items)
        vectors = network.items.records(bags, id_dropout)
        chosen = vectors.index_select(0, network.tensor(of_events))
        users = network.user_vectors(queries, chosen, self._users)
        seen_cells, is_repeat = _seen(queries, stops, targets, of_events, of_negatives)
        targets.weights[is_repeat & ~queries.is_open[targets.bag_indices]] *= REPEAT_TARGET_WEIGHT
        # What a user has had is no negative, or the kinds that they buy only once would sink.
        loss = sampled_softmax_loss(
            users / TEMPERATURE,
            vectors,
            network.tensor(POPULARITY_SHARE * self._popularity[items]),
            Bags(of_events[targets.rows].astype(np.int32), targets.weights, targets.offsets),
            (of_negatives, corrections),
            seen_cells,
        )
        is_reorder = _is_reorder(queries, targets, is_repeat)
        if not is_reorder.any():
            return loss
        earlier = _draw_earlier(queries, random)
        is_drawn = network.tensor(is_reorder & (history.events.weights[earlier] > 0))
        cosines = (users * chosen.detach().index_select(0, network.tensor(earlier))).sum(1)
        weight = HISTORY_WEIGHT * min(float(is_reorder.mean()) / COMMON_REORDERS, 1)
        return loss - weight / TEMPERATURE * (cosines * is_drawn).sum()

    def _shuffled_history(self, users: Ints, random: Random) -> Sequences:
        positions, lengths = self._sequences.latest(users, 2 * MAX_HISTORY)
        baskets = np.cumsum(self._sequences.take(positions).starts != SAME_BASKET)
        history = self._sequences.take(positions[np.argsort(baskets + random.random(len(baskets)))])
        restarts = np.repeat(random.random(len(users)) < GUEST_SHARE, lengths)
        if not self._network.settings.has_baskets:
            opens_basket = np.append(history.starts[1:] == SAME_BASKET, False)
            restarts &= opens_basket | (random.random(len(history)) < RESTART_CHANCE)
        history.starts[restarts & (history.starts != SAME_BASKET)] = NEW_USER
        return history

    def _queries(self, history: Sequences, ends: Ints, stops: Ints) -> tuple[Queries, Bags]:
        """The queries, and for each its targets as positions in `history`."""
        lengths = np.minimum(stops - ends, MAX_TARGETS)
        positions, events = ranges(ends, lengths), history.events
        weights = self._network.settings.strengths(events) * self._table_weights[events.tables]
        shares = np.repeat((stops - ends) ** BASKET_POWER / lengths, lengths).astype(np.float32)
        targets = Bags(positions.astype(np.int32), weights[positions] * shares, offsets_of(lengths))
        is_target = events.weights[positions] > 0
        group = self._network.group
        for bags in context_bags(group, self._data, history).values():
            for signatures in (each.signatures for each in bags.values()):
                is_target &= signatures[positions] == signatures[ends][targets.bag_indices]
        queries = Queries(
            history,
            users=events.users[ends].astype(np.int64),
            ends=ends,
            has_history=history.starts[ends] != NEW_USER,
            is_open=history.starts[ends] == SAME_BASKET,
            contexts=context_bags(group, self._data, history.take(ends)),
        )
        return queries, targets.keep(is_target)

    def _cuts(self, history: Sequences, random: Random) -> tuple[Ints, Ints]:
        """Sorted positions at which to predict, and the end of the basket that each lies in."""
        starts, stops = _latest_baskets(history)
        is_asked = (history.starts[starts] != NEW_USER) | self._has_side_inputs
        cuts = [starts[is_asked]]
        for number in range(CUTS_PER_BASKET):
            is_long = stops - starts > number + 1
            sizes, chance = (stops - starts)[is_long], random.random(np.count_nonzero(is_long))
            # In turn, 40 to 95% of a basket is given, or a few items (log-uniform) as of a visitor.
            given = sizes**chance if number % 2 else 1 + (sizes - 1) * (0.4 + 0.55 * chance)
            cuts.append(starts[is_long] + np.clip(given.astype(np.int64), 1, sizes - 1))
        ends = np.sort(np.concatenate(cuts))
        return ends, stops[starts.searchsorted(ends, "right") - 1]

    def _draw_negatives(self, random: Random) -> tuple[Ints, Floats]:
        """Distinct items, and the log of how many items each stands for."""
        if len(self._chances) <= self._negatives:
            return np.arange(len(self._chances)), np.zeros(len(self._chances), np.float32)
        steps = (np.arange(self._negatives) + random.random(self._negatives)) / self._negatives
        drawn = self._cumulative.searchsorted(steps * self._cumulative[-1])
        items, repeats = np.unique(drawn, return_counts=True)
        return items, np.log(repeats / (self._negatives * self._chances[items])).astype(np.float32)


def _latest_baskets(sequences: Sequences) -> tuple[Ints, Ints]:
    """Where each of the users' latest `MAX_BASKETS` baskets starts and stops."""
    starts, stops = sequences.baskets()
    users, later = sequences.events.users[starts], np.arange(len(starts)) + MAX_BASKETS
    is_latest = users != np.append(users, -1)[np.minimum(later, len(starts))]
    return starts[is_latest], stops[is_latest]


def _is_reorder(queries: Queries, targets: Bags, is_repeat: Mask) -> Mask:
    """Whether a query asks for a whole basket, of which the user has had every item."""
    new_targets = np.bincount(targets.bag_indices, ~is_repeat, len(targets))
    return np.asarray(~queries.is_open & (targets.lengths > 0) & (new_targets == 0))


def _draw_earlier(queries: Queries, random: Random) -> Ints:
    """For each query, a random position in its history, or its own if it has none."""
    firsts = np.flatnonzero(queries.history.starts == NEW_USER)
    first = firsts[firsts.searchsorted(queries.ends, "right") - 1]
    return first + ((queries.ends - first) * random.random(len(first))).astype(np.int64)


def _seen(
    queries: Queries, stops: Ints, targets: Bags, items: Ints, negatives: Ints
) -> tuple[Ints, Mask]:
    """The cells of queries by `negatives` whose item is in the query's history or in its basket,
    which ends at `stops`, and which targets are in the history. `items` has each event's item,
    numbered like `negatives`."""
    user = np.cumsum(queries.history.starts == NEW_USER)
    size = max(items.max(), negatives.max()) + 1
    _, first, pair = np.unique(user * size + items, return_index=True, return_inverse=True)
    is_repeat = first[pair[targets.rows]] < queries.ends[targets.bag_indices]
    columns = np.full(size, -1)
    columns[negatives] = np.arange(len(negatives))
    first = first[columns[items[first]] >= 0]
    start = stops.searchsorted(first, "right")
    counts = user[queries.ends].searchsorted(user[first], "right") - start
    cells = ranges(start, counts) * len(negatives) + np.repeat(columns[items[first]], counts)
    return cells, is_repeat
