"""Row-wise Adagrad for embedding tables, which costs only a batch's rows; Adam for the rest."""

from collections.abc import Iterable

import torch
from torch import nn

Damping = dict[nn.Parameter, torch.Tensor]
"""For some tables, a factor on each row's steps."""


class Optimiser:
    def __init__(self, parameters: Iterable[nn.Parameter], damping: Damping) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._damping = damping
        self._squares: dict[nn.Parameter, torch.Tensor] = {}
        self._adam: dict[nn.Parameter, torch.optim.Adam] = {}

    def step(self, loss: torch.Tensor, rate: float, dense_rate: float) -> None:
        if not loss.requires_grad:
            return
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        with torch.no_grad():
            for parameter, gradient in zip(self._parameters, gradients):
                if gradient is not None and gradient.is_sparse:
                    self._step_rows(parameter, gradient.coalesce(), rate)
                elif gradient is not None:
                    self._step_dense(parameter, gradient, dense_rate)

    def _step_rows(self, table: nn.Parameter, gradient: torch.Tensor, rate: float) -> None:
        rows, values = gradient.indices()[0], gradient.values()
        if table not in self._squares:
            self._squares[table] = table.new_full((len(table),), 1e-12)
        squares = self._squares[table]
        squares.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1) ** 2 / table.shape[1])
        steps = -rate * squares[rows].rsqrt()
        if table in self._damping:
            steps *= self._damping[table][rows]
        table.index_add_(0, rows, values.mul_(steps[:, None]))

    def _step_dense(self, parameter: nn.Parameter, gradient: torch.Tensor, rate: float) -> None:
        if parameter not in self._adam:  # made late, as torch.optim takes a second to load
            self._adam[parameter] = torch.optim.Adam([parameter], rate, fused=True)
        parameter.grad = gradient.contiguous()
        self._adam[parameter].step()
        parameter.grad = None
