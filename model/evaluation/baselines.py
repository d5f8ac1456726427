"""The TF-IDF baseline: sparse vectors of the same encoded values that the model reads."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy import sparse

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.features import Matrix, matrix, unit_rows


def tf_idf(bags: Bags, seen: Bags, columns: int, is_weighted: bool = False) -> Matrix:
    """L2-normalised TF-IDF rows, with IDF from `seen`. `is_weighted` bags already include IDF."""
    rows = matrix(bags, columns)
    if not is_weighted:
        counts = np.bincount(seen.rows, minlength=columns)
        rows.data *= np.log1p(len(seen) / np.maximum(counts, 1)).astype(np.float32)[rows.indices]
    return unit_rows(rows)


def by_field(
    encoding: Encoding, bags: Mapping[str, Bags], seen: Mapping[str, Bags]
) -> dict[str, Matrix]:
    return {
        name: tf_idf(
            bags[name],
            seen[name],
            encoding.encoders[name].size,
            is_weighted=field.is_bag_of_words,
        )
        for name, field in encoding.table.embedded.items()
    }


def joined(fields: Iterable[Matrix]) -> Matrix:
    return unit_rows(sparse.hstack(list(fields), format="csr"))
