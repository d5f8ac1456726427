"""Measures whether records that are alike in one field are alike in the others."""

from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray, Ints
from feat2vec.model.fields.encoders import Components
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, features, unit_rows

MAX_RECORDS = 20_000
MIN_RECORDS = 500
"""With fewer records, finding no agreement proves nothing."""
VARIANCE_RECORDS = 1500
MIN_SHARING_PAIRS = 100
SIGNIFICANT_Z = 6.0


class Agreement(NamedTuple):
    text_lifts: dict[str, float]
    """For each text: 0 if records that share a rare word are no more alike in their other fields
    than random ones, and 1 if they are equal."""
    noise: frozenset[str]
    """The categories and numbers that are independent of all other fields and of interactions."""


def measure_agreement(encoding: Encoding, data: Encoded, choosers: Matrix | None) -> Agreement:
    """`choosers` has a row for each record, with the users who chose it."""
    random, fields = np.random.default_rng(0), data.table.embedded
    sample = random.permutation(len(data))[:MAX_RECORDS]
    bags = {name: data.bags[name].take(sample) for name in fields}
    matrices = {name: features(own, encoding.encoders[name]) for name, own in bags.items()}
    noise: frozenset[str] = frozenset()
    if len(data) >= MIN_RECORDS:
        noise = _noise(encoding, matrices, None if choosers is None else choosers[sample])
    lifts = {}
    for name, field in fields.items():
        if field.is_bag_of_words:
            pairs = _rare_token_pairs(bags[name], random)
            others = (rows for key, rows in matrices.items() if key not in {name, *noise})
            found = [lift for rows in others if (lift := _lift(rows, *pairs, random)) is not None]
            lifts[name] = max(sum(found) / max(len(found), 1), 0)
    return Agreement(lifts, noise)


def _noise(
    encoding: Encoding, matrices: dict[str, Matrix], choosers: Matrix | None
) -> frozenset[str]:
    fields = encoding.table.embedded
    kernels = {name: _Kernel(rows) for name, rows in matrices.items()}
    chosen = [] if choosers is None else [_Kernel(unit_rows(choosers).tocsr())]
    noise = set()
    for name, field in fields.items():
        is_dense = isinstance(encoding.encoders[name], Components)
        if field.is_text or is_dense or field.weight is not None or not kernels[name].has_power:
            continue
        others = [k for k in (*kernels.values(), *chosen) if k.has_power and k is not kernels[name]]
        if others and all(kernels[name].z_score(other) < SIGNIFICANT_Z for other in others):
            noise.add(name)
    # If no two fields agree, the data gives no reason to prefer any.
    has_agreement = len(fields) - len(noise) >= (1 if chosen else 2)
    return frozenset(noise if has_agreement else ())


class _Kernel:
    """The similarities of all pairs of records in one field, for the Hilbert-Schmidt independence
    criterion (HSIC), in the unbiased form that leaves out each record's similarity to itself."""

    def __init__(self, rows: Matrix) -> None:
        self._rows = rows.astype(np.float64)
        self._diagonal = self._rows.multiply(self._rows).sum(axis=1)
        self._sums = self._rows @ self._rows.sum(axis=0) - self._diagonal
        sample = rows[:VARIANCE_RECORDS]
        is_narrow = sample.shape[1] <= VARIANCE_RECORDS  # the product is then nearly full
        similarities = sample @ sample.T.toarray() if is_narrow else (sample @ sample.T).toarray()
        np.fill_diagonal(similarities, 0)
        sums = similarities.sum(axis=1, dtype=np.float64)
        self._variance = _hsic(np.square(similarities).sum(dtype=np.float64), sums, sums)
        is_shared = np.count_nonzero(similarities) >= 2 * MIN_SHARING_PAIRS
        self.has_power = is_shared and self._variance > 1e-6

    def z_score(self, other: "_Kernel") -> float:
        """Has mean 0 and variance 1 if the two fields are independent."""
        products = np.square((self._rows.T @ other._rows).data).sum()
        found = _hsic(products - self._diagonal @ other._diagonal, self._sums, other._sums)
        return float(found * len(self._sums) / np.sqrt(2 * self._variance * other._variance))


def _hsic(products: float, sums: AnyArray, other_sums: AnyArray) -> float:
    """From the sum of two kernels' products over all pairs, and each kernel's row sums."""
    n = len(sums)
    means = sums.sum() * other_sums.sum() / ((n - 1) * (n - 2)) - 2 * (sums @ other_sums) / (n - 2)
    return float((products + means) / (n * (n - 3)))


def _rare_token_pairs(bags: Bags, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Pairs each record with a random other one that has its rarest shared token."""
    tokens, holders = bags.transposed
    token = tokens.searchsorted(bags.rows)
    counts = holders.lengths[token]
    shared = np.flatnonzero(counts > 1)
    by_rarity = shared[np.argsort(counts[shared], kind="stable")]
    records, first = np.unique(bags.bag_indices[by_rarity], return_index=True)
    rarest = token[by_rarity[first]]
    others = holders.rows[holders.offsets[rarest] + random.integers(holders.lengths[rarest])]
    return records[records != others], others[records != others].astype(np.int64)


def _lift(rows: Matrix, one: Ints, other: Ints, random: np.random.Generator) -> float | None:
    """How much of the way from shuffled pairs' similarity to 1 these pairs go."""
    present = np.diff(rows.indptr) > 0
    both = present[one] & present[other]
    if np.count_nonzero(both) < 20:
        return None
    left, right = rows[one[both]], other[both]
    paired, shuffled = (
        left.multiply(rows[partners]).sum() / len(right)
        for partners in (right, random.permutation(right))
    )
    return float((paired - shuffled) / max(1 - shuffled, 1e-3))
