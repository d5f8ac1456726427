"""Measures whether records that share a value in one field are alike in the others."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import Ints
from feat2vec.model.fields.encoders import Bins, Components
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, features, unit_rows

MAX_RECORDS = 20_000
MIN_PAIRS = 400
"""With fewer pairs of records that share a value, finding no agreement proves nothing."""
SIGNIFICANT_Z = 4.0


class Agreement(NamedTuple):
    lift: float
    """0 if such records are no more alike than random ones, and 1 if they are equal."""
    is_noise: bool
    """Whether there were enough pairs to tell, and no other field or interaction agreed."""


def measure_agreement(
    encoding: Encoding, data: Encoded, choosers: Matrix | None
) -> dict[str, Agreement]:
    """`choosers` has a row for each record, with the users who chose it."""
    random = np.random.default_rng(0)
    sample = np.sort(random.permutation(len(data))[:MAX_RECORDS])
    bags = {name: data.bags[name].take(sample) for name in data.table.embedded}
    matrices = {name: features(own, encoding.encoders[name]) for name, own in bags.items()}
    found = {}
    for name, own in bags.items():
        encoder = encoding.encoders[name]
        if isinstance(encoder, Components):
            continue
        one, other = _pairs(
            own.keep(own.weights >= 0.5) if isinstance(encoder, Bins) else own, random
        )
        others = (rows for key, rows in matrices.items() if key != name)
        tests = [test for rows in others if (test := _test(rows, one, other, random))]
        lift = float(np.mean([lift for lift, _ in tests])) if tests else 0.0
        if choosers is not None:
            tests += filter(None, [_test(unit_rows(choosers[sample]).tocsr(), one, other, random)])
        has_power = len(one) >= MIN_PAIRS and bool(tests)
        found[name] = Agreement(
            max(lift, 0), has_power and max(z for _, z in tests) < SIGNIFICANT_Z
        )
    return found


def noise_fields(encoding: Encoding, agreements: Mapping[str, Agreement]) -> frozenset[str]:
    """Text is never noise, nor is a field with a `weight` in the config. If no field agrees with
    any other, none is preferred."""
    if all(each.is_noise for each in agreements.values()):
        return frozenset()
    fields = encoding.fields
    return frozenset(
        name
        for name, agreement in agreements.items()
        if agreement.is_noise and not fields[name].is_text and fields[name].weight is None
    )


def _pairs(bags: Bags, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Pairs each record with a random other one that has its rarest shared token."""
    tokens, holders = bags.transposed
    token = tokens.searchsorted(bags.rows)
    counts = holders.lengths[token]
    shared = np.flatnonzero(counts > 1)
    by_rarity = shared[np.argsort(counts[shared], kind="stable")]
    records, first = np.unique(bags.bag_indices[by_rarity], return_index=True)
    rarest = token[by_rarity[first]]
    others = holders.rows[holders.offsets[rarest] + random.integers(holders.lengths[rarest])]
    # Each pair once, as a repeat would count a coincidence twice.
    pairs = np.unique(np.sort([records, others], axis=0)[:, records != others], axis=1)
    return pairs[0], pairs[1]


def _test(
    rows: Matrix, one: Ints, other: Ints, random: np.random.Generator
) -> tuple[float, float] | None:
    """The lift of the pairs' similarity over that of shuffled pairs, and its z-score."""
    present = np.diff(rows.indptr) > 0
    both = present[one] & present[other]
    if np.count_nonzero(both) < 20:
        return None
    left, right = rows[one[both]], other[both]
    paired, shuffled = (
        left.multiply(rows[partners]).sum(axis=1) for partners in (right, random.permutation(right))
    )
    gain, error = (
        paired.mean() - shuffled.mean(),
        np.sqrt((paired.var() + shuffled.var()) / len(right)),
    )
    return gain / max(1 - shuffled.mean(), 1e-3), gain / max(error, 1e-6)
