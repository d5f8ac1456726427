"""Splits text into words, in any script."""

from itertools import pairwise

import regex

from feat2vec.model.fields.unicode import normalize

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(
    rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+|\p{{So}})", regex.V1
)
_ASCII_RULE = bytes(c if c > 127 or chr(c).isalnum() else 32 for c in bytes(range(256)).lower())
"""A translation table that lowercases and blanks punctuation, much faster than a regex."""

# Accents, Hebrew and Arabic vowel marks, and invisible characters such as the soft hyphen. The
# marks of other scripts (Indic and Thai vowels, Japanese voicing) tell words apart, and stay.
_OPTIONAL_MARKS = regex.compile(
    r"[\u0300-\u036f\u0640\ufe00-\ufe0f[\p{Mn}&&[\u0591-\u06ff]][\p{Cf}--\u200b]]+", regex.V1
)
_PLAIN_LETTERS = str.maketrans(
    {"ı": "i", "ł": "l", "ø": "o", "đ": "d", "ħ": "h", "æ": "ae", "œ": "oe"}
)
"""Letters that Unicode does not decompose into a plain letter and an accent."""


def folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def without_accents(text: str) -> str:
    """Also in lower case: `İzmir`, `IZMIR` and `izmir` are all `izmir`."""
    if text.isascii():
        return text.lower()
    decomposed = normalize("NFKD", _OPTIONAL_MARKS.sub("", text)).casefold()
    return normalize("NFC", _OPTIONAL_MARKS.sub("", decomposed)).translate(_PLAIN_LETTERS)


def words(text: str) -> list[str]:
    """Lower-case words. Scripts without spaces give their characters and pairs of them."""
    pieces = (text if text.isascii() else folded(text)).encode().translate(_ASCII_RULE).decode()
    if pieces.isascii():
        return pieces.split()
    found: list[str] = []
    for piece in pieces.split():
        for unspaced, word in [("", piece)] if piece.isascii() else _RUNS.findall(piece):
            found += [word] if word else [*unspaced, *map("".join, pairwise(unspaced))]
    return found


def tagged_words(text: str) -> list[str]:
    """From `Dogs/NNS bark/VBP`, each word and then its tag, which keeps its slash."""
    found = []
    for piece in text.split():
        word, _, tag = piece.rpartition("/")
        found += [folded(word), f"/{tag}"] if word else [folded(piece)]
    return found
