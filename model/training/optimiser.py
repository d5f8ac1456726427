"""Sparse row-wise Adagrad for embedding tables, and Adam for dense parameters."""

from typing import NamedTuple

import torch
from torch import nn

LrScales = dict[nn.Parameter, torch.Tensor]
"""Learning-rate multipliers: for an embedding table one for each row, for a dense parameter one."""
Accumulators = dict[nn.Parameter, torch.Tensor]
"""For an embedding table, Adagrad's sum of squared gradients for each row."""

BETA1, BETA2 = 0.9, 0.999


class Gradient(NamedTuple):
    rows: torch.Tensor | None
    """The embedding rows that the batch touched, or None for a dense parameter."""
    values: torch.Tensor


Gradients = dict[str, Gradient]


class Optimiser:
    def __init__(self, network: nn.Module, lr_scales: LrScales, accumulators: Accumulators) -> None:
        self.parameters = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self.state: dict[str, torch.Tensor] = {
            f"{kind}/{name}": given[parameter].to(parameter.device)
            for kind, given in (("damping", lr_scales), ("squares", accumulators))
            for name, parameter in self.parameters.items()
            if parameter in given
        }

    @property
    def accumulators(self) -> Accumulators:
        return {
            parameter: self.state[f"squares/{name}"].cpu()
            for name, parameter in self.parameters.items()
            if f"squares/{name}" in self.state and f"mean/{name}" not in self.state
        }

    def is_untouched(self, name: str) -> bool:
        """Whether this is a parameter that no step has changed."""
        return name in self.parameters and f"squares/{name}" not in self.state

    def gradients(self, loss: torch.Tensor) -> Gradients:
        if not loss.requires_grad:
            return {}
        found = torch.autograd.grad(loss, list(self.parameters.values()), allow_unused=True)
        return {
            name: _split(each) for name, each in zip(self.parameters, found) if each is not None
        }

    @torch.no_grad()
    def step(self, gradients: Gradients, learning_rate: float, dense_learning_rate: float) -> None:
        for name, (rows, values) in gradients.items():
            if rows is None:
                self._step_dense(name, values, dense_learning_rate)
            else:
                self._step_rows(name, rows, values, learning_rate)

    def _step_rows(
        self, name: str, rows: torch.Tensor, values: torch.Tensor, learning_rate: float
    ) -> None:
        table = self.parameters[name]
        squares = self._state_for(f"squares/{name}", table[:, 0])
        squares.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1) ** 2 / table.shape[1])
        steps = -learning_rate * (squares.index_select(0, rows) + 1e-12).rsqrt()
        if (scales := self.state.get(f"damping/{name}")) is not None:
            steps *= scales.index_select(0, rows)
        table.index_add_(0, rows, values.mul_(steps[:, None]))

    def _step_dense(self, name: str, values: torch.Tensor, learning_rate: float) -> None:
        """One Adam step. Written out because importing torch.optim takes a second."""
        learning_rate *= float(self.state.get(f"damping/{name}", 1))
        steps = int(self._state_for(f"steps/{name}", values.new_empty(())).add_(1))
        mean = self._state_for(f"mean/{name}", values).lerp_(values, 1 - BETA1)
        squares = self._state_for(f"squares/{name}", values).lerp_(values.square(), 1 - BETA2)
        spread = (squares / (1 - BETA2**steps)).sqrt_().add_(1e-8)
        self.parameters[name].addcdiv_(mean, spread, value=-learning_rate / (1 - BETA1**steps))

    def _state_for(self, key: str, like: torch.Tensor) -> torch.Tensor:
        if key not in self.state:
            self.state[key] = like.new_zeros(like.shape)
        return self.state[key]


def _split(gradient: torch.Tensor) -> Gradient:
    if not gradient.is_sparse:
        return Gradient(None, gradient)
    summed = gradient.coalesce()
    return Gradient(summed.indices()[0], summed.values())
