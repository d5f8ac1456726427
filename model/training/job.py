"""A training job: reads a config's sources and trains a model on them."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from feat2vec.model.errors import BadInput
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.records import Dataset
from feat2vec.model.schema import Config, Schema, read_config
from feat2vec.model.sources import Sources, read_sources
from feat2vec.model.threads import configure_libraries
from feat2vec.model.training.options import RunOptions

if TYPE_CHECKING:
    from feat2vec.model.corpus.counts import Counts


class Job:
    """Imports torch and Numba lazily: each takes a second, and no job needs both."""

    def __init__(
        self,
        config: Config,
        tables: Mapping[str, Any] | None,
        options: RunOptions,
        imported: Schema | None = None,
    ) -> None:
        """`imported` is the schema of the last import, whose inferred formats carry over."""
        configure_libraries()
        self._imported = imported
        (self._schema, self._folder), self._options = read_config(config, tables), options
        if self._schema.corpus and (
            options.is_distributed or options.earlier or options.device == "cuda"
        ):
            raise BadInput("a [corpus] trains from the start, in one process, on the CPU")

    @cached_property
    def sources(self) -> Sources:
        self._options.progress("reading", 0, 1)
        if self._schema.corpus is None:
            return read_sources(self._schema, self._folder, self._imported)
        from feat2vec.model.corpus.words import words_source

        return words_source(self._schema.model, self._counts.vocabularies)

    def train(self, dataset: Dataset) -> TrainedModel:
        """`dataset` is the sources, or their merge with what was written over HTTP."""
        self._options.progress("encoding", 0, 1)
        if corpus := self._schema.corpus:
            from feat2vec.model.corpus.words import train_words

            return train_words(
                self._counts, self._schema.model, corpus.cutoff, self._options.progress
            )
        from feat2vec.model.training import run

        return run.train(self.sources.schema, dataset, self._folder, self._options)

    @cached_property
    def _counts(self) -> "Counts":
        from feat2vec.model.corpus import read_corpus

        assert self._schema.corpus
        return read_corpus(self._schema.corpus, self._folder, self._schema.model.seed)
