"""The one fit loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from feat2vec.model.arrays.files import under
from feat2vec.model.arrays.types import Ints
from feat2vec.model.errors import BadInput
from feat2vec.model.progress import Progress, silently
from feat2vec.model.training.checkpoint import Checkpoint
from feat2vec.model.training.distributed.process_group import ProcessGroup, Step
from feat2vec.model.training.memory import release_memory
from feat2vec.model.training.objectives import Objective
from feat2vec.model.training.optimiser import Optimiser
from feat2vec.model.training.plan import Plan, Space

MOST_EPOCHS = 40
PATIENCE = 2
MINOR_WEIGHT = 0.003
WORTHWHILE = 0.005
"""A relative gain on held-out data that is worth more epochs."""

Judge = Callable[[], float | None]


class Epoch(NamedTuple):
    loss: float
    score: float | None


@contextmanager
def _quick_products() -> Iterator[None]:
    """Lets matrix products round to bfloat16 where the processor has it, at twice the speed."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)


class Fit:
    """Of one space. Every step has a seed of its own, so any process can take any of them."""

    def __init__(self, plan: Plan, space: Space, team: ProcessGroup) -> None:
        self.objectives, self.curve = plan.objectives(space), list[Epoch]()
        self.epochs: int | None = None
        """Without a number, it goes on until the judge's score stops rising."""
        self._plan, self._space, self._team = plan, space, team
        self._optimiser = Optimiser(plan.network.to(team.device), plan.damping)
        self._done, self._loss = 0, 0.0

    @_quick_products()
    def run(self, judge: Judge = lambda: None, after_step: Progress = silently) -> None:
        network, team = self._plan.network, self._team
        while not self._is_over():
            steps = self._steps()
            title = f"epoch {len(self.curve) + 1}" + (f" of {self.epochs}" if self.epochs else "")
            network.train()
            while together := steps[self._done : self._done + team.size]:
                own = self._step(*together[team.rank]) if team.rank < len(together) else (0.0, {})
                taken = team.exchange(own, self._optimiser.parameters)
                for (objective, _), (loss, gradients) in zip(together, taken):
                    if not math.isfinite(loss):
                        raise BadInput("training diverged: look for extreme numbers and weights")
                    self._optimiser.step(
                        gradients, objective.learning_rate, objective.dense_learning_rate
                    )
                    self._loss += loss
                self._done += len(together)
                after_step(title, self._done, len(steps))
            network.eval()
            examples = sum(len(batch) for _, batch in steps)
            self.curve.append(Epoch(self._loss / examples, team.share(judge())))
            self._done, self._loss = 0, 0.0
            release_memory()

    def finish(self) -> None:
        self._plan.network.cpu()
        for objective in self.objectives:
            objective.finish(self._plan.damping)

    @property
    def needed_epochs(self) -> int:
        """By the curve so far, for a fit on everything."""
        least = self._epochs_for(lambda objective: objective.least_steps)
        return self.epochs or max(self._best_epoch(), least)

    def _epochs_for(self, steps: Callable[[Objective], int]) -> int:
        main = [one for one in self.objectives if not one.is_minor]
        return max(math.ceil(steps(one) / one.steps) for one in main or self.objectives)

    def _best_epoch(self) -> int:
        best = self._epochs_for(lambda objective: objective.least_trial_steps)
        for count, epoch in enumerate(self.curve[best:], best + 1):
            record = self.curve[best - 1].score
            if epoch.score is not None and record is not None:
                best = count if epoch.score > record + WORTHWHILE * abs(record) else best
        return best

    def _is_over(self) -> bool:
        if self.epochs or not self.curve:
            return len(self.curve) >= (self.epochs or 1)
        best, patience = self._best_epoch(), 0 if self.curve[-1].score is None else PATIENCE
        return len(self.curve) >= min(best + patience, max(MOST_EPOCHS, best))

    def _steps(self) -> list[tuple[Objective, Ints]]:
        random = np.random.default_rng([self._plan.schema.model.seed, len(self.curve)])
        steps = [(one, batch) for one in self.objectives for batch in one.batches(random)]
        return [steps[position] for position in random.permutation(len(steps))]

    def _step(self, objective: Objective, batch: Ints) -> Step:
        position = self._done + self._team.rank + 1
        random = np.random.default_rng([self._plan.schema.model.seed, len(self.curve), position])
        torch.default_generator.manual_seed(seed := int(random.integers(1 << 62)))
        if self._team.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        loss = objective.loss(batch, random) * (MINOR_WEIGHT if objective.is_minor else 1)
        return loss.item(), self._optimiser.gradients(loss)

    def bundle(self) -> Checkpoint:
        """With the data, all that it takes to go on from here."""
        tensors = {f"weights/{key}": t for key, t in self._plan.network.state_dict().items()}
        tensors |= {f"optimiser/{key}": t for key, t in self._optimiser.state.items()}
        facts = {
            "space": sorted(self._space),
            "epochs": self.epochs,
            "curve": list(map(tuple, self.curve)),
            "done": self._done,
            "loss": self._loss,
        }
        arrays = {key: tensor.cpu().numpy() for key, tensor in tensors.items()}
        return Checkpoint(self._plan.facts() | facts, arrays)

    def restore(self, bundle: Checkpoint) -> None:
        weights, state = (under(prefix, bundle.arrays) for prefix in ("weights/", "optimiser/"))
        self._plan.network.load_state_dict({key: torch.from_numpy(a) for key, a in weights.items()})
        device, facts = self._team.device, bundle.facts
        self._optimiser.state = {key: torch.tensor(a, device=device) for key, a in state.items()}
        self.curve = list(map(Epoch._make, facts["curve"]))
        self.epochs, self._done, self._loss = facts["epochs"], facts["done"], facts["loss"]
