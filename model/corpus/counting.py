"""Counts co-occurrences of symbols, in blocks of a few million rows."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from feat2vec.model.arrays.bags import Bag, Bags, bincount, offsets_of
from feat2vec.model.arrays.compiled import compiled
from feat2vec.model.arrays.disk import DiskArray, disk_zeros, slices
from feat2vec.model.arrays.types import Floats, Ints
from feat2vec.model.corpus.counts import (
    CONTEXT,
    WORD,
    Counts,
    Numbers,
    is_addressable,
    variable_numbers,
)
from feat2vec.model.corpus.streams import BREAK, Stream, Symbol
from feat2vec.model.errors import BadInput, show
from feat2vec.model.fields.encoders import EMPTY
from feat2vec.model.schema import Corpus
from feat2vec.model.threads import in_parallel

BLOCK_ROWS = 4_000_000
DEFAULT_MIN_COUNT = 5
WORDS_PER_MIN_COUNT = 50_000
"""A small corpus keeps rarer words: `min_count` defaults to at most 1 + its length // this."""
SUBSAMPLE_FRACTION = 1e-4
"""Words that make up more of the corpus than this are subsampled, as in word2vec."""
SUBSAMPLE_MIN_COUNT = 1000
"""Words with fewer occurrences are never subsampled, which protects a small corpus."""


def count(stream: Stream, corpus: Corpus, seed: int) -> Counts:
    random, is_window = np.random.default_rng(seed), corpus.context == "window"
    totals = _totals(stream, [WORD, *corpus.attributes, *[CONTEXT] * (not is_window)])
    min_count = corpus.min_count or min(
        DEFAULT_MIN_COUNT, 1 + totals[WORD].total() // WORDS_PER_MIN_COUNT
    )
    vocabularies = {
        field: sorted(name for name, n in names.items() if n >= min_count and is_addressable(name))
        for field, names in totals.items()
    }
    for field, names in vocabularies.items():
        if not names:
            problem = (
                f"occurs {min_count} times: lower `min_count`" if totals[field] else "is there"
            )
            raise BadInput(f"{corpus.source}: no {show(field)} {problem}", field)
    groups = _groups(stream, vocabularies)

    kept = (groups.lengths > 0).astype(np.float32)
    if is_window and corpus.smoothing:
        frequent = max(SUBSAMPLE_FRACTION * len(stream.numbers), SUBSAMPLE_MIN_COUNT)
        of_word = [totals[WORD][symbol[0]] or 1 for symbol in stream.symbols[1:]]
        kept[1:] *= np.sqrt(frequent / np.array(of_word))
    kept[BREAK] = 1
    subsampled = DiskArray(np.int32)
    for part in map(stream.numbers.__getitem__, slices(len(stream.numbers))):
        subsampled.append(part[random.random(len(part), np.float32) < kept[part]])

    is_word = np.array([bool(symbol and symbol[0]) for symbol in stream.symbols])
    left, right, counts = DiskArray(np.int32), DiskArray(np.int32), DiskArray(np.float32)
    sums = np.zeros(len(groups))
    for block in _blocks(subsampled.finish(), is_word, corpus.window, sums, random):
        for buffer, column in zip((left, right, counts), block):
            buffer.append(column)
    if not len(counts):
        raise BadInput(f"{corpus.source}: no sentence has two known words; put one on each line")
    log_marginals = np.log(np.maximum(sums, 1) / sums[is_word].sum() ** 0.5).astype(np.float32)
    rows = left.finish(), right.finish(), counts.finish()
    return Counts(
        vocabularies, groups, *rows, log_marginals if corpus.smoothing else None, stream.occurrences
    ).without_unused()


def _totals(stream: Stream, fields: list[str]) -> dict[str, Counter[str]]:
    totals: dict[str, Counter[str]] = {field: Counter() for field in fields}
    for symbol, times in zip(stream.symbols, stream.occurrences.tolist()):
        for names, name in zip(totals.values(), symbol):
            if name:
                names[name] = names.get(name, 0) + times
    return totals


