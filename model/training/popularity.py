"""Predicts a new item's popularity from its attributes."""

import numpy as np
from scipy import sparse

from feat2vec.model.arrays.types import Ints
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import matrix, smoothing
from feat2vec.model.network.recommender import RecommenderNetwork
from feat2vec.model.training.ridge import ridge

PENALTY = 2.0
MAX_EXAMPLES = 200_000


def fit_popularity(network: RecommenderNetwork, items: Encoded, counts: Ints) -> None:
    """Sets the network's `popularity` weights: a linear model of log(1 + count)."""
    encoders, names = network.items.encoding.encoders, list(items.table.embedded)
    if not names:
        return
    rows = np.arange(0, len(items), len(items) // MAX_EXAMPLES + 1)
    inputs, transforms = [], []
    for name in names:
        bags = items.bags[name].take(rows)
        scale = 0 if name in network.items.noise else 1 / bags.typical_norm
        transforms.append(smoothing(encoders[name]) * scale)
        inputs.append(matrix(bags, encoders[name].size) @ transforms[-1])
    targets = np.log1p(counts[rows]).astype(np.float32)
    weights = np.ones_like(targets)
    found = ridge(sparse.hstack(inputs, "csr"), targets[:, None] - targets.mean(), weights, PENALTY)
    network.set_popularity(sparse.block_diag(transforms, "csr") @ found, float(targets.mean()))
