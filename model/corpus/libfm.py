"""Reads precomputed counts in libFM format, as the original attr2vec writes them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from feat2vec.model.arrays.bags import Bag, Bags
from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.disk import DiskArray, disk_zeros, slices
from feat2vec.model.corpus.counts import (
    CONTEXT,
    WORD,
    Counts,
    field_for,
    is_addressable,
    variable_numbers,
)
from feat2vec.model.errors import BadInput, Feat2VecError, show
from feat2vec.model.sources.files import open_text

TYPES = {"0": WORD, "2": "pos", "5": CONTEXT}
_ENTRY = re.compile(r'(?P<symbol>.+)([,;\t]) *"?(?P<id>[0-9]+)"? *\2 *"?(?P<type>\w+)"?[,;]*')
"""Read from the right, as the original does not escape quotes or commas in a symbol."""
MAX_COUNT, MAX_VALUE = 1e30, 100


def read_libfm(paths: Sequence[Path], names: Path, attributes: Sequence[str]) -> Counts:
    vocabularies, variables = _read_names(names, attributes)
    counts = DiskArray(np.float32)

    def rows() -> Iterator[Bag]:
        for path in paths:
            with open_text(path) as file:
                for number, line in enumerate(file, 1):
                    if cells := line.partition("#")[0].split():
                        try:
                            count, bag = _row(cells, variables)
                        except BadInput as error:
                            raise error.at(f"{path}, line {number}") from None
                        counts.append([count])
                        yield bag
        yield (), ()

    # A row's variables all form its left group. Its right is the empty last group.
    groups, left, right = (
        Bags.joined(map(Bags.of, chunked(rows()))),
        DiskArray(np.int32),
        disk_zeros(len(counts), np.int32),
    )
    if not len(counts):
        raise BadInput(f"{paths[0]}: the file is empty")
    for part in slices(len(counts)):
        left.append(np.arange(part.start, part.stop))
    right[:], order, observed = len(counts), left.finish(), counts.finish()
    for array in (order, observed):
        np.random.default_rng(0).shuffle(array)
    return Counts(vocabularies, groups, order, right, observed, None).without_unused()


def _row(cells: list[str], variables: dict[int, int]) -> tuple[float, Bag]:
    try:
        count, entries = float(cells[0]), [cell.split(":") for cell in cells[1:]]
        rows = [variables[int(key)] for key, _ in entries]
        values = [float(value) for _, value in entries]
    except ValueError:
        raise BadInput(f"expected `count id:value ...`, got {show(' '.join(cells))}") from None
    except KeyError as error:
        raise BadInput(f"the names file has no id {error}") from None
    if not rows or not 1 / MAX_COUNT < count < MAX_COUNT:
        raise BadInput("a row needs a count above zero, and at least one variable")
    if not all(abs(value) <= MAX_VALUE for value in values):
        raise BadInput(f"a variable's value lies between -{MAX_VALUE} and {MAX_VALUE}")
    return count, (rows, values)


def _read_names(
    path: Path, attributes: Sequence[str]
) -> tuple[dict[str, list[str]], dict[int, int]]:
    """The names by field, and the variable that each id stands for."""
    by_type: dict[str, dict[int, str]] = defaultdict(dict)
    seen: set[int] = set()
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip(" ,;\t\r\n"):
                continue
            try:
                symbol, key, kind = _entry(line)
                if key in seen:
                    raise BadInput(f"the id {key} is named twice")
            except Feat2VecError as error:
                raise error.at(f"{path}, line {number}") from None
            seen.add(key)
            by_type[kind][key] = symbol
    if WORD not in by_type:
        raise BadInput(f"{path}: no symbol has the type 0, which marks words")
    others = sorted(
        by_type.keys() - {WORD, CONTEXT}, key=lambda kind: (kind != "pos", len(kind), kind)
    )
    if attributes and len(attributes) != len(others):
        raise BadInput(f"{path} has {len(others)} types beside words and contexts: name as many")
    kinds = {WORD: WORD, **dict(zip(attributes or others, others)), CONTEXT: CONTEXT}
    symbols = {field: by_type[kind] for field, kind in kinds.items() if kind in by_type}
    vocabularies = {field: sorted(set(names.values())) for field, names in symbols.items()}
    numbers = variable_numbers(vocabularies)
    variables = {
        key: numbers[f][name] for f, names in symbols.items() for key, name in names.items()
    }
    return vocabularies, variables


def _entry(line: str) -> tuple[str, int, str]:
    if not (entry := _ENTRY.fullmatch(line.rstrip())) or entry["type"] == "id":
        raise BadInput(f'expected `"symbol",id,type`, got {show(line.strip())}')
    symbol, key, kind = entry.group("symbol", "id", "type")
    if len(symbol) > 2 and symbol[0] == symbol[-1] == '"':
        symbol = symbol[1:-1].replace('""', '"')
    kind = TYPES.get(kind, f"type{kind}" if kind.isdecimal() else kind)
    name = field_for(kind).parse(symbol) or ""
    if not is_addressable(name):
        raise BadInput(f"the symbol {show(symbol)} is empty, too long or holds a control character")
    return name, int(key), kind