def _groups(stream: Stream, vocabularies: dict[str, list[str]]) -> Bags:
    """For each distinct token (a word with its attributes, or a dependency context), its feature
    indices. Empty if that word or context is below `min_count`."""
    numbers = list(variable_numbers(vocabularies).values())

    def variables(symbol: Symbol) -> Bag:
        is_context = len(symbol) == len(numbers) and CONTEXT in vocabularies
        if not (is_context or (symbol and symbol[0] in numbers[0])):
            return EMPTY
        found = [known[name] for known, name in zip(numbers, symbol) if name in known]
        return found, [1.0] * len(found)

    return Bags.of(map(variables, stream.symbols))


def _blocks(
    numbers: Numbers,
    is_word: NDArray[np.bool_],
    window: int,
    sums: NDArray[np.float64],
    random: np.random.Generator,
) -> Iterator[tuple[Numbers, Numbers, Floats]]:
    """Yields shuffled co-occurrence rows for one random block of symbols at a time. Also writes
    each symbol's total count to `sums`."""
    occurrences = bincount(numbers, len(is_word))
    starts, places = offsets_of(occurrences), disk_zeros(len(numbers), np.int64)
    _find_places(numbers, starts[:-1].copy(), places)
    order = random.permutation(np.flatnonzero(occurrences[1:]) + 1)
    max_rows = offsets_of(np.minimum(2 * window * occurrences[order], len(order)))
    cuts = np.flatnonzero(np.diff(max_rows[:-1] // BLOCK_ROWS, prepend=-1))

    def block(job: tuple[tuple[int, int], np.random.Generator]) -> tuple[Numbers, Numbers, Floats]:
        (start, end), shuffler = job
        capacity = max_rows[end] - max_rows[start]
        left, right, counts = _count_near(
            order[start:end], numbers, places, starts, is_word, window, capacity, sums
        )
        shuffled = shuffler.permutation(len(counts))
        return left[shuffled], right[shuffled], counts[shuffled]

    return in_parallel(block, zip(pairwise([*cuts, len(order)]), random.spawn(len(cuts))))


@compiled()
def _find_places(numbers: Numbers, next_free: Ints, places: Ints) -> None:
    for place, symbol in enumerate(numbers):
        places[next_free[symbol]] = place
        next_free[symbol] += 1


@compiled()
def _count_near(
    symbols: Ints,
    numbers: Numbers,
    places: Ints,
    starts: Ints,
    is_word: NDArray[np.bool_],
    window: int,
    capacity: int,
    sums: NDArray[np.float64],
) -> tuple[Numbers, Numbers, Floats]:
    """Co-occurrence counts of `symbols`, with each neighbour weighted by 1 / distance."""
    left, right = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    counts, size = np.empty(capacity, np.float32), 0
    near, met = np.zeros(len(is_word)), np.empty(len(is_word) + 1, np.int32)
    weights = 1 / np.arange(1, window + 1)
    for symbol in symbols:
        distinct = 0
        for place in places[starts[symbol] : starts[symbol + 1]]:
            for direction in (-1, 1):
                for step in range(window):
                    other = numbers[place + direction * (step + 1)]
                    if other == BREAK:
                        break
                    met[distinct] = other
                    distinct += near[other] == 0
                    near[other] += weights[step]
        for other in met[:distinct]:
            # Each pair is found from both sides. Parity keeps one, with no bias to either side.
            is_keeper = (symbol <= other) == ((symbol + other) % 2 == 0)
            if is_word[symbol] and (is_keeper or not is_word[other]):
                left[size], right[size], counts[size] = symbol, other, near[other]
                size += 1
            sums[symbol] += near[other]
            near[other] = 0
    return left[:size], right[:size], counts[:size]
