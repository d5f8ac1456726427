"""Adds what users choose together to the likeness vectors of a trained catalogue.

An item's taste is its row in a correspondence analysis of who chose what, which leaves popularity
out. The item's id row holds that taste, as far as its interactions can be trusted. Its attributes'
rows gain the taste that they predict, which is all that a new or rarely chosen item has.
"""

import numpy as np
from scipy import sparse

from feat2vec.model.arrays.types import AnyArray, Floats
from feat2vec.model.extractors.sums import Linear, RowSum
from feat2vec.model.inference.pooling import unit
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, features, smoothing
from feat2vec.model.network.towers import Tower, to_array
from feat2vec.model.training.field_weights import typical_lengths, weigh_id
from feat2vec.model.training.ridge import ridge

RANK = 32
"""The dimensions of taste, in a table with attributes."""
DEGREE_SMOOTHING = 5
"""Added to each count, so that a few users of rare items do not get an axis of their own."""
POWER_ITERATIONS = 8
HALF_TRUSTED = 12
"""An item that n users chose has n / (n + this) of its taste in its id row."""
ID_WEIGHT = 0.95
"""The weight of a best-seller's own taste, relative to all its attributes together."""
PREDICTED_ITEM_TASTE, PREDICTED_USER_TASTE = 1.0, 2.5
"""The length of the taste that attributes predict, relative to that of their content."""
REWEIGHT = 0.5
"""A field's weight grows by this power of how much the taste lengthens its vectors."""
HISTORY_WEIGHT = 2.0
"""In a user's vector, the weight of their history relative to all their attributes together."""
RIDGE_PENALTY = 1.3
MAX_EXAMPLES = 100_000


