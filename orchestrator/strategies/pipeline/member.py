"""Each member holds a stage of the model. One micro-batch goes forward while an earlier one goes backward."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.collective.links import CollectiveStrategy, DirectLinks
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.generated_module import parts_of
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.strategies.pipeline.stages import own_stage

_AUTOSAVE_STEPS = 16


@contextlib.contextmanager
def member(host: Host, conversation: Membership, order: MemberOrder) -> Iterator[Strategy]:
    assert order.worker.group
    with DirectLinks(host, conversation, order) as links:
        yield Pipeline(links, order.worker.group.microbatches, order.batch_size)


class _Sendable(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.body(x)
        return output.contiguous()


class Pipeline(CollectiveStrategy):
    """Every stage gets every batch: the first needs its features, the last its labels, and all its length."""

    def __init__(self, links: DirectLinks, microbatches: int | None, batch_size: int) -> None:
        super().__init__(links)
        self._count = max(microbatches or 0, links.size)
        self._rows = math.ceil(batch_size / self._count)  # in a micro-batch
        self._is_last = self.has_answers = links.rank == links.size - 1
        self._schedules: dict[bool, Schedule1F1B] = {}

    def processor(self, offered: str) -> str:
        super().processor(offered)
        self.device = offered if self.links.uses_nccl else "cpu"  # Gloo sends only from the CPU's memory
        return self.device

    def new_learner(self, make: Callable[[], nn.Module], model: Model, data: Data, fit: Fit, seed: str) -> Learner:
        sample, place = torch.zeros(self._rows, model.inputs or data.features), (self.links.rank, self.links.size)
        module, takes, gives = own_stage(make, model, seed, fit, sample, place)
        self._takes, self._gives = takes.requires_grad_(self.links.rank > 0), gives.requires_grad_()
        self.held_names = list(module.state_dict())
        learner = Learner(module, model, data, fit, self.device)
        learner.updater.whole = self._sum_over_stages
        return learner

    def preprocess(self, hook: Callable[[Batch], object], batch: Batch) -> Batch:
        generators = random_state.capture(self.device, everything=True)
        participant = self.participant
        seed = f"{participant.team.seed}/{participant.reader.batches_taken}/{batch.features.sum().item()}"
        random_state.reseed(seed)  # so that all stages see the same
        shaped = super().preprocess(hook, batch)
        random_state.restore(*generators)
        return shaped

    def rows_at_once(self, batch: Batch) -> int:
        return self._rows

    def step(self, batch: Batch) -> None:
        participant, learner = self.participant, self.participant.learner
        lr = participant.own_rate()
        for number in range(learner.model.epochs_per_batch):
            learner.clear_gradients()
            outcome = self._pass(batch, trains=True)
            if outcome and not number:
                participant.record(batch, *outcome)
            parameters = learner.parameters()
            gradients = learner.gradients(parameters)
            self.transformed(Update(gradients))
            learner.updater.step(parameters, gradients, lr)
        participant.count_step()
        before = participant.counts.progress
        reached = Progress(before.iteration + 1, self.progress_by_rows().epoch, round=before.iteration + 1)
        self.show_rounds(reached)
        self.reach(reached, self._is_autosave_due(before, reached))

    def _is_autosave_due(self, before: Progress, reached: Progress) -> bool:
        """The stages must agree, which costs a message. So they ask each other only now and then."""
        if reached.epoch == before.epoch and reached.iteration % _AUTOSAVE_STEPS:
            return False
        return self._sum_over_stages(self.autosave.is_due(before, reached, time.monotonic())) == self.links.size

    def evaluate(self, batch: Batch) -> tuple[float, Tensor] | None:
        with torch.no_grad():
            return self._pass(batch, trains=False)

    def predict(self, batch: Batch) -> Tensor:
        """Only the last stage has the answers, and the task runs on all."""
        outcome = self.evaluate(batch)
        answers = self.answer(outcome[1]).reshape(len(batch.features), -1).float() if outcome else None
        width = int(self._sum_over_stages(0 if answers is None else answers.shape[1]))
        answers = (
            torch.empty(len(batch.features), width, device=self.device) if answers is None else answers.contiguous()
        )
        dist.broadcast(answers, src=self.links.size - 1)
        return answers[:, 0].long() if self.participant.learner.objective.has_classes else answers

    def barrier(self) -> None:
        self._sum_over_stages(0)

    def _pass(self, batch: Batch, trains: bool) -> tuple[float, Tensor] | None:
        rows, room = len(batch.features), self._rows * self._count
        if rows > room:
            raise RuntimeFault(f"a pipeline's batches have at most {room} rows, and the task made one of {rows}.")
        # The stages' shapes are fixed, so a short batch is filled with repeats, which the loss leaves out.
        places, self._batch = torch.arange(room, device=self.device), batch
        inputs = [batch.features[places % rows]] if self.links.rank == 0 else []
        raw = self._schedule(trains).step(*inputs, target=places if self._is_last and trains else None)
        if not self._is_last:
            return None
        objective = self.participant.learner.objective
        raw = objective.shaped(raw.detach()[:rows], batch)
        return objective.loss(raw, batch).item(), raw

    def _schedule(self, trains: bool) -> Schedule1F1B:
        if trains not in self._schedules:
            # With the shapes given, the stages exchange no pickled description of them.
            takes, gives = self._takes.to(self.device), self._gives.to(self.device)
            body, links = _Sendable(parts_of(self.participant.learner.module).body), self.links
            stage = PipelineStage(
                body, links.rank, links.size, torch.device(self.device), input_args=takes, output_args=gives
            )
            self._schedules[trains] = Schedule1F1B(
                stage, self._count, self._loss if trains else None, scale_grads=False
            )
        return self._schedules[trains]

    def _loss(self, raw: Tensor, places: Tensor) -> Tensor:
        """The micro-batch's share of the whole batch's loss."""
        learner, rows = self.participant.learner, len(self._batch.features)
        places = places[places < rows]
        if not len(places):
            return raw.sum() * 0
        part = self._batch.rows(places)
        loss = learner.objective.loss(learner.objective.shaped(raw[: len(places)], part), part)
        return loss if learner.model.loss.sums_over_rows else loss * len(places) / rows

    def _sum_over_stages(self, own: float) -> float:
        total = torch.tensor([own], dtype=torch.float64, device=self.device)
        dist.all_reduce(total)
        return float(total)
