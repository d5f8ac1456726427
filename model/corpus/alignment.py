"""Moves each word's vector just so far that its nearest tags are its likely ones.

Training leaves that to chance: a word and its own tag are always on the same side of a row, where
their dot product acts as one more bias.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse, special

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import AnyArray, Floats
from feat2vec.model.corpus.counts import CONTEXT, WORD, Counts
from feat2vec.model.inference.pooling import unit

MAX_TAGS = 1000
"""An attribute with more values, such as the lemma, is left alone. The work grows with their
number, and training already puts such a value near its few words."""
TEMPERATURE = 0.025
STIFFNESS = 0.1
"""The weight of the pull back to the trained vector."""
STEPS, LEARNING_RATE, MOMENTUM = 100, 0.5, 0.9
WORDS_AT_ONCE = 1024


def align_with_tags(vectors: Floats, counts: Counts) -> None:
    """Changes the words' rows of `vectors` in place, and keeps their lengths."""
    spans = counts.spans
    attributes = [
        span
        for field, span in spans.items()
        if field not in (WORD, CONTEXT) and 1 < span.stop - span.start <= MAX_TAGS
    ]
    if not attributes:
        return
    words, tags = vectors[spans[WORD]], [unit(vectors[span]) for span in attributes]
    shares = _tag_shares(counts, attributes)
    for part in slices(len(words), WORDS_AT_ONCE):
        moved = _fitted(unit(words[part]), tags, [each[part].toarray() for each in shares])
        words[part] = unit(moved) * np.linalg.norm(words[part], axis=1, keepdims=True)


def _fitted(start: Floats, tags: list[Floats], shares: list[Floats]) -> Floats:
    """Gradient descent on the cross-entropy between each word's shares of an attribute's tags and a
    softmax of its dot products with them, plus the squared distance from `start`."""
    words, velocity = start.copy(), np.zeros_like(start)
    for _ in range(STEPS):
        gradient = STIFFNESS * (words - start)
        for own, wanted in zip(tags, shares):
            predicted = special.softmax(words @ own.T / TEMPERATURE, axis=1)
            gradient += (predicted * wanted.sum(axis=1, keepdims=True) - wanted) @ own
        velocity = MOMENTUM * velocity - LEARNING_RATE * TEMPERATURE * gradient
        words += velocity
    return words


def _tag_shares(counts: Counts, attributes: list[slice]) -> list[sparse.csr_array]:
    """For each attribute, words by tags. A row sums to 1, or to 0 for a word without such a tag."""
    totals = [
        sparse.csr_array((len(counts.vocabularies[WORD]), a.stop - a.start)) for a in attributes
    ]
    for groups, times in _occurrences(counts):
        entries = np.abs(groups.weights), groups.rows, groups.offsets
        matrix = sparse.csr_array(entries, (len(groups), counts.variables))
        by_word = matrix[:, counts.spans[WORD]].T * times
        totals = [total + by_word @ matrix[:, span] for total, span in zip(totals, attributes)]
    return [
        (total / total.sum(axis=1).clip(1e-30)[:, None]).tocsr().astype(np.float32)
        for total in totals
    ]


def _occurrences(counts: Counts) -> Iterator[tuple[Bags, AnyArray]]:
    """Groups, and how often each occurs. A libFM row also holds the neighbour's tags, but a word's
    own is in all of its rows."""
    if counts.occurrences is not None:
        yield counts.groups, counts.occurrences
    else:
        for part in slices(len(counts.left)):
            yield counts.groups.take(counts.left[part].astype(np.int64)), counts.counts[part]