def add_item_taste(tower: Tower, data: Encoded, choices: Matrix) -> None:
    """`choices` is users by items."""
    name, has_attributes = str(data.table.id), bool(data.table.embedded)
    counts = np.bincount(choices.indices, minlength=len(data))
    trust = (counts / (counts + HALF_TRUSTED)).astype(np.float32)
    if not choices.nnz:
        tower.rows(name).data.zero_()
        return
    tastes = correspondence_analysis(
        choices, min(RANK, tower.dim // 2) if has_attributes else tower.dim
    )
    axes = np.eye(tower.dim, dtype=np.float32)
    if has_attributes:
        axes = _free_axes(tower, data, tastes.shape[1])
        if not data.table.label:  # a label's head was fitted to these rows as they are
            _add_predicted(tower, data, tastes, trust, axes, PREDICTED_ITEM_TASTE)
        # Pooling with a slack of 1 shortens a row of this length to `trust`.
        tastes *= (trust / np.sqrt(1 - trust**2))[:, None]
        tower.slack[name] = 1.0
    ids = data.bags[name]
    to_array(tower.rows(name))[ids.rows] = tastes[ids.bag_indices] @ axes
    weigh_id(tower, ID_WEIGHT)


def add_user_taste(tower: Tower, data: Encoded, histories: Floats) -> None:
    """Teaches users' attributes to predict `histories`, the sum of each one's items' vectors."""
    if data.table.embedded and not data.table.label and histories.any():
        trust = np.asarray(histories.any(axis=1), np.float32)
        axes = np.eye(tower.dim, dtype=np.float32)
        _add_predicted(tower, data, unit(histories), trust, axes, PREDICTED_USER_TASTE)
    weigh_id(tower, HISTORY_WEIGHT)


def remove_taste(tower: Tower) -> None:
    """Restores the rows as the catalogue alone trained them."""
    for position, name in enumerate(tower.extractors):
        if (added := tower.taste.get(str(position))) is not None:
            to_array(tower.rows(name))[:] -= added @ tower.taste["axes"]
    tower.taste = {}


def correspondence_analysis(choices: Matrix, rank: int) -> Floats:
    """A unit vector for each column, or zeros if it is empty: the truncated SVD of the counts, less
    what each user's activity and each item's popularity would give by chance."""
    activity, popularity = choices.sum(axis=1), choices.sum(axis=0)
    by_user, by_item = ((n + DEGREE_SMOOTHING) ** -0.5 for n in (activity, popularity))
    scaled = (sparse.diags_array(by_user) @ choices @ sparse.diags_array(by_item)).tocsr()
    expected_users, expected_items = activity * by_user / choices.sum(), popularity * by_item
    axes = np.random.default_rng(0).standard_normal((len(popularity), rank + 10), np.float32)
    for _ in range(POWER_ITERATIONS):
        axes = _orthonormal(axes)
        users = scaled @ axes - np.outer(expected_users, expected_items @ axes)
        axes = scaled.T @ users - np.outer(expected_items, expected_users @ users)
    squares, turn = np.linalg.eigh(users.T @ users)
    strengths = np.sqrt(np.maximum(squares[-rank:], 1e-6))
    tastes = axes @ (turn[:, -rank:] / strengths)
    return unit(np.pad(tastes, [(0, 0), (0, rank - tastes.shape[1])]).astype(np.float32))


def _orthonormal(columns: Floats) -> Floats:
    """Spans the same space. From the small Gram matrix, which is much quicker than QR."""
    squares, turn = np.linalg.eigh((columns.T @ columns).astype(np.float64))
    scales = np.where(squares > 1e-6 * squares[-1], np.maximum(squares, 1e-30) ** -0.5, 0)
    return np.asarray(columns @ (turn * scales).astype(np.float32))


def _examples(trust: Floats) -> AnyArray:
    best = np.argsort(-trust, kind="stable")[:MAX_EXAMPLES]
    return np.sort(best[trust[best] > 0])


def _free_axes(tower: Tower, data: Encoded, count: int) -> Floats:
    """The directions that content uses least. Taste goes there, so that the two hardly mix."""
    rows = np.arange(0, len(data), len(data) // MAX_EXAMPLES + 1)
    content = to_array(tower.all_records({n: data.bags[n] for n in data.table.embedded}, rows))
    return np.ascontiguousarray(np.linalg.eigh(content.T @ content)[1][:, :count].T)


def _add_predicted(
    tower: Tower, data: Encoded, tastes: Floats, trust: Floats, axes: Floats, strength: float
) -> None:
    """Adds to each attribute's rows their coefficients in a ridge regression on `tastes`."""
    encoders, weights = tower.encoding.encoders, tower.field_weights
    names = [
        name
        for name, field in data.table.embedded.items()
        if isinstance(tower.extractors[name], RowSum | Linear) and encoders[name].size
        if weights[name] and name not in tower.noise and not field.is_frozen
    ]
    if not names:
        return
    rows = _examples(trust)
    inputs = sparse.hstack([features(data.bags[n].take(rows), encoders[n]) for n in names], "csr")
    targets = tastes[rows]
    targets -= np.average(targets, 0, trust[rows])
    coefficients = ridge(inputs, targets, trust[rows], RIDGE_PENALTY)
    # Where attributes predict little, that little is not blown up to full length.
    predicted = max(np.sqrt(np.square(inputs @ coefficients).sum(axis=1).mean()), 0.3)
    coefficients *= strength * np.linalg.norm([weights[name] for name in names]) / predicted
    before, ends = typical_lengths(tower, data), np.cumsum([encoders[n].size for n in names])
    tower.taste = {"axes": axes}
    for name, own in zip(names, np.split(coefficients, ends[:-1])):
        length, bag_length = before[name]
        added = smoothing(encoders[name]) @ own * (length / bag_length / weights[name])
        to_array(tower.rows(name))[:] += added @ axes
        tower.taste[str(list(tower.extractors).index(name))] = added.astype(np.float32)
    for name, (length, _) in typical_lengths(tower, data).items():
        if data.table.fields[name].weight is None:  # a field that predicts taste counts for more
            weights[name] *= (length / before[name][0]) ** REWEIGHT
