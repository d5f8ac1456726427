"""One batch's gradients packed for sending between ranks: only touched rows, in bfloat16."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from feat2vec.model.training.optimiser import Gradient, Gradients

ABSENT, DENSE = -2, -1

Parameters = Mapping[str, torch.Tensor]


class PackedGradients(NamedTuple):
    counts: list[int]
    """For each parameter: its number of gradient rows, ABSENT (no gradient) or DENSE."""
    rows: torch.Tensor
    values: torch.Tensor

    @classmethod
    def empty(cls, counts: list[int], parameters: Parameters) -> "PackedGradients":
        like = next(iter(parameters.values()))
        rows = like.new_empty(sum(max(count, 0) for count in counts), dtype=torch.int32)
        size = sum(shape.numel() for _, _, shape in _contents(counts, parameters))
        return cls(counts, rows, like.new_empty(size, dtype=torch.bfloat16))

    @classmethod
    def of(cls, gradients: Gradients, parameters: Parameters) -> "PackedGradients":
        packed = cls.empty([_count(gradients.get(name)) for name in parameters], parameters)
        for name, view in packed._views(parameters).items():
            for target, source in zip(view, gradients[name]):
                if target is not None and source is not None:
                    target.copy_(source)
        return packed

    def unpack(self, parameters: Parameters) -> Gradients:
        return {
            name: Gradient(None if rows is None else rows.long(), values.float())
            for name, (rows, values) in self._views(parameters).items()
        }

    def _views(self, parameters: Parameters) -> Gradients:
        views, rows, values = {}, self.rows, self.values
        for name, count, shape in _contents(self.counts, parameters):
            own = None if count == DENSE else rows[:count]
            views[name] = Gradient(own, values[: shape.numel()].view(shape))
            rows, values = rows[max(count, 0) :], values[shape.numel() :]
        return views


def _count(gradient: Gradient | None) -> int:
    return ABSENT if gradient is None else DENSE if gradient.rows is None else len(gradient.rows)


def _contents(counts: list[int], parameters: Parameters) -> list[tuple[str, int, torch.Size]]:
    return [
        (name, count, whole.shape if count == DENSE else torch.Size([count, whole.shape[1]]))
        for (name, whole), count in zip(parameters.items(), counts)
        if count != ABSENT
    ]
