"""The default objective for a catalogue: mask each field and predict it from the others."""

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
from feat2vec.model.training.objectives.resampled_softmax import resampled_softmax_loss
from feat2vec.model.training.objectives.softmax import softmax_loss
from feat2vec.model.training.optimiser import LrScales

BATCH = 1024
TEMPERATURE = 0.07
TOKEN_DROPOUT = 0.4
MARGIN = 0.4
"""The softmax margin. Without it, rare values are soon separated and stop giving gradient."""
FREQUENCY_BIAS = 0.5
"""The weight of the log-frequency bias, which makes cosines partly reflect a value's frequency."""
DISTINCT_RATIO_POWER = 0.6
SMOOTHING = 0.5
MAX_EXACT_KEYS = 256
"""With more distinct values in a batch, a CPU estimates the softmax's gradient."""


class HiddenField(Objective):
    learning_rate = 0.2

    def __init__(self, tower: Tower, data: Encoded, examples: Ints, is_auxiliary: bool) -> None:
        super().__init__(examples, BATCH, is_auxiliary)
        self._tower, self._data = tower, data
        self._names = tower.informative_fields
        # A query often has only an image or a vector, so each also predicts the others alone.
        self._dense = [n for n in self._names if isinstance(tower.extractors[n], Linear)]

    def loss(self, batch: Ints, random: Random) -> torch.Tensor:
        bags = {name: self._data.bags[name].take(batch) for name in self._names}
        if len(bags) == 1:
            return self._halves_loss(self._names[0], bags[self._names[0]], random)
        shown = {}
        for name, whole in bags.items():
            is_tokens = isinstance(self._tower.encoding.encoders[name], Vocabulary)
            shown[name] = whole.dropout(TOKEN_DROPOUT, random) if is_tokens else whole
        vectors = self._tower.fields(shown)
        # Unnormalised sums train faster than serving's pooling, with the same quality.
        everything = total(vectors.values())
        present = sum(each.lengths > 0 for each in shown.values())
        losses = []
        for name, each in bags.items():
            usable = np.flatnonzero((each.lengths > 0) & (present > 1))
            own = vectors[name]
            losses.append(self._field_loss(name, everything - own, own, each, usable, random))
            for other in self._dense:
                if other != name:
                    usable = np.flatnonzero((each.lengths > 0) & (bags[other].lengths > 0))
                    losses.append(self._field_loss(name, vectors[other], own, each, usable, random))
        return total(losses)

    def _halves_loss(self, name: str, bags: Bags, random: Random) -> torch.Tensor:
        """For a table with one field: a random half of its tokens predicts the other half."""
        coin = random.random(len(bags.rows)) < 0.5
        first, second = bags.keep(coin), bags.keep(~coin)
        extractor = self._tower.extractors[name]
        usable = np.flatnonzero((first.lengths > 0) & (second.lengths > 0))
        return self._field_loss(
            name, extractor.vectors(first), extractor.vectors(second), second, usable, random
        )

    def _field_loss(
        self,
        name: str,
        rest: torch.Tensor,
        own: torch.Tensor,
        bags: Bags,
        usable: Ints,
        random: Random,
    ) -> torch.Tensor:
        """Softmax loss of predicting each record's value among the batch's distinct values."""
        if not len(usable):
            return rest.new_zeros(())
        extractor = self._tower.extractors[name]
        if is_binned := isinstance(self._tower.encoding.encoders[name], Bins):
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
        # Fields with many distinct values are more informative, so their loss weighs more.
        distinct_ratio = min(len(keys) / len(usable), 1)
        queries, keys = normalise(rest, factor=1 / TEMPERATURE), normalise(keys)
        bias, margin = -FREQUENCY_BIAS * np.log(counts), MARGIN * distinct_ratio / TEMPERATURE
        if len(keys) > MAX_EXACT_KEYS and keys.is_cpu and not is_binned:
            loss = resampled_softmax_loss(queries, keys, wanted.rows, bias, margin, random)
        else:
            loss = softmax_loss(queries, keys, wanted, bias, margin)
        return loss * float(distinct_ratio**DISTINCT_RATIO_POWER)

    @torch.no_grad()
    def finish(self, lr_scales: LrScales) -> None:
        """Moves each list element's embedding towards the high-cardinality categories that it
        co-occurs with. Training alone gives it no gradient once its list as a whole fits well."""
        tower, fields = self._tower, self._data.table.embedded
        specific = {
            name: self._data.bags[name]
            for name, field in fields.items()
            if field.is_bag_of_categories and name in self._names
            if 0 < len(self._data.bags[name].rows) < 30 * len(tower.rows(name))
        }
        lists = [
            name
            for name, bags in specific.items()
            if len(bags.rows) > np.count_nonzero(bags.lengths)
        ]
        if len(specific) < 2 or not lists or self.is_auxiliary:
            return
        pulls = {name: torch.zeros_like(tower.rows(name)) for name in lists}
        for part in slices(len(self._data), 16_384):
            some = {
                name: bags.take(np.arange(part.start, part.stop)) for name, bags in specific.items()
            }
            vectors = {name: normalise(each) for name, each in tower.fields(some).items()}
            everything = total(vectors.values())
            for name, pull in pulls.items():
                rows, records_by_row = some[name].transposed
                others = weighted_sums(normalise(everything - vectors[name]), records_by_row)
                pull.index_add_(0, torch.from_numpy(rows), others)
        for name, change in pulls.items():
            table, bags = tower.rows(name), specific[name]
            strength = SMOOTHING * (1 - np.count_nonzero(bags.lengths) / len(bags.rows))
            counts = torch.from_numpy(bags.counts(len(table))).clamp_min(1)[:, None]
            lengths = table.norm(dim=1, keepdim=True)
            change.mul_(strength * lengths.mean() / counts**0.5)
            change.addcmul_(table, lengths.mean() / lengths - 1)
            table.add_(change.mul_(lr_scales[table][:, None]) if table in lr_scales else change)
