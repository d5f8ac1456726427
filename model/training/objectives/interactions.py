"""Who chose what: each actor (a user) picks all that it chose (items) in one softmax."""

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Ints
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.normalise import normalise
from feat2vec.model.network.towers import Network, total
from feat2vec.model.training.objectives import Objective, Random
from feat2vec.model.training.objectives.softmax import KeySampler, softmax_loss

ACTORS = 512
CHOICES = 4096
"""In a batch, when the softmax is sampled."""
FULL_SOFTMAX_UP_TO = 5_000
TEMPERATURE = 0.18
ID_DROPOUT = 0.5
"""The share of records that lose their id in a batch, so that attributes learn to stand in."""
ACTIVITY_POWER = 0.4
"""An actor with n choices counts as n ** (1 - this)."""


class Interactions(Objective):
    learning_rate = 0.1
    min_steps = 400

    def __init__(self, network: Network, name: str, data: dict[str, Encoded]) -> None:
        own = self._own = data[name]
        self._context = network.towers[name]
        self._refs = own.table.roles
        self._actors, self._items = (data[own.table.refs[ref]] for ref in self._refs)
        self._actor_tower, self._item_tower = (
            network.towers[own.table.refs[r]] for r in self._refs
        )

        choices = own.choices(len(self._actors), len(self._items))
        counts = choices.lengths
        share = (np.maximum(counts, 1) ** -ACTIVITY_POWER).astype(np.float32)
        self._choices = Bags(
            choices.rows, choices.weights * share[choices.bag_indices], choices.offsets
        )
        super().__init__(np.flatnonzero(counts), ACTORS)

        self._sampler = None
        if len(self._items) > FULL_SOFTMAX_UP_TO:
            self.steps = min(max(self.steps, len(choices.rows) // CHOICES), len(self.examples))
            choosers = np.bincount(choices.rows, minlength=len(self._items))
            self._sampler = KeySampler(choosers, max(self.steps, 1))
        self._with_context = own.resolved if own.bags else None

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        wanted = self._choices.take(batch)
        actors = self._actor_tower.records(self._actors.take(batch), ID_DROPOUT)
        if self._with_context is not None:
            rows = random.choice(self._with_context, len(batch))
            situated, their_choices = self._in_context(rows)
            actors, wanted = torch.cat([actors, situated]), wanted + their_choices
        bags, bias = self._items.bags, np.zeros(1, np.float32)
        if self._sampler:
            among, wanted, log_probs = self._sampler.sample(wanted, random)
            bags, bias = self._items.take(among), -log_probs
        items = self._item_tower.records(bags, ID_DROPOUT)
        return softmax_loss(actors / TEMPERATURE, items, wanted, bias)

    def _in_context(self, rows: Ints) -> tuple[torch.Tensor, Bags]:
        """Single interactions, each asked with its context fields added to its actor."""
        actor_rows, item_rows = (self._own.refs[ref][rows] for ref in self._refs)
        actors = self._actor_tower.records(self._actors.take(actor_rows), ID_DROPOUT)
        context = self._context.parts(self._own.take(rows))
        return normalise(actors + total(context.values())), Bags.singles(item_rows)
