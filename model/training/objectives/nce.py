"""The paper's objective: noise-contrastive estimation, with its two-step sampler."""

import numpy as np
import torch
from torch.nn.functional import softplus

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Ints
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.towers import Tower, total
from feat2vec.model.schema import ModelSettings
from feat2vec.model.training.objectives import Objective, Random

BATCH = 1000


class ValueSampler:
    """The paper's Q2: samples a field's values in proportion to their count ** alpha."""

    def __init__(self, bags: Bags, alpha: float) -> None:
        present = np.flatnonzero(bags.lengths)
        _, first, value, counts = np.unique(bags.signatures[present], True, True, True)
        chances = counts**alpha / np.sum(counts**alpha)
        self.chance_of_record = np.ones(len(bags))
        self.chance_of_record[present] = chances[value]
        self._holders, self._cumulative = present[first], np.cumsum(chances)

    def draw(self, count: int, random: Random) -> Ints:
        """Samples values, and returns for each a record that has it."""
        drawn = self._cumulative.searchsorted(random.random(count) * self._cumulative[-1])
        return np.asarray(self._holders[drawn])


class Nce(Objective):
    learning_rate = 0.1
    min_steps = min_trial_steps = 1500

    def __init__(
        self,
        tower: Tower,
        data: Encoded,
        examples: Ints,
        settings: ModelSettings,
        is_auxiliary: bool = False,
    ) -> None:
        self._tower, self._negatives = tower, settings.negatives
        self._bags = {name: data.bags[name] for name in data.table.embedded}
        self._present = np.stack([bags.lengths > 0 for bags in self._bags.values()], axis=1)
        super().__init__(examples[self._present[examples].any(axis=1)], BATCH, is_auxiliary)
        sizes = [sum(p.numel() for p in tower.extractors[n].parameters()) for n in self._bags]
        self._field_odds = np.array(sizes, np.float64) ** settings.alpha1
        self.samplers = {name: ValueSampler(b, settings.alpha2) for name, b in self._bags.items()}

    def draw_fields(self, batch: Ints, random: Random) -> Ints:
        """The paper's Q1: samples one present field for each record, by parameter count."""
        cumulative = np.cumsum(self._present[batch] * self._field_odds, axis=1)
        threshold = random.random((len(batch), 1)) * cumulative[:, -1:]
        return np.asarray((cumulative <= threshold).sum(axis=1))

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        fields = self.draw_fields(batch, random)
        donors = np.zeros((len(batch), self._negatives), np.int64)
        for position, sampler in enumerate(self.samplers.values()):
            if len(chosen := np.flatnonzero(fields == position)):
                donors[chosen] = sampler.draw(donors[chosen].size, random).reshape(len(chosen), -1)
        return self.loss_given(batch, fields, donors)

    def loss_given(self, batch: Ints, fields: Ints, donors: Ints) -> torch.Tensor:
        """Record i's negatives take the value of field `fields[i]` from the records `donors[i]`."""
        tower, k = self._tower, self._negatives
        vectors = tower.fields({name: bags.take(batch) for name, bags in self._bags.items()})
        everything = total(vectors.values())
        # The sum over pairs of dot products, by the factorization machine's identity.
        squares = total(each.square().sum(1) for each in vectors.values())
        scores = (everything.square().sum(1) - squares) / 2 + tower.intercept
        losses = []
        for position, (name, own) in enumerate(vectors.items()):
            chosen, extractor = np.flatnonzero(fields == position), tower.extractors[name]
            if not len(chosen):
                continue
            rows, chances = extractor.tensor(chosen), self.samplers[name].chance_of_record
            swapped = extractor.vectors(self._bags[name].take(donors[chosen].ravel()))
            change = swapped.reshape(len(chosen), k, -1) - own[rows, None]
            false = scores[rows, None] + (change * (everything - own)[rows, None]).sum(2)
            true_noise, false_noise = (
                extractor.tensor(np.log(k * chances[records]).astype(np.float32))
                for records in (batch[chosen], donors[chosen])
            )
            losses.append(
                softplus(true_noise - scores[rows]).sum() + softplus(false - false_noise).sum()
            )
        return total(losses)
