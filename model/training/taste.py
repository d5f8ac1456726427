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
NOISE_TO_SIGNAL = (0.01, 0.08)
"""Taste counts not at all, and in full, if this share of its variance exceeds that of chance."""
MIN_PREDICTED_SIGNAL = 0.5
"""Attributes pool many items, so they can show a taste that is too sparse to show by item."""
OWN_TASTE_WEIGHT = 0.95
"""The weight of a best-seller's own taste, relative to all its attributes together."""
PREDICTED_ITEM_TASTE, PREDICTED_USER_TASTE = 1.0, 2.5
"""The length of the taste that attributes predict, relative to that of their content."""
REWEIGHT = 0.5
"""A field's weight grows by this power of how much the taste lengthens its vectors."""
TEXT_GAIN = 1.05
"""Offsets taste's dilution of a title, which is how a sequel finds its first part."""
TEXT_SLACK = 2.0
"""As a share of the mean squared length. A text of unknown words is short, and so counts less."""
HISTORY_WEIGHT = 2.0
"""In a user's vector, the weight of their history relative to all their attributes together."""
RIDGE_PENALTY = 1.3
MAX_EXAMPLES = 100_000


def add_item_taste(tower: Tower, data: Encoded, choices: Matrix) -> None:
    """`choices` is users by items. After a warm start, the tower holds the earlier taste."""
    name, has_attributes = str(data.table.id), bool(data.table.embedded)
    ids, id_rows, axes = data.bags[name], to_array(tower.rows(name)), tower.taste.get("axes")
    if not choices.nnz:
        id_rows[:] = 0
        return
    counts = np.bincount(choices.indices, minlength=len(data))
    trust, signal = (counts / (counts + HALF_TRUSTED)).astype(np.float32), 1.0
    if has_attributes:
        tastes, signal = _significant_tastes(choices, min(RANK, tower.dim // 2))
    else:
        directions, strengths = correspondence_analysis(choices, tower.dim)
        tastes = unit(directions * strengths)
    if axes is not None and len(axes) == tastes.shape[1]:
        # The SVD's axes are arbitrary, so turn them to agree with the earlier rows (Procrustes).
        left, _, right = np.linalg.svd(tastes[ids.bag_indices].T @ id_rows[ids.rows] @ axes.T)
        tastes = tastes @ (left @ right)
    elif has_attributes:
        axes = _free_axes(tower, data, tastes.shape[1])
    else:
        axes = np.eye(tower.dim, dtype=np.float32)
    tower.taste = {"axes": axes}
    if has_attributes:
        if not data.table.label:  # a label's head was fitted to these rows as they are
            strength = max(signal, MIN_PREDICTED_SIGNAL) * PREDICTED_ITEM_TASTE
            _add_predicted(tower, data, tastes, trust, strength)
        # Pooling turns a length r into r / sqrt(r * r + slack). These rows get the length `trust`.
        tastes *= (signal * trust / np.sqrt(1 - (signal * trust) ** 2))[:, None]
        tower.slack[name] = 1.0
    id_rows[ids.rows] = tastes[ids.bag_indices] @ axes
    weigh_id(tower, OWN_TASTE_WEIGHT)
    if not data.table.label:
        _strengthen_texts(tower, data)


def _strengthen_texts(tower: Tower, data: Encoded) -> None:
    """Gives more weight and slack to each text that the other attributes together outweigh."""
    weights = {name: tower.field_weights[name] for name in data.table.embedded}
    for name, (length, _) in typical_lengths(tower, data).items():
        field, others = data.table.embedded[name], [w for n, w in weights.items() if n != name]
        if (
            field.is_bag_of_words
            and field.weight is None
            and weights[name] < np.linalg.norm(others)
        ):
            tower.slack[name] = TEXT_SLACK * length**2
            tower.field_weights[name] *= TEXT_GAIN * (1 + TEXT_SLACK) ** 0.5


def _significant_tastes(choices: Matrix, rank: int) -> tuple[Floats, float]:
    """Unit tastes, and from 0 to 1 how clearly they stand out from those of shuffled choices."""
    directions, strengths = correspondence_analysis(choices, rank)
    shuffled = choices.copy()
    np.random.default_rng(0).shuffle(shuffled.indices)
    shuffled.has_sorted_indices = shuffled.has_canonical_format = False
    shuffled.sum_duplicates()
    excess = np.maximum(strengths**2 - correspondence_analysis(shuffled.sign(), rank)[1] ** 2, 0)
    share = excess.sum() / max(np.square(strengths).sum(), 1e-12)
    signal = float(np.interp(share, NOISE_TO_SIGNAL, (0, 1)))
    return unit(directions * strengths), signal


def add_user_taste(tower: Tower, data: Encoded, histories: Floats) -> None:
    """Teaches users' attributes to predict `histories`, the sum of each one's items' vectors."""
    if data.table.embedded and not data.table.label and histories.any():
        trust = np.asarray(histories.any(axis=1), np.float32)
        tower.taste = {"axes": np.eye(tower.dim, dtype=np.float32)}
        _add_predicted(tower, data, unit(histories), trust, PREDICTED_USER_TASTE)
    weigh_id(tower, HISTORY_WEIGHT)


def correspondence_analysis(choices: Matrix, rank: int) -> tuple[Floats, Floats]:
    """The items' singular vectors and the singular values of the counts, less what each user's
    activity and each item's popularity would give by chance. By randomised power iteration."""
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
    return np.asarray(axes @ (turn[:, -rank:] / strengths**2), np.float32), strengths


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
    tower: Tower, data: Encoded, tastes: Floats, trust: Floats, strength: float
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
    # Scaled to `strength`, but by a bounded factor: where attributes predict little, that is noise.
    predicted = max(np.sqrt(np.square(inputs @ coefficients).sum(axis=1).mean()), 0.3)
    coefficients *= strength * np.linalg.norm([weights[name] for name in names]) / predicted
    before, ends = typical_lengths(tower, data), np.cumsum([encoders[n].size for n in names])
    for name, own in zip(names, np.split(coefficients, ends[:-1])):
        length, bag_length = before[name]
        # In the units of the field's own rows, which pooling divides by `length`.
        added = smoothing(encoders[name]) @ own * (length / bag_length / weights[name])
        to_array(tower.rows(name))[:] += added @ tower.taste["axes"]
        tower.taste[str(list(tower.extractors).index(name))] = added.astype(np.float32)
    for name, (length, _) in typical_lengths(tower, data).items():
        if data.table.fields[name].weight is None:  # a field that predicts taste counts for more
            weights[name] *= (length / before[name][0]) ** REWEIGHT
