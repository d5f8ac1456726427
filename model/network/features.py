"""Encoded fields as sparse matrices, for the steps that are solved rather than trained."""

from typing import Any

import numpy as np
from scipy import sparse

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.fields.encoders import Bins, Encoder

Matrix = Any
BIN_SMOOTHING = 0.1


def matrix(bags: Bags, columns: int) -> Matrix:
    return sparse.csr_array(
        (bags.weights, bags.rows, bags.offsets), (len(bags), columns), copy=True
    )


def bags_of(rows: Matrix) -> Bags:
    return Bags(rows.indices.astype(np.int32), rows.data, rows.indptr.astype(np.int64))


def unit_rows(rows: Matrix) -> Matrix:
    lengths = np.sqrt(rows.multiply(rows).sum(axis=1))
    return sparse.diags_array(1 / np.maximum(lengths, 1e-12)) @ rows


def smoothing(encoder: Encoder) -> Matrix:
    """Spreads a number over the bins near its own. For other encoders, the identity."""
    if isinstance(encoder, Bins):
        return sparse.csr_array(encoder.smoothing(BIN_SMOOTHING))
    return sparse.eye_array(encoder.size, dtype=np.float32, format="csr")


def features(bags: Bags, encoder: Encoder) -> Matrix:
    """Unit rows whose inner products say how alike two values are."""
    return unit_rows(matrix(bags, encoder.size) @ smoothing(encoder)).tocsr()
