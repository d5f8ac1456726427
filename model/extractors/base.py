"""The base class of built-in and user-defined extractors."""

import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray


class Extractor(torch.nn.Module):
    """A torch module that turns one field's encoded values into vectors.

    Subclass it and write `forward(bags)`, which takes n encoded values and returns a tensor of
    shape (n, dim). `size` is the vocabulary size, or the number of inputs of a numeric field.

        class MeanOfWords(feat2vec.Extractor):
            def __init__(self, size, dim):
                super().__init__(size, dim)
                self.words = torch.nn.Embedding(size, dim, sparse=True)

            def forward(self, bags):
                rows, mask = self.sequences(bags)
                return (self.words(rows) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

        feat2vec.register_extractor("mean", MeanOfWords)
    """

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.size, self.dim = size, dim

    def vectors(self, bags: Bags) -> torch.Tensor:
        """`forward` for the values that are present, and zeros for the rest."""
        present = np.flatnonzero(bags.lengths)
        if len(present) == len(bags) > 0:
            return self(bags)  # type: ignore[no-any-return]
        vectors = self.tensor(np.zeros((len(bags), self.dim), np.float32))
        if not len(present):
            return vectors
        return vectors.index_copy(0, self.tensor(present), self(bags.take(present)))

    def tensor(self, array: AnyArray) -> torch.Tensor:
        return torch.from_numpy(array).to(next(self.parameters()).device)

    def numbers(self, bags: Bags) -> torch.Tensor:
        """The values of a number or vector field, centred and scaled: shape (n, size)."""
        return self.tensor(bags.weights).reshape(len(bags), self.size)

    def sequences(self, bags: Bags) -> tuple[torch.Tensor, torch.Tensor]:
        """Each text's token indices in order, padded with 0, and a mask that is False on
        padding."""
        is_real = np.arange(bags.lengths.max()) < bags.lengths[:, None]
        rows = np.zeros(is_real.shape, np.int64)
        rows[is_real] = bags.rows
        return self.tensor(rows), self.tensor(is_real)
