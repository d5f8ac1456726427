"""Feature hashing: a token's spelling as a sum of rows of a fixed table of random vectors.

Tokens with the same or a similar spelling share rows, in every field. Training starts each token
from this vector, and serving uses it for tokens that training never saw. A spelling is the token
between two marks, which say how `inference/hashing.py` is to hash it.
"""

import numpy as np

from feat2vec.model.arrays.types import Floats

HASH_ROWS = 2048
NO_SPELLING = ""


def hash_table(dim: int) -> Floats:
    """Random rows of about unit length. Their mean is zero, so long texts share no offset."""
    rows = np.random.default_rng(0).standard_normal((HASH_ROWS, dim), np.float32)
    return np.asarray((rows - rows.mean(axis=0)) / np.float32(dim**0.5))


def whole_token(token: str) -> str:
    return f"[{token}]"


def with_ngrams(word: str) -> str:
    """The whole word and its character n-grams, so that `dsc120b` lies near `dsc120`."""
    return f"<{word}>"
