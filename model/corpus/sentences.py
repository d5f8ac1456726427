"""Sentences whose words have attributes and heads, from CoNLL-U or from a spaCy pipeline."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from feat2vec.model.errors import BadInput, show
from feat2vec.model.inference.tagging import find_pipeline, load_pipeline, readers_of
from feat2vec.model.schema import Corpus
from feat2vec.model.sources.files import kind_of, open_text

MAX_LINE = 100_000
COLUMNS = {"lemma": 2, "upos": 3, "xpos": 4, "feats": 5, "deprel": 7}
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")
"""The id of a multiword token, whose words follow it, or of an empty node."""
_LIBFM_ROW = re.compile(r"[0-9.]+( [0-9]+:[0-9.]+){2,}\s*")


class Word(NamedTuple):
    form: str
    attributes: tuple[str, ...]
    """Empty text where the word has none."""
    upos: str
    head: int
    """A position in the sentence, or -1 for the root."""
    relation: str


Sentence = list[Word]


def is_conllu(path: Path) -> bool:
    if kind_of(path) in (".conllu", ".conll"):
        return True
    with open_text(path) as file:
        top = [line for line in islice(file, 200) if line.strip() and not line.startswith("#")]
    if top and all(map(_LIBFM_ROW.fullmatch, top)):
        raise BadInput(f"{path} holds libFM counts: say which file has their `names`")
    return bool(top) and top[0].count("\t") >= 9 and top[0].startswith("1")


def read_conllu(paths: Sequence[Path], corpus: Corpus) -> Iterator[Sentence]:
    for path in paths:
        with open_text(path) as file:
            words: list[tuple[int, list[str]]] = []
            for number, line in enumerate(chain(file, [""]), 1):
                if not line.strip():
                    if words:
                        yield [_word(path, at, cells, len(words), corpus) for at, cells in words]
                    words = []
                elif not line.startswith("#"):
                    cells = line.rstrip().split("\t")
                    if len(cells) != 10:
                        problem = f"expected 10 columns with tabs between, got {len(cells)}"
                        raise BadInput(f"{path}, line {number}: {problem}")
                    if cells[0] == str(len(words) + 1):
                        words.append((number, cells))
                    elif not _NOT_A_WORD.fullmatch(cells[0]):
                        problem = f"expected the word number {len(words) + 1}, got {show(cells[0])}"
                        raise BadInput(f"{path}, line {number}: {problem}")


def _word(path: Path, line: int, cells: list[str], length: int, corpus: Corpus) -> Word:
    head = cells[6]
    if head == "_" and corpus.context == "window":
        head = "0"
    if not head.isdecimal() or int(head) > length or head == cells[0]:
        raise BadInput(f"{path}, line {line}: the head {show(head)} is no other word's number")
    attributes = tuple(_attribute(cells, name) for name in corpus.attributes)
    return Word(cells[1], attributes, cells[3], int(head) - 1, cells[7])


def _attribute(cells: list[str], name: str) -> str:
    if name in COLUMNS:
        return "" if cells[COLUMNS[name]] == "_" else cells[COLUMNS[name]]
    entries = (entry.partition("=") for entry in cells[9].split("|"))
    return next((value for key, _, value in entries if key == name), "")


def parsed_by_spacy(paths: Sequence[Path], corpus: Corpus, folder: Path) -> Iterator[Sentence]:
    readers = readers_of(corpus.attributes)
    wanted = [*corpus.attributes, *["deprel", "upos"] * (corpus.context == "dependency")]
    pipeline = load_pipeline(find_pipeline(corpus.pipeline, folder), wanted)
    for document in pipeline.pipe(map(str.strip, lines_of(paths)), batch_size=64):
        yield [
            Word(
                token.text,
                tuple(str(getattr(token, reader)) for reader in readers),
                token.pos_,
                -1 if token.head.i == token.i else token.head.i,
                token.dep_,
            )
            for token in document
        ]


def lines_of(paths: Iterable[Path]) -> Iterator[str]:
    """The lines of the files. Very long lines are split at whitespace, to bound memory."""
    for path in paths:
        with open_text(path) as file:
            number = 1
            while line := file.readline(MAX_LINE):
                while not line[-1].isspace() and len(line) < MAX_LINE + 100:
                    line += file.read(1) or " "
                if "\0" in line:
                    raise BadInput(f"{path}, line {number}: a NUL character; save it as UTF-8 text")
                number += line.endswith(("\n", "\r"))
                yield line
