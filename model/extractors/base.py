import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.types import AnyArray


class Extractor(torch.nn.Module):
    """Subclass this, and write `forward(bags)`: it takes n encoded values and returns a tensor
    of shape (n, dim). `size` is the number of rows that the bags can name."""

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
        """The rows of a text's tokens in order, padded with 0, and which of them are real."""
        is_real = np.arange(bags.lengths.max()) < bags.lengths[:, None]
        rows = np.zeros(is_real.shape, np.int64)
        rows[is_real] = bags.rows
        return self.tensor(rows), self.tensor(is_real)
