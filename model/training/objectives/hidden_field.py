"""The default objective for a catalogue: hide each field, and pick its value from the rest."""

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Ints
from feat2vec.model.extractors.sums import Linear, weighted_sums
from feat2vec.model.fields.encoders import Bins, Vocabulary
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.normalise import normalise
from feat2vec.model.network.towers import Tower, total
from feat2vec.model.training.objectives import Objective, Random
from feat2vec.model.training.objectives.softmax import softmax_loss
from feat2vec.model.training.optimiser import Damping

BATCH = 2048
TEMPERATURE = 0.07
TOKEN_DROPOUT = 0.4
MARGIN = 0.4
"""Rare values soon tell each other's records apart, and would then teach nothing more."""
PRIOR = 0.5
"""How much of a value's frequency its cosine should reflect."""
VARIETY_POWER = 0.6
SMOOTHING = 0.3


class HiddenField(Objective):
    learning_rate = 0.2

    def __init__(self, tower: Tower, data: Encoded, examples: Ints) -> None:
        super().__init__(examples, BATCH, is_minor=data.has_history)
        self._tower, self._data = tower, data
        self._names = list(data.table.embedded)
        # A picture or a vector is often all that a query brings, so it also answers by itself.
        self._dense = [n for n in self._names if isinstance(tower.extractors[n], Linear)]

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        bags = {name: self._data.bags[name].take(batch) for name in self._names}
        if len(bags) == 1:
            return self._halves_loss(self._names[0], bags[self._names[0]], random)
        shown = {}
        for name, whole in bags.items():
            is_tokens = isinstance(self._tower.encoding.encoders[name], Vocabulary)
            shown[name] = whole.thinned(TOKEN_DROPOUT, random) if is_tokens else whole
        vectors = self._tower.fields(shown)
        # Raw sums learn faster here than the unit vectors that are served, and serve as well.
        everything = total(vectors.values())
        present = sum(each.lengths > 0 for each in shown.values())
        losses = []
        for name, each in bags.items():
            usable = np.flatnonzero((each.lengths > 0) & (present > 1))
            losses.append(self._pick(name, everything - vectors[name], vectors[name], each, usable))
            for other in self._dense:
                if other != name:
                    usable = np.flatnonzero((each.lengths > 0) & (bags[other].lengths > 0))
                    losses.append(self._pick(name, vectors[other], vectors[name], each, usable))
        return total(losses)

    def _halves_loss(self, name: str, bags: Bags, random: Random) -> torch.Tensor:
        """With a single field, one half of a bag has to find the other."""
        coin = random.random(len(bags.rows)) < 0.5
        first, second = bags.keep(coin), bags.keep(~coin)
        extractor = self._tower.extractors[name]
        usable = np.flatnonzero((first.lengths > 0) & (second.lengths > 0))
        return self._pick(name, extractor.vectors(first), extractor.vectors(second), second, usable)

    def _pick(
        self, name: str, rest: torch.Tensor, own: torch.Tensor, bags: Bags, usable: Ints
    ) -> torch.Tensor:
        """The loss of picking each record's value among the distinct ones in the batch."""
        if not len(usable):
            return rest.new_zeros(())
        extractor = self._tower.extractors[name]
        if isinstance(self._tower.encoding.encoders[name], Bins):
            wanted = bags.take(usable)
            counts = np.bincount(wanted.rows, wanted.weights, extractor.size) + 1
            keys = extractor.vectors(Bags.singles(np.arange(extractor.size)))
        else:
            _, first, values, counts = np.unique(bags.signatures[usable], True, True, True)
            wanted, keys = (
                Bags.singles(values),
                own.index_select(0, extractor.tensor(usable[first])),
            )
        if len(usable) < len(rest):
            rest = rest.index_select(0, extractor.tensor(usable))
        # A field with many values says more about a record, and needs more teaching.
        variety = min(len(keys) / len(usable), 1)
        return variety**VARIETY_POWER * softmax_loss(  # type: ignore[no-any-return]
            normalise(rest, factor=1 / TEMPERATURE),
            normalise(keys),
            wanted,
            bias=-PRIOR * np.log(counts),
            margin=MARGIN * variety / TEMPERATURE,
        )

    @torch.no_grad()
    def finish(self, damping: Damping) -> None:
        """Draws each element of a list towards the specific values that it occurs with. A bag
        that is already placed well gives its elements no gradient, though each says something."""
        tower, fields = self._tower, self._data.table.embedded
        specific = {
            name: self._data.bags[name]
            for name, field in fields.items()
            if field.is_bag_of_categories
            if 0 < len(self._data.bags[name].rows) < 30 * len(tower.rows(name))
        }
        lists = [
            name
            for name, bags in specific.items()
            if len(bags.rows) > np.count_nonzero(bags.lengths)
        ]
        if len(specific) < 2 or not lists or self._data.has_history:
            return
        pulls = {name: torch.zeros_like(tower.rows(name)) for name in lists}
        for part in slices(len(self._data), 16_384):
            some = {
                name: bags.take(np.arange(part.start, part.stop)) for name, bags in specific.items()
            }
            vectors = {name: normalise(each) for name, each in tower.fields(some).items()}
            everything = total(vectors.values())
            for name, pull in pulls.items():
                rows, holders = some[name].transposed
                others = weighted_sums(normalise(everything - vectors[name]), holders)
                pull.index_add_(0, torch.from_numpy(rows), others)
        for name, change in pulls.items():
            table, bags = tower.rows(name), specific[name]
            share = SMOOTHING * (1 - np.count_nonzero(bags.lengths) / len(bags.rows))
            counts = torch.from_numpy(bags.counts(len(table))).clamp_min(1)[:, None]
            lengths = table.norm(dim=1, keepdim=True)
            change.mul_(share * lengths.mean() / counts**0.5)
            change.addcmul_(table, lengths.mean() / lengths - 1)
            table.add_(change.mul_(damping[table][:, None]) if table in damping else change)
