"""Co-occurrence counts: the training data of the factorization machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.arrays.bags import Bags, bincount
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.errors import BadInput, Feat2VecError
from feat2vec.model.fields.category import Category
from feat2vec.model.fields.ref import parse_id

WORD, CONTEXT = "word", "context"

Numbers = NDArray[np.int32]
Vocabularies = Mapping[str, Sequence[str]]
"""The variables' names by field. Variables are numbered consecutively across fields."""


@dataclass(frozen=True)
class Counts:
    """Row i says that the groups `left[i]` and `right[i]` co-occur `counts[i]` times. A group is a
    bag of variables, such as a word and its tags."""

    vocabularies: Vocabularies
    groups: Bags
    left: Numbers
    right: Numbers
    counts: Floats
    log_marginals: Floats | None
    """By group. A row's left and right values sum to its log count expected by chance."""
    occurrences: Ints | None = None
    """How often each group is in the corpus. None if the groups are whole rows, as libFM's."""

    @property
    def variables(self) -> int:
        return sum(map(len, self.vocabularies.values()))

    @property
    def spans(self) -> dict[str, slice]:
        """The numbers of each field's variables."""
        ends = accumulate(map(len, self.vocabularies.values()), initial=0)
        return dict(zip(self.vocabularies, starmap(slice, pairwise(ends))))

    def without_unused(self) -> "Counts":
        """Drops variables that are in no row, as they would be served with untrained vectors."""
        in_rows = bincount(self.left, len(self.groups)) + bincount(self.right, len(self.groups))
        is_used = self.groups.counts(self.variables, np.flatnonzero(in_rows)) > 0
        if is_used.all():
            return self
        numbers, flags = (np.cumsum(is_used) - 1).astype(np.int32), iter(is_used.tolist())
        kept = {
            field: [n for n in names if next(flags)] for field, names in self.vocabularies.items()
        }
        if not kept[WORD]:
            raise BadInput("no row of counts names a word")
        used = (
            part.keep(is_used[part.rows]) for part in self.groups.parts(np.arange(len(self.groups)))
        )
        groups = Bags.joined(replace(part, rows=numbers[part.rows]) for part in used)
        return replace(self, vocabularies=kept, groups=groups)


def variable_numbers(vocabularies: Vocabularies) -> dict[str, dict[str, int]]:
    numbers = count()
    return {field: dict(zip(names, numbers)) for field, names in vocabularies.items()}


def field_for(name: str) -> Category:
    return Category(ignore_case=name == WORD)


def is_addressable(name: str) -> bool:
    """Whether the name is a valid id: not too long, and without control characters."""
    try:
        return parse_id(name) == name
    except Feat2VecError:
        return False
