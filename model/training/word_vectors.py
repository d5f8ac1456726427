"""Initialises a text field's embeddings from a model that was trained on a corpus."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feat2vec.model.errors import BadInput, Feat2VecError, listed, show
from feat2vec.model.extractors.sums import INIT_STD
from feat2vec.model.fields import Field
from feat2vec.model.fields.text import MAX_TOKENS
from feat2vec.model.inference import storage
from feat2vec.model.inference.pooling import unit
from feat2vec.model.network.data import row_numbers

TAG_SCALE = 0.5
"""The norm of a tag's vector, relative to a word's."""


class WordVectors:
    """A corpus model's word vectors. With tags, words fill the left half of a row and tags the
    right, so adding a word and a tag concatenates them."""

    def __init__(self, field: Field, folder: Path, dim: int) -> None:
        path, attribute = folder / str(field.word_vectors_path), field.tag_attribute
        try:
            table = storage.load(path).tables.get("words")
        except Feat2VecError as error:
            raise error.at("init") from None
        known = table.encoding.encoders if table else {}
        if table is None or "word" not in known:
            raise BadInput(f"init: {path} was not trained on a [corpus]")
        if attribute is not None and attribute not in known:
            raise BadInput(f"tags: the model has no {show(attribute)}; it has: {listed(known)}")
        self._tokens, vectors = list(known["word"].entities), unit(table.rows_of("word"))
        if attribute is not None:
            self._tokens += [f"/{tag}" for tag in known[attribute].entities]
            tags = TAG_SCALE * unit(table.rows_of(attribute))
            vectors = np.block([[vectors, 0 * vectors], [0 * tags, tags]])
        if field.extractor == "bag" and vectors.shape[1] > dim:
            vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -dim:]
        self._field, self._vectors = field, vectors * INIT_STD * vectors.shape[1] ** 0.5

    def extended(self, state: dict[str, Any]) -> dict[str, Any]:
        """Adds the corpus's words to the vocabulary, unless there are over MAX_TOKENS. A frozen
        field also drops the words that the corpus lacks."""
        weights = dict(zip(state["tokens"], state.get("weights", ())))
        tokens = set(state["tokens"])
        if self._field.is_frozen:
            tokens.intersection_update(self._tokens)
        if len(self._tokens) <= MAX_TOKENS:
            tokens.update(self._tokens)
        tags = (
            {token for token in tokens if token.startswith("/")}
            if self._field.tag_attribute
            else set()
        )
        ordered = [*sorted(tags), *sorted(tokens - tags)]
        if self._field.extractor == "cnn":
            options = {"word_dim": self._vectors.shape[1], "tag_rows": len(tags)}
            return {"tokens": ordered, "options": options}
        rarest = max(weights.values(), default=1.0)
        return {"tokens": ordered, "weights": [weights.get(token, rarest) for token in ordered]}

    @torch.no_grad()
    def write(self, tokens: Sequence[str], rows: torch.Tensor) -> None:
        sources = row_numbers(self._tokens, tokens)
        known, spare = np.flatnonzero(sources >= 0), rows.shape[1] - self._vectors.shape[1]
        padded = np.pad(self._vectors[sources[known]], [(0, 0), (0, spare)])
        rows[known] = torch.from_numpy(padded.astype(np.float32))
