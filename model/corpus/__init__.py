"""attr2vec: from a corpus to rows of co-occurrence counts, and from those to word vectors."""

from pathlib import Path

from feat2vec.model.corpus.counting import count
from feat2vec.model.corpus.counts import Counts
from feat2vec.model.corpus.libfm import read_libfm
from feat2vec.model.corpus.sentences import is_conllu, parsed_by_spacy, read_conllu
from feat2vec.model.corpus.streams import dependency_stream, plain_stream, window_stream
from feat2vec.model.errors import BadInput
from feat2vec.model.schema import Corpus
from feat2vec.model.sources.files import find_files


def read_corpus(corpus: Corpus, folder: Path, seed: int) -> Counts:
    paths = find_files(folder, corpus.source)
    if corpus.names is not None:
        return read_libfm(paths, folder / corpus.names, corpus.attributes)
    kinds = {is_conllu(path) for path in paths}
    if len(kinds) > 1:
        raise BadInput(f"{folder / corpus.source}: some files are CoNLL-U, and some plain text")
    if kinds == {True}:
        sentences = read_conllu(paths, corpus)
    elif corpus.attributes or corpus.context == "dependency":
        sentences = parsed_by_spacy(paths, corpus, folder)
    else:
        return count(plain_stream(paths), corpus, seed)
    stream = dependency_stream if corpus.context == "dependency" else window_stream
    return count(stream(sentences), corpus, seed)
