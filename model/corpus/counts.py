"""Rows of variables, each with how often it was observed: what the factorization machine fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.bags import Bags, Floats
from feat2vec.model.errors import Feat2VecError
from feat2vec.model.fields.category import Category
from feat2vec.model.fields.ref import parse_id

WORD, CONTEXT = "word", "context"

Vocabularies = Mapping[str, Sequence[str]]
"""The variables' names by field. They are numbered through all fields in turn."""


@dataclass(frozen=True)
class Counts:
    """A row's variables are those of two groups, such as two words with their tags."""

    vocabularies: Vocabularies
    groups: Bags
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    counts: Floats
    levels: Floats | None
    """For each group. A row's two add up to the log of the count that chance would give it."""


def first_variables(vocabularies: Vocabularies) -> dict[str, int]:
    return dict(zip(vocabularies, accumulate(map(len, vocabularies.values()), initial=0)))


def field_for(name: str) -> Category:
    return Category(ignore_case=name == WORD)


def is_addressable(name: str) -> bool:
    """Whether a request could name it, which rules out control characters and endless words."""
    try:
        return parse_id(name) == name
    except Feat2VecError:
        return False
