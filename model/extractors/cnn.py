"""A convolutional extractor for text."""

from typing import Any

import numpy as np
import torch
from torch import nn

from feat2vec.model.arrays.bags import Bags, offsets_of
from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import Ints
from feat2vec.model.extractors.base import Extractor
from feat2vec.model.extractors.sums import RowSum, weighted_sums

WORD_DIM = 64
FILTERS = 256
WIDTH = 3
TEXTS_PER_CHUNK = 16
"""Small enough for the filter activations to stay in the CPU cache."""


class Cnn(Extractor):
    """Word embeddings, a convolution over three words, max pooling, ReLU and a linear layer. The
    first `tag_rows` embeddings are tags, each of which is added to the word before it."""

    def __init__(self, size: int, dim: int, word_dim: int = WORD_DIM, tag_rows: int = 0) -> None:
        super().__init__(size, dim)
        self.words, self._tag_rows = RowSum(size, word_dim), tag_rows
        self.filters = nn.Linear(WIDTH * word_dim, FILTERS)
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(FILTERS, dim))

    @property
    def rows(self) -> nn.Parameter:
        return self.words.rows

    def forward(self, bags: Bags) -> torch.Tensor:
        is_tag, is_first = bags.rows < self._tag_rows, np.ones(len(bags.rows), bool)
        is_first[1:] = ~is_tag[1:] | is_tag[:-1]
        is_first[bags.offsets[:-1]] = True
        lengths = np.diff(offsets_of(is_first)[bags.offsets])
        # Texts are concatenated with a zero vector between them, which avoids padding.
        offsets = np.sort(
            np.concatenate([np.flatnonzero(is_first), bags.offsets, bags.offsets[-1:]])
        )
        words = self.words(Bags(bags.rows, bags.weights, offsets))
        pooled = _ConvMaxPool.apply(words, self.filters.weight, lengths)  # type: ignore[no-untyped-call]
        return self.output(pooled + self.filters.bias)  # type: ignore[no-any-return]


class _ConvMaxPool(torch.autograd.Function):
    """Convolution followed by max pooling over each text. Only the winning window has a gradient,
    so the backward pass is two sparse sums instead of autograd's dense products."""

    @staticmethod
    def forward(
        context: Any, words: torch.Tensor, filters: torch.Tensor, lengths: Ints
    ) -> torch.Tensor:
        starts, found = offsets_of(lengths + 1), []
        windows = words.as_strided((len(words) - WIDTH + 1, filters.shape[1]), (words.shape[1], 1))
        for texts in slices(len(lengths), TEXTS_PER_CHUNK):
            responses = windows[starts[texts.start] : starts[texts.stop]] @ filters.T
            # A shorter text repeats its last window.
            steps = np.minimum(np.arange(lengths[texts].max()), lengths[texts, None] - 1)
            rows = torch.from_numpy(steps + starts[texts, None] - starts[texts.start])
            padded = nn.functional.embedding(rows.to(words.device), responses)
            picture = padded[:, None].permute(0, 3, 1, 2)  # channels-last pools fastest
            found.append(nn.functional.max_pool2d_with_indices(picture, (1, steps.shape[1])))
        pooled, steps_taken = (torch.cat(parts).flatten(1) for parts in zip(*found))
        context.winners = steps_taken.cpu().numpy() + starts[:-1, None]
        context.save_for_backward(words, filters)
        return pooled

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        words, filters = (tensor.detach() for tensor in context.saved_tensors)
        texts, pieces = len(gradient), len(filters) * WIDTH
        # One bag for each filter and window position, holding each text's winning word there.
        rows = (context.winners.T[:, None] + np.arange(WIDTH)[:, None]).astype(np.int32).ravel()
        weights = gradient.T.repeat_interleave(WIDTH, dim=0).flatten().cpu().numpy()
        bags = Bags(rows, weights, np.arange(pieces + 1) * texts).keep(weights != 0)
        of_words = None
        if context.needs_input_grad[0]:
            used, records_by_row = bags.transposed
            sums = weighted_sums(filters.view(pieces, -1), records_by_row)
            of_words = torch.zeros_like(words).index_copy_(
                0, torch.from_numpy(used).to(sums.device), sums
            )
        return of_words, weighted_sums(words, bags).view_as(filters), None
