"""A corpus as one long array of symbols, on disk. Only the distinct symbols stay in memory."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.arrays.bags import bincount
from feat2vec.model.arrays.disk import DiskArray
from feat2vec.model.arrays.types import Ints
from feat2vec.model.corpus.counts import CONTEXT, WORD, field_for
from feat2vec.model.corpus.sentences import Sentence, lines_of
from feat2vec.model.fields.words import words

BREAK = 0
"""The symbol number that marks a sentence boundary."""
MAX_CACHED_SPELLINGS = 1_000_000
MAX_CACHED_LENGTH = 40

Symbol = tuple[str, ...]
"""(word, *attributes), or for a dependency context: those as empty strings, then the context."""


class Stream(NamedTuple):
    symbols: list[Symbol]
    numbers: NDArray[np.int32]
    occurrences: Ints
    """How often each symbol is in the corpus."""

    @classmethod
    def of(cls, symbols: Iterable[Symbol], numbers: NDArray[np.int32]) -> "Stream":
        """`symbols` are those after `BREAK`."""
        every = [(), *symbols]
        return cls(every, numbers, bincount(numbers, len(every)))


class _Spellings(dict[str, bytes]):
    """Caches the word numbers of each whitespace-separated string, which is several times faster
    than tokenising every line."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = defaultdict(count(1).__next__)

    def __missing__(self, spelling: str) -> bytes:
        found = array("i", map(self.numbers.__getitem__, words(spelling))).tobytes()
        if len(self) < MAX_CACHED_SPELLINGS and len(spelling) <= MAX_CACHED_LENGTH:
            self[spelling] = found
        return found


def plain_stream(paths: Sequence[Path]) -> Stream:
    spellings, buffer, end = _Spellings(), DiskArray(np.int32), array("i", [BREAK]).tobytes()
    buffer.write(end)
    for line in lines_of(paths):
        buffer.write(b"".join(map(spellings.__getitem__, line.split())) + end)
    return Stream.of(zip(spellings.numbers), buffer.finish())


def window_stream(sentences: Iterable[Sentence]) -> Stream:
    return _numbered(map(_symbols, sentences))


def dependency_stream(sentences: Iterable[Sentence]) -> Stream:
    """Emits each (word, context) pair as a two-symbol sentence, to reuse window counting. A word
    is in one pair for each of its arcs, so its occurrences are counted apart."""
    occurrences: Counter[Symbol] = Counter()

    def pairs() -> Iterator[tuple[Symbol, Symbol]]:
        for sentence in sentences:
            occurrences.update(symbols := _symbols(sentence))
            yield from _words_and_contexts(sentence, symbols)

    paired, numbers, in_pairs = _numbered(pairs())
    times = [occurrences.pop(symbol, n) for symbol, n in zip(paired, in_pairs.tolist())]
    return Stream([*paired, *occurrences], numbers, np.array([*times, *occurrences.values()]))


def _numbered(sentences: Iterable[Sequence[Symbol]]) -> Stream:
    numbers: dict[Symbol, int] = defaultdict(count(1).__next__)
    buffer = DiskArray(np.int32)
    buffer.append([BREAK])
    for sentence in sentences:
        buffer.write(array("i", [*map(numbers.__getitem__, sentence), BREAK]).tobytes())
    return Stream.of(numbers, buffer.finish())


@lru_cache(100_000)
def _spelled(field: str, text: str) -> str:
    return field_for(field).parse(text) or ""


def _symbols(sentence: Sentence) -> list[Symbol]:
    return [
        (_spelled(WORD, word.form), *(_spelled(CONTEXT, value) for value in word.attributes))
        for word in sentence
    ]


def _words_and_contexts(
    sentence: Sentence, symbols: list[Symbol]
) -> Iterator[tuple[Symbol, Symbol]]:
    for head, relation, dependent in _arcs(sentence, [symbol[0] for symbol in symbols]):
        if symbols[head][0] and symbols[dependent][0]:
            blanks = ("",) * len(symbols[head])
            yield symbols[head], (*blanks, f"{relation}_{symbols[dependent][0]}")
            yield symbols[dependent], (*blanks, f"{relation}I_{symbols[head][0]}")


def _arcs(sentence: Sentence, forms: list[str]) -> Iterator[tuple[int, str, int]]:
    """Head, relation and dependent, with each preposition collapsed into the relation. Universal
    Dependencies hang a preposition below its noun; spaCy's English models hang it above."""
    markers: dict[int, list[int]] = defaultdict(list)
    heads = [word.head for word in sentence]
    for at, word in enumerate(sentence):
        if word.head < 0:
            continue
        if word.relation == "case" and word.upos in ("ADP", "_") and heads[word.head] >= 0:
            markers[word.head].append(at)
        elif word.relation == "pobj" and sentence[word.head].head >= 0:
            markers[at].append(word.head)
            heads[at] = sentence[word.head].head
    collapsed = {marker for own in markers.values() for marker in own}
    for at, word in enumerate(sentence):
        if heads[at] >= 0 and at not in collapsed:
            prepositions = [forms[marker] for marker in markers.get(at, ())]
            yield (
                heads[at],
                "_".join(["prep", *prepositions]) if prepositions else word.relation,
                at,
            )
