"""One participant of a population: its task, its place in its rows, and its own state."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

import torch
from torch import Tensor

from orchestrator.protocol.population import Drawn
from orchestrator.protocol.saved_state import RESIDUALS, Counts
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.aggregation.population_member import PopulationMember
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.modes import SingleRows
from orchestrator.runtime.learning.own_optimizer_state import STARTS_AFRESH, OwnOptimizerState
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.updater import Updater
from orchestrator.runtime.population.module_traces import TraceKeeper, Traces
from orchestrator.runtime.population.own_loop import OwnLoop
from orchestrator.runtime.population.share_reader import ShareReader
from orchestrator.runtime.population.shares import Shares
from orchestrator.runtime.worker.ending import OVERRAN, Ending, Stop
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.runtime.worker.task_binding import bind, new_task


@dataclass(frozen=True)
class Common:
    """What all the participants of a worker share."""

    member: PopulationMember
    shares: Shares
    task_class: type | None
    traces: TraceKeeper | None  # A fixed module has none.
    single_rows: SingleRows | None


class GuestStrategy(Strategy):
    """What a participant's context acts on."""

    def step(self, batch: Batch) -> None:
        self.participant.train(batch)

    def advance(self) -> None:
        self.check_own_optimizer()

    def create(self, name: str, initial: Tensor) -> None:
        _refuse("create")

    def push(self, name: str, change: Tensor) -> None:
        _refuse("push")

    def barrier(self) -> None:
        _refuse("barrier")


def _refuse(method: str) -> NoReturn:
    cause = f"context.{method} needs all tasks at once, and `participants` take turns"
    raise RuntimeFault(f"{cause}. Use context.send with an `aggregate` of your own, or remove `participants`.")


class Guest:
    def __init__(self, common: Common, drawn: Drawn) -> None:
        member, host = common.member, common.member.participant
        self._common, self._member, self._learner = common, member, host.learner
        ending = Ending(has_fired=False)
        self.reader = ShareReader(host.reader.lanes, host.order, ending, common.shares, drawn)
        counts = Counts(iteration=self.reader.batches_taken)
        self.participant = replace(
            host,
            guest=drawn.number,
            reader=self.reader,
            ending=ending,
            counts=counts,
            state={},
            extras={},
            residuals={},
        )
        self._strategy = GuestStrategy()
        self._strategy.participant, self._strategy.device = self.participant, member.device
        self._strategy.own_optimizer = member.own_optimizer
        self.task = new_task(common.task_class, host.team.phase.data)
        bind(self.task, self.participant, self._strategy, member.device, common.single_rows)
        model = self._learner.model
        self._updater = Updater(model.optimizer, model.l1, model.l2)
        self._traces = Traces()

    @property
    def has_state(self) -> bool:
        """Otherwise it can be made afresh for its next round, on any worker."""
        return bool(
            self._learner.model.task or self._updater.optimizer.state or self._traces or self.participant.residuals
        )

    @contextlib.contextmanager
    def on_model(self) -> Iterator[None]:
        """Meanwhile the worker's model has the group's weights, and this participant's state."""
        common, learner, hosts_updater = self._common, self._learner, self._learner.updater
        learner.updater = self._updater
        if common.traces:
            common.traces.put(self._traces)
        self._member.weights.load({})
        if self.participant.personal:
            self.participant.personal.load(self.participant.number)
        yield
        learner.updater = hosts_updater
        learner.clear_gradients()
        if common.single_rows:
            common.single_rows.before_batch(rows=2, is_training=True)  # It ends the pause for a last single row.
        if common.traces:
            self._traces = common.traces.take()
        self.reader.drop_rows()

    def train_round(self) -> None:
        """As the built-in `train` does."""
        for _ in range(self.reader.batches_in_round):
            self.task.context.step(next(self.reader))

    def save(self) -> Tensors:
        participant, counts = self.participant, self.participant.counts
        tensors = prefixed("optimizer/", self._updater.state()) | prefixed("module/", self._traces.save())
        tensors |= prefixed(RESIDUALS, participant.residuals)
        tensors |= prefixed("task/", {name: torch.as_tensor(value) for name, value in participant.state.items()})
        if self._learner.model.task:
            tensors["counts"] = torch.tensor([counts.iteration, counts.extra_iterations, counts.has_stepped])
        return tensors

    def restore(self, saved: Tensors) -> None:
        self.participant.residuals.update(under(RESIDUALS, saved))
        saved = {name: tensor.to(self._member.device, copy=True) for name, tensor in saved.items()}
        self._updater.restore(under("optimizer/", saved), self._member.device)
        self._traces = Traces.restored(under("module/", saved))
        self.participant.state.update(under("task/", saved))
        if "counts" in saved:
            counts = self.participant.counts
            counts.iteration, counts.extra_iterations, has_stepped = saved["counts"].tolist()
            counts.has_stepped = bool(has_stepped)


