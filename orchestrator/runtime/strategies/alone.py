"""A worker on its own. Every other strategy changes some of this."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from orchestrator.formats.flow import Data
from orchestrator.formats.model import Model
from orchestrator.formats.triggers import Moment
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.training.batch import Batch
from orchestrator.runtime.training.initial import new_module
from orchestrator.runtime.training.learner import Learner
from orchestrator.runtime.training.seat import Seat


class Alone:
    seat: Seat
    held_names: list[str] | None = None  # of the model's tensors, if it holds only some

    scores = True  # whether its answers count
    has_stepped = False

    def __init__(self) -> None:
        self.clocks: dict[str, int] = {}
        self.device = "cpu"

    def processor(self, offered: str) -> str:
        self.device = offered
        return offered

    def new_learner(
        self, make: Callable[[], torch.nn.Module], model: Model, data: Data, fit: dict[str, Any], seed: str
    ) -> Learner:
        return Learner(new_module(make, model, seed, fit), model, data, fit, self.device)

    def preprocess(self, shape: Callable[[Batch], Any], batch: Batch) -> Batch:
        shaped = shape(batch)
        if not isinstance(shaped, tuple) or len(shaped) != 2 or len(shaped[0]) != len(shaped[1]) or not len(shaped[0]):
            raise RuntimeFault("the task's preprocess must return features and labels, with a row in both at least.")
        return Batch(*map(torch.as_tensor, shaped))

    def begin(self) -> None:
        pass

    def step(self, batch: Batch) -> None:
        seat = self.seat
        seat.record(batch, *seat.learner.train(batch, seat.rate()))
        seat.count_step()
        seat.reach(self.moment_by_rows())

    def advance(self) -> None:
        self.seat.reach(self.own_moment())

    def moment_by_rows(self) -> Moment:
        seat = self.seat
        return Moment(seat.iteration, seat.reader.taken.total() * seat.order["epochs"] // max(1, seat.order["longest"]))

    def own_moment(self) -> Moment:
        return self.moment_by_rows() if self.seat.epoch is None else Moment(self.seat.iteration, self.seat.epoch)

    def predict(self, batch: Batch) -> Tensor:
        return self.answer(self.seat.learner.objective.raw(batch))

    def answer(self, raw: Tensor) -> Tensor:
        learner = self.seat.learner
        outputs = learner.module.head(raw)
        return learner.module.classify(outputs) if learner.objective.has_classes else outputs

    def evaluate(self, batch: Batch) -> tuple[float, Tensor] | None:
        return self.seat.learner.evaluate(batch)

    def finish(self) -> None:
        """Returns once the whole team has finished."""

    def barrier(self) -> None:
        pass

    def create(self, name: str, initial: Tensor) -> None:
        if (shape := self.seat.matrices.setdefault(name, initial).shape) != initial.shape:
            raise RuntimeFault(f"the matrix {name} is {list(shape)} from earlier, not {list(initial.shape)}.")

    def pull(self, name: str) -> Tensor:
        return self.seat.matrices[name]

    def latest(self, name: str) -> Tensor:
        """The value to save."""
        return self.seat.matrices[name]

    def push(self, name: str, change: Tensor) -> None:
        self.seat.matrices[name] += change
        self.clocks[name] = self.clocks.get(name, 0) + 1

    def save_servers(self) -> None:
        pass
