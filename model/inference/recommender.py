"""Scores items for a user from their history and attributes. A user has no weights of their own.

A query is a vector, and an item's score is its inner product with the item's vector: the cosine of
their tastes, plus the item's popularity, which has a column of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.types import AnyArray, Floats, Ints
from feat2vec.model.inference.events import Events, starts_of_runs
from feat2vec.model.inference.pooling import Array, rescale, unit
from feat2vec.model.inference.table_model import TableModel
from feat2vec.model.records import Record
from feat2vec.model.schema import InteractionGroup

DECAYS = (1.0, 0.93, 0.7, 0.0)
"""A history is summed once for each of these. A basket that is n baskets old counts decay ** n."""
MAX_HISTORY = 1000
"""Only a user's latest so many interactions shape their vector."""
REPEAT_DECAY = 0.9
"""In the bonus for buying again, a purchase that is n baskets old counts this ** n."""
POOL_SLACK = 1e-6
"""Keeps the gradient finite where likes and dislikes cancel out."""
ALL_TIME_SHARE = 0.1
"""The share of all-time counts in recent popularity, which steadies rarely chosen items."""


class RecommenderSettings(NamedTuple):
    """What training measured of the data, or chose on held-out interactions."""

    typical_weights: list[float]
    """The median weight of each interactions table."""
    has_baskets: bool
    """Whether most interactions share their time with others of the same user."""
    mean_popularity: float
    """The mean of log(1 + count) over the items that were chosen."""
    popularity_weight: float
    half_life: float | None = None
    """Of popularity, in interactions. Counting those, not days, makes it immune to stray dates."""
    repeat_weight: float = 0.0
    basket_popularity: float = 1.0
    """A factor on popularity while a basket is being filled."""
    has_orders: bool = False
    """Whether one of several tables is mostly baskets, as purchases are beside views."""

    def strengths(self, events: Events) -> Floats:
        """Weights on a log scale where the typical one is 1, so that their unit does not matter."""
        typical = np.array(self.typical_weights, np.float32)[events.tables]
        return np.asarray(np.log2(1 + np.minimum(np.abs(events.weights), 1e6 * typical) / typical))

    def recent_counts(self, items: Ints, times: AnyArray, size: int) -> Floats:
        """How often each of `size` items was liked lately, scaled to the sum of all-time counts."""
        counts = np.bincount(items, minlength=size).astype(np.float32)
        if self.half_life is None or not len(items):
            return counts
        _, moment, per_moment = np.unique(times, return_inverse=True, return_counts=True)
        later = len(times) - np.cumsum(per_moment)
        weights = (0.5 ** (later / self.half_life))[moment]
        recent = np.bincount(items, weights / weights.mean(), size)
        return np.asarray(ALL_TIME_SHARE * counts + (1 - ALL_TIME_SHARE) * recent, np.float32)

    def popularity_scores(self, counts: Floats, priors: Floats) -> Floats:
        """What popularity adds to each item's score. `priors` are the counts that attributes
        predict for items that training saw no interaction of, and zero for the others."""
        return np.asarray(
            self.popularity_weight * (np.log1p(counts + priors) - self.mean_popularity)
        )


class UserVector(NamedTuple):
    vector: Floats
    """As wide as an item's vector. Without history or attributes, it ranks by popularity."""
    shares: Floats
    """The weight of each interaction's item vector in it, leaving the hidden layer aside."""


