"""What a task can see and do."""

import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from orchestrator.runtime.aggregation.extras import extra_tensor
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.secret_text import public_name
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.strategy import Strategy


class Context:
    def __init__(self, participant: Participant, strategy: Strategy, device: str) -> None:
        self._participant, self._strategy = participant, strategy
        self.name = participant.worker.name
        self.device = device
        self.reader = participant.reader
        self.state = participant.state
        task = participant.worker.model.task
        self.config: dict[str, Any] = json.loads(task.config) if task else {}
        population = participant.team.population
        self.index, self.count = participant.number, population.count if population else len(participant.team.members)
        self.phase: str = participant.team.phase.name
        self.is_training: bool = participant.team.phase.trains  # false during validation too

    @property
    def model(self) -> torch.nn.Module:
        return self._participant.learner.module

    @property
    def iteration(self) -> int:
        return self._participant.counts.iteration

    @property
    def personal(self) -> frozenset[str]:
        """The names of the model's tensors that never leave this participant."""
        personal = self._participant.personal
        return personal.names if personal else frozenset()

    def received(self, name: str, default: object = None) -> object:
        """A copy of what the group's aggregate had sent under this name when the round began."""
        tensor = self._participant.received.get(name)
        return default if tensor is None else tensor.clone()

    def send(self, name: str, tensor: object) -> None:
        """Give the group's aggregate a tensor, with this round's update."""
        group = self._participant.worker.group
        if not (group and group.aggregate and group.aggregate.is_own and self.is_training):
            cause = "context.send is for training in a group whose `aggregate` is a class of yours"
            raise RuntimeFault(f"{cause}. Name one, or send nothing.")
        self._participant.extras[name] = extra_tensor(name, tensor)

    def epochs(self) -> Iterator[Iterator[Batch]]:
        """The batches of each epoch that is left."""

        def batches(epoch: int) -> Iterator[Batch]:
            yield from self.reader.through(epoch)
            counts.epoch = epoch + 1

        def each_epoch(first: int) -> Iterator[Iterator[Batch]]:
            with ending.loop():
                for epoch in self.reader.epochs_from(first):
                    yield batches(epoch)

        counts, ending = self._participant.counts, self._participant.ending
        counts.epoch = counts.epoch or 0
        return each_epoch(counts.epoch)

    def step(self, batch: Batch) -> None:
        """Train the model on a batch as the group's strategy does. This advances the iteration."""
        if self._participant.ending.ignores_call():
            return
        self._participant.counts.has_stepped = True
        self._strategy.step(batch)
        self._participant.ending.after_iteration()

    def advance(self) -> None:
        """End an iteration of the task's own. Triggers are looked at here, so training may end or be saved."""
        participant = self._participant
        if participant.counts.has_stepped and participant.ending.ignores_call():
            return
        participant.ending.refuse_more()  # the task has made an update of its own since
        participant.count_iteration()
        self._strategy.advance()
        participant.ending.after_iteration()

    def predict(self, batch: Batch) -> Tensor:
        """The model's class indexes, or its values."""
        return self._strategy.predict(batch)

    def create(self, name: str, initial: object) -> None:
        """All tasks call this. The matrix starts as task 0's `initial`, unless it has a value from earlier."""
        if not isinstance(name, str) or not name:
            raise RuntimeFault("a matrix needs a name.")
        self._require_fixed_members("create")
        name = public_name(name)
        self._strategy.create(name, torch.as_tensor(initial, dtype=torch.float32).detach().cpu().contiguous().clone())

    def pull(self, name: str) -> Tensor:
        return self._strategy.pull(self._known(name)).to(self.device, copy=True)

    def push(self, name: str, change: object) -> None:
        """Add to a matrix, and advance this task's clock on it. It returns when the group's `sync` lets it go on."""
        tensor = torch.as_tensor(change, dtype=torch.float32).detach()
        name = self._known(name)
        shape = self._participant.matrices[name].shape
        if tensor.shape != shape or not tensor.isfinite().all():
            found = f"the shape {list(tensor.shape)}" if tensor.shape != shape else "numbers that are not finite"
            raise RuntimeFault(f"the matrix {name} is {list(shape)}, and was pushed {found}.")
        if self._participant.ending.is_in_loop:
            self._participant.ending.refuse_more()
        self._participant.pushes += 1
        self.reader.note_update()
        self._strategy.push(name, tensor.cpu())

    def clock(self, name: str) -> int:
        """How many pushes of every task the matrix held when it was last pulled or pushed."""
        return self._strategy.clocks.get(self._known(name), 0)

    def barrier(self) -> None:
        """Wait until every task of the group has come here, or has finished."""
        self._require_fixed_members("barrier")
        self._strategy.barrier()

    def report_loss(self, loss: float, rows: int = 1) -> None:
        """A mean over that many rows, for the results and for triggers."""
        mean = float(torch.as_tensor(loss).detach())
        self._participant.log.add_loss(self.reader.epoch, mean, rows, self._participant.turn_in_hand)

    def add_counter(self, name: str, amount: float = 1) -> None:
        self._participant.log.count(public_name(name), amount, adds=True)

    def set_counter(self, name: str, value: float) -> None:
        if not self._participant.guest:  # What is set is task 0's, whichever worker runs it.
            self._participant.log.count(public_name(name), value, adds=False)

    def _require_fixed_members(self, method: str) -> None:
        """A member that comes back starts its task anew, and would wait here for others that are long past."""
        group = self._participant.worker.group
        if group and group.privacy and self._participant.order.is_joint:
            cause = f"context.{method} needs all members, and the `privacy` of {group.name} lets only those drawn act"
            raise RuntimeFault(f"{cause}. Share only the model's parameters.")
        if group and group.min_members and self._participant.order.is_joint:
            raise RuntimeFault(f"context.{method} needs all members. Remove `min_members` from {group.name}.")

    def _known(self, name: str) -> str:
        """The name under which the matrix is kept."""
        name = public_name(name)
        if name not in self._participant.matrices:
            raise RuntimeFault(f"there is no matrix '{name}'. Make it with context.create first.")
        return name
