import numpy as np
import torch
from torch import nn

from feat2vec.model.bags import Bags, offsets_of
from feat2vec.model.extractors.base import Extractor
from feat2vec.model.extractors.sums import RowSum

WORD_DIM = 64
FILTERS = 128
WIDTH = 3
DROPOUT = 0.2


class Cnn(Extractor):
    """Word vectors, filters over each three in a row, max pooling, ReLU and a linear layer."""

    def __init__(self, size: int, dim: int, word_dim: int = WORD_DIM) -> None:
        super().__init__(size, dim)
        self.words = RowSum(size, word_dim)
        self.filters = nn.Linear(WIDTH * word_dim, FILTERS)
        self.output = nn.Sequential(nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(FILTERS, dim))

    def forward(self, bags: Bags) -> torch.Tensor:
        # All texts lie end to end with a zero vector between them, so nothing is spent on padding.
        places = np.arange(len(bags.rows)) + bags.owners + 1
        is_word = np.zeros(len(bags.rows) + len(bags) + 1, bool)
        is_word[places] = True
        words = self.words(Bags(bags.rows, bags.weights, offsets_of(is_word)))
        windows = torch.cat([words[:-2], words[1:-1], words[2:]], dim=1)
        responses = self.filters(windows).index_select(0, self.tensor(places - 1))
        strongest = torch.segment_reduce(responses, "max", offsets=self.tensor(bags.offsets))
        return self.output(strongest)  # type: ignore[no-any-return]