@dataclass
class Recommender:
    group: InteractionGroup
    items: TableModel
    users: TableModel | None
    """Embeds a user's attributes, if the table has any."""
    contexts: dict[str, TableModel]
    """For each interactions table with context fields."""
    parameters: dict[str, Floats]
    settings: RecommenderSettings

    @property
    def tables(self) -> tuple[str, ...]:
        return self.group.tables

    @property
    def width(self) -> int:
        """The taste columns, then the popularity column, padded to an even number for FAISS."""
        return self.items.dim + 2 - self.items.dim % 2

    def item_vectors(self, records: Sequence[Record], counts: Floats) -> Floats:
        """`records` hold their ids, and `counts` are from `RecommenderSettings.recent_counts`."""
        dim, encoding = self.items.dim, self.items.encoding
        vectors = np.zeros((len(records), self.width), np.float32)
        vectors[:, :dim] = tastes = self.items.embed(records, remember=True)
        id_name = str(encoding.table.id)
        ids, priors = encoding.encoders[id_name], np.zeros(len(records), np.float32)
        described = np.flatnonzero(tastes.any(axis=1)).tolist()
        new = [at for at in described if not ids.encode(records[at][id_name])[0]]
        if new:
            sums = self._popularity_model.field_vectors([records[at] for at in new], remember=True)
            priors[new] = predicted_counts(sums.sum(axis=(0, 2)), self.parameters)
        vectors[:, dim] = self.settings.popularity_scores(counts, priors)
        return vectors

    def user_vector(
        self,
        history: Events,
        item_vectors: Floats,
        is_open: bool,
        attributes: Record | Floats | None = None,
        context: Record | None = None,
        history_factor: float = 1,
    ) -> UserVector:
        """`history` is consolidated and at most `MAX_HISTORY` long, with a row of `item_vectors`
        for each event. `is_open` says that the user is still filling its last basket.
        `attributes` may be given as the vector that `users` makes of them."""
        dim, decays = self.items.dim, len(self._decay_table)
        inputs = np.zeros((len(self.parameters["mix"]), dim), np.float32)
        gains = self.parameters["gains"][history.tables, (history.weights < 0).view(np.int8)]
        weights = self._decay_table[:, _ages(history.times)] * (
            self.settings.strengths(history) * gains
        )
        inputs[:decays], inverse = rescale(weights @ item_vectors[:, :dim], POOL_SLACK)
        if history_factor != 1:
            inputs *= history_factor
        others = [inputs[decays - 1] * is_open] if self.group.is_timed else []
        if self.users:
            others.append(self._attributes_vector(self.users, attributes))
        if self.contexts:
            others.append(self._context_vector(context or {}))
        if others:
            inputs[decays:] = others
        vector = np.zeros(self.width, np.float32)
        vector[dim] = self.settings.basket_popularity if is_open else 1
        if inputs.any():
            vector[:dim] = unit(combine(inputs[None], self.parameters)[0])
        return UserVector(vector, (self.parameters["mix"][:decays] * inverse[:, 0]) @ weights)

    @staticmethod
    def _attributes_vector(users: TableModel, attributes: Record | Floats | None) -> Floats:
        if attributes is None:
            return np.zeros(users.dim, np.float32)
        return np.asarray(
            users.embed([attributes])[0] if isinstance(attributes, dict) else attributes
        )

    def _context_vector(self, context: Record) -> Floats:
        """From the first table that knows any of its values."""
        if not context:
            return np.zeros(self.items.dim, np.float32)
        for model in self.contexts.values():
            if (vector := model.embed([context])[0]).any():
                break
        return np.asarray(vector)

    @cached_property
    def _popularity_model(self) -> TableModel:
        """One number for each of the attributes' rows."""
        encoding = self.items.encoding.without_id()
        weights = dict.fromkeys(encoding.fields, 1.0)
        return TableModel(encoding, self.parameters["popularity"], weights, {}, {})

    @cached_property
    def _decay_table(self) -> Floats:
        """Shaped (decays, ages)."""
        return (decays_of(self.group)[:, None] ** np.arange(MAX_HISTORY)).astype(np.float32)


def decays_of(group: InteractionGroup) -> Floats:
    return np.array(DECAYS if group.is_timed else DECAYS[:1], np.float32)


def combine(
    inputs: Array,
    parameters: Mapping[str, Array],
    dropout: Callable[[Array], Array] = lambda hidden: hidden,
) -> Array:
    """From `inputs` shaped (users, inputs, dim) to a direction for each user: a weighted sum, plus
    one hidden layer. Runs on NumPy arrays and torch tensors."""
    hidden = inputs.reshape(len(inputs), -1) @ parameters["hidden"] + parameters["hidden_bias"]
    linear = parameters["mix"] @ inputs + parameters["output_bias"]
    direction: Array = linear + dropout(hidden.clip(0, None)) @ parameters["output"]
    return direction


def predicted_counts(sums: Floats, parameters: Mapping[str, Floats]) -> Floats:
    """How often to expect new items to be chosen. `sums` adds up the rows of `popularity` for each
    item's attributes."""
    return np.asarray(np.expm1(np.clip(sums + parameters["popularity_bias"], 0, 20)))


def repeat_counts(history: Events) -> tuple[AnyArray, Floats]:
    """The items that one user liked, and for each the log of its decayed count. An item's score
    gains `repeat_weight` times that."""
    liked = history.weights > 0
    items, position = np.unique(history.items[liked], return_inverse=True)
    counts = np.bincount(position, REPEAT_DECAY ** _ages(history.times)[liked])
    return items, np.log1p(counts).astype(np.float32)


def _ages(times: AnyArray) -> Ints:
    """For each of one user's events, the number of later baskets."""
    baskets = starts_of_runs(times).cumsum()
    return np.asarray(baskets[-1:] - baskets)
