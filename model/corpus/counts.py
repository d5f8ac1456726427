"""Rows of variables, each with how often it was observed: what the factorization machine fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.arrays.bags import Bags, tally
from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, Feat2VecError
from feat2vec.model.fields.category import Category
from feat2vec.model.fields.ref import parse_id

WORD, CONTEXT = "word", "context"

Numbers = NDArray[np.int32]
Vocabularies = Mapping[str, Sequence[str]]
"""The variables' names by field. They are numbered through all fields in turn."""


@dataclass(frozen=True)
class Counts:
    """A row's variables are those of two groups, such as two words with their tags."""

    vocabularies: Vocabularies
    groups: Bags
    left: Numbers
    right: Numbers
    counts: Floats
    levels: Floats | None
    """For each group. A row's two add up to the log of the count that chance would give it."""

    @property
    def variables(self) -> int:
        return sum(map(len, self.vocabularies.values()))

    def without_unused(self) -> "Counts":
        """A variable that is in no row would keep its random start, and seem to be known."""
        in_rows = tally(self.left, len(self.groups)) + tally(self.right, len(self.groups))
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
    """Whether a request could name it, which rules out control characters and endless words."""
    try:
        return parse_id(name) == name
    except Feat2VecError:
        return False
