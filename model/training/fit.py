"""The training loop, with early stopping, shared by all objectives."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from feat2vec.model.arrays.disk import DiskArray
from feat2vec.model.arrays.files import under
from feat2vec.model.arrays.types import Arrays, Ints
from feat2vec.model.errors import BadInput
from feat2vec.model.network.network import Network
from feat2vec.model.progress import Progress, silently
from feat2vec.model.threads import adjust_threads
from feat2vec.model.training.checkpoint import Checkpoint
from feat2vec.model.training.distributed.process_group import ProcessGroup, Step
from feat2vec.model.training.memory import release_memory
from feat2vec.model.training.objectives import Objective
from feat2vec.model.training.optimiser import Accumulators, Optimiser
from feat2vec.model.training.plan import Plan, Space

MAX_EPOCHS, MAX_STEPS, LONG_EPOCHS = 40, 4000, 10
"""A trial ends after `MAX_EPOCHS`, or once it has had both `MAX_STEPS` and `LONG_EPOCHS`."""
AUXILIARY_WEIGHT = 0.003
MIN_IMPROVEMENT = 0.005
"""The relative gain in validation score that early stopping counts as an improvement."""

Validator = Callable[[], float | None]
"""Returns the validation score (higher is better), or None without validation data."""


class Epoch(NamedTuple):
    loss: float
    score: float | None


class Paused(NamedTuple):
    """A fit as its last step left it, for another to go on from."""

    network: Network
    weights: Arrays
    accumulators: Accumulators

    def restored(self) -> Network:
        _load(self.network, self.weights)
        return self.network


def _load(network: Network, weights: Arrays) -> None:
    tensors = {key: torch.from_numpy(array) for key, array in weights.items()}
    network.cpu().load_state_dict(tensors, strict=False)


@contextmanager
def _reduced_precision_matmul() -> Iterator[None]:
    """Allows bfloat16 and TF32 matrix products, which are much faster where they are supported."""
    cpu, cuda = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = cpu.fp32_precision, cuda.fp32_precision
    cpu.fp32_precision, cuda.fp32_precision = "bf16", "tf32"
    try:
        yield
    finally:
        cpu.fp32_precision, cuda.fp32_precision = before


class Fit:
    """Trains one space of tables. Each step is seeded by its position, so any
    rank can run it and a resumed run repeats it exactly."""

    def __init__(self, plan: Plan, space: Space, group: ProcessGroup) -> None:
        self.objectives, self.curve = plan.objectives(space), list[Epoch]()
        self.epochs: int | None = None
        """A fixed number of epochs, or None for early stopping."""
        self._plan, self._space, self._group = plan, space, group
        self._optimiser = Optimiser(
            plan.network.to(group.device), plan.lr_scales, plan.accumulators
        )
        self._done, self._loss = 0, 0.0
        self._chosen_weights: Arrays = {}
        """Under early stopping, the weights after `needed_epochs`."""

    @_reduced_precision_matmul()
    def run(self, validate: Validator = lambda: None, after_step: Progress = silently) -> None:
        network, group = self._plan.network, self._group
        while not self._is_over():
            steps = self._steps()
            title = f"epoch {len(self.curve) + 1}" + (f" of {self.epochs}" if self.epochs else "")
            network.train()
            while global_batch := steps[self._done : self._done + group.size]:
                own = (
                    self._step(*global_batch[group.rank])
                    if group.rank < len(global_batch)
                    else (0.0, {})
                )
                taken = group.exchange(own, self._optimiser.parameters)
                for (objective, _), (loss, gradients) in zip(global_batch, taken):
                    if not math.isfinite(loss):
                        raise BadInput("training diverged: look for extreme numbers and weights")
                    scale = self._share_left(len(steps)) if objective.anneals else 1
                    self._optimiser.step(
                        gradients,
                        scale * objective.learning_rate,
                        scale * objective.dense_learning_rate,
                    )
                    self._loss += loss
                self._done += len(global_batch)
                after_step(title, self._done, len(steps))
                adjust_threads()
            network.eval()
            examples = sum(len(batch) for _, batch in steps)
            self.curve.append(Epoch(self._loss / examples, group.broadcast(validate())))
            self._done, self._loss = 0, 0.0
            if not (self.epochs or group.rank) and len(self.curve) == self.needed_epochs:
                self._chosen_weights = self._trained_weights()
            release_memory()

    def finish(self) -> None:
        """Goes back to the weights of the chosen epoch, so that those are the ones scored."""
        _load(self._plan.network, self._chosen_weights)
        self._chosen_weights = {}
        for objective in self.objectives:
            objective.finish(self._plan.lr_scales)

    def paused(self) -> Paused:
        return Paused(self._plan.network, self._trained_weights(), self._optimiser.accumulators)

    @property
    def is_overfitting(self) -> bool:
        """Whether the validation score has fallen since the best epoch."""
        best, last = self.curve[self._best_epoch() - 1].score, self.curve[-1].score
        return best is None or last is None or last < best - MIN_IMPROVEMENT * abs(best)

    @property
    def needed_epochs(self) -> int:
        """The number of epochs for the final fit on all data, from the validation scores so far."""
        return self.epochs or max(self._best_epoch(), self._epochs_for(lambda one: one.min_steps))

    def epochs_within(self, steps: int) -> int:
        """Rounded up."""
        return self._epochs_for(lambda _: steps)

    def _share_left(self, steps: int) -> float:
        """Of a fit with a fixed number of epochs, each of so many steps; otherwise 1."""
        return 1 - (len(self.curve) + self._done / steps) / self.epochs if self.epochs else 1

    def _epochs_for(self, steps: Callable[[Objective], int]) -> int:
        main = [one for one in self.objectives if not one.is_auxiliary]
        return max(math.ceil(steps(one) / one.steps) for one in main or self.objectives)

    def _best_epoch(self) -> int:
        best = self._epochs_for(lambda objective: objective.min_trial_steps)
        for count, epoch in enumerate(self.curve[best:], best + 1):
            best_score = self.curve[best - 1].score
            if epoch.score is not None and best_score is not None:
                best = (
                    count if epoch.score > best_score + MIN_IMPROVEMENT * abs(best_score) else best
                )
        return best

    def _is_over(self) -> bool:
        if self.epochs or not self.curve:
            return len(self.curve) >= (self.epochs or 1)
        best, patience = self._best_epoch(), max(one.patience for one in self.objectives)
        if self.curve[-1].score is None:
            patience = 0
        most = np.clip(self.epochs_within(MAX_STEPS), LONG_EPOCHS, MAX_EPOCHS)
        first = self._epochs_for(lambda objective: objective.min_trial_steps)
        return len(self.curve) >= min(best + patience, max(int(most), first))

    def _trained_weights(self) -> Arrays:
        """Copies on disk, as the embedding tables are most of a run's memory."""
        copies = {}
        for key, tensor in self._plan.network.state_dict().items():
            if not self._optimiser.is_untouched(key):
                array = tensor.cpu().numpy()
                copy = DiskArray(array.dtype)
                copy.append(array)
                copies[key] = copy.finish().reshape(array.shape)
        return copies

    def _steps(self) -> list[tuple[Objective, Ints]]:
        random = np.random.default_rng([self._plan.schema.model.seed, len(self.curve)])
        steps = [(one, batch) for one in self.objectives for batch in one.batches(random)]
        return [steps[position] for position in random.permutation(len(steps))]

    def _step(self, objective: Objective, batch: Ints) -> Step:
        position = self._done + self._group.rank + 1
        random = np.random.default_rng([self._plan.schema.model.seed, len(self.curve), position])
        torch.default_generator.manual_seed(seed := int(random.integers(1 << 62)))
        if self._group.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        loss = objective.loss(batch, random) * (AUXILIARY_WEIGHT if objective.is_auxiliary else 1)
        return loss.item(), self._optimiser.gradients(loss)

    def checkpoint(self) -> Checkpoint:
        """The weights, optimiser state and position needed to resume on the same data."""
        tensors = {f"weights/{key}": t for key, t in self._plan.network.state_dict().items()}
        tensors |= {f"optimiser/{key}": t for key, t in self._optimiser.state.items()}
        metadata = {
            "space": sorted(self._space),
            "epochs": self.epochs,
            "curve": list(map(tuple, self.curve)),
            "done": self._done,
            "loss": self._loss,
        }
        arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        arrays |= {f"chosen/{key}": array for key, array in self._chosen_weights.items()}
        return Checkpoint(self._plan.metadata() | metadata, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        weights, state = (under(prefix, checkpoint.arrays) for prefix in ("weights/", "optimiser/"))
        self._plan.network.load_state_dict({key: torch.from_numpy(a) for key, a in weights.items()})
        device, metadata = self._group.device, checkpoint.metadata
        self._optimiser.state = {key: torch.tensor(a, device=device) for key, a in state.items()}
        for name, parameter in self._optimiser.parameters.items():  # for the fits that follow
            if (scales := self._optimiser.state.get(f"damping/{name}")) is not None:
                self._plan.lr_scales[parameter] = scales
        self._chosen_weights = under("chosen/", checkpoint.arrays)
        self.curve = list(map(Epoch._make, metadata["curve"]))
        self.epochs, self._done, self._loss = metadata["epochs"], metadata["done"], metadata["loss"]