class LoopingGuest(Guest):
    """Its task has a `train` of its own, which pauses whenever it asks for a batch beyond a round."""

    def __init__(self, common: Common, drawn: Drawn) -> None:
        super().__init__(common, drawn)
        self.loop = OwnLoop(self._train)
        self.reader.end_round = self.loop.pause
        self._gradients: Tensors = {}
        self._optimizers: OwnOptimizerState | None = None
        self._saved_optimizers: Tensors | None = None  # from a checkpoint, until its task has made them again

    @contextlib.contextmanager
    def on_model(self) -> Iterator[None]:
        """A task may sum gradients over the end of a round. `context.step` would clear them."""
        with super().on_model():
            if own_optimizer := self._member.own_optimizer:
                own_optimizer.participant = self.participant
                own_optimizer.note_weights()
            parameters = self._learner.parameters()
            for name, gradient in self._gradients.items():
                parameters[name].grad = gradient
            yield
            if not self.participant.counts.has_stepped:
                parameters = self._learner.parameters()
                self._gradients = {name: x.grad for name, x in parameters.items() if x.grad is not None}

    def train_round(self) -> None:
        if not self.loop.has_returned:
            self.loop.resume()
        if not self.reader.read_in_round:
            cause = "its task's `train` has returned, and it is drawn for a round"
            raise RuntimeFault(f"{cause}. With `participants`, read on until context.reader ends.")

    def finish(self) -> bool:
        """Its loop ends as if the data had, and the code after it runs. Returns whether its changes count."""
        host, ending = self._member.participant, self.participant.ending
        ending.has_fired = host.ending.has_fired
        self.reader.stop()
        has_missed_all = ending.has_fired and not self.loop.has_started and not host.order.has_ended
        if self.loop.has_returned or has_missed_all:
            return False
        try:
            self.loop.resume()
        except StopIteration:  # from `next` on an iterator that the end has cut short
            if not ending.has_fired:
                raise
        except Stop as stop:
            if not stop.is_late:
                return True
        else:
            return True
        host.notify(OVERRAN)
        return False

    def save(self) -> Tensors:
        optimizers = self._optimizers.save() if self._optimizers else self._saved_optimizers or {}
        return super().save() | prefixed("task_optimizer/", optimizers)

    def restore(self, saved: Tensors) -> None:
        super().restore(saved)
        self._saved_optimizers = {name: x.clone() for name, x in under("task_optimizer/", saved).items()}

    def _train(self) -> None:
        participant = self.participant
        if self._member.device != "cpu":
            torch.cuda.set_device(self._member.device)  # Each thread has its own.
        if self._member.own_optimizer:
            self._member.own_optimizer.watch_this_thread()
        if not (participant.controls.checkpoint or self._saved_optimizers is not None):
            self.task.train(self.task.context)
            return
        participant.ending.before_first_loop = self._find_optimizers
        gc.freeze()  # The search then sees only what this task makes, and not the other participants' optimizers.
        try:
            self.task.train(self.task.context)
        finally:
            gc.unfreeze()

    def _find_optimizers(self) -> None:
        self._optimizers = OwnOptimizerState(self._learner)
        gc.unfreeze()
        if self._saved_optimizers is not None:
            self._optimizers.restore(self._saved_optimizers)
            self._saved_optimizers = None
            if not self._optimizers.is_whole and not self.participant.state:
                self.participant.notify(STARTS_AFRESH)
