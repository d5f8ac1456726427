"""Feature hashing: a token's spelling as rows of a fixed table of random vectors.

Tokens with the same or a similar spelling share rows, in every field. Training starts each token
from this vector, and serving uses it for tokens that training never saw.
"""

from hashlib import blake2b
from struct import unpack
from zlib import crc32

import numpy as np

from feat2vec.model.arrays.bags import Bag
from feat2vec.model.arrays.types import Floats

HASH_ROWS = 2048
NGRAM_SHARE = 0.75
"""The share of a word's squared length that its character 3- and 4-grams get."""
MAX_SPELLED_CHARACTERS = 32


def hash_table(dim: int) -> Floats:
    """Random rows of about unit length. Their mean is zero, so long texts share no offset."""
    rows = np.random.default_rng(0).standard_normal((HASH_ROWS, dim), np.float32)
    return np.asarray((rows - rows.mean(axis=0)) / np.float32(dim**0.5))


def whole_token(token: str, length: float = 1) -> Bag:
    """Four rows, so that two tokens practically never share them all."""
    numbers = unpack("<4H", blake2b(token.encode(), digest_size=8).digest())
    return [number % HASH_ROWS for number in numbers], [length / 2] * 4


def with_ngrams(word: str) -> Bag:
    """The whole word and its character n-grams, so that `dsc120b` lies near `dsc120`."""
    marked = f"<{word[:MAX_SPELLED_CHARACTERS]}>"
    ngrams = [marked[at : at + n] for n in (3, 4) for at in range(len(marked) - n + 1)]
    rows, weights = whole_token(word, (1 - NGRAM_SHARE) ** 0.5)
    return (
        [*rows, *[crc32(ngram.encode()) % HASH_ROWS for ngram in ngrams]],
        [*weights, *[(NGRAM_SHARE / len(ngrams)) ** 0.5] * len(ngrams)],
    )
