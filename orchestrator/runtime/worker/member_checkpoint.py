"""A member's own part of its team's checkpoint, and the weights that it ends with."""

from typing import Protocol

import torch
from torch.nn.parameter import is_lazy

from orchestrator.domain.tensor_names import MATRICES
from orchestrator.protocol.reports import SaveState
from orchestrator.protocol.saved_state import PARTICIPANTS, RESIDUALS, MemberState
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.learner import Learner, saved_buffers
from orchestrator.runtime.learning.own_optimizer_state import STARTS_AFRESH, OwnOptimizerState
from orchestrator.runtime.learning.serialization import to_file
from orchestrator.runtime.learning.shared_weights import is_finite
from orchestrator.runtime.learning.snapshot import put_back
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.worker.optimizer_state import by_tensor, keep_on_device, read_from_device
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.strategy import Strategy


class OwnStates(Protocol):
    """Those of the participants that a member runs."""

    def save(self) -> Tensors: ...

    def restore(self, tensors: Tensors) -> None: ...


class MemberCheckpoint:
    def __init__(self, participant: Participant, strategy: Strategy, population: OwnStates | None) -> None:
        self._participant, self._strategy, self._population = participant, strategy, population
        self._best: Tensors = {}
        self._ended: Tensors = {}  # as they were when the end trigger fired
        self._own_optimizers: OwnOptimizerState | None = None
        self._own_saved: Tensors = {}
        self.ends_with_best = participant.order.ends_with_best
        self.has_overrun = False  # whether the task went on training after the end

    def keep_as_best(self) -> None:
        self._best = self._copy_of_weights()

    def keep_as_ended(self) -> None:
        self._ended = self._copy_of_weights()

    def final_weights(self) -> Tensors:
        if self.ends_with_best and self._best:
            return self._best
        return self._ended if self.has_overrun else self._weights()

    def find_task_state(self) -> None:
        """Call it once the task has set itself up. What it has made afresh on a resume gets its saved values back."""
        participant, is_resumed = self._participant, self._participant.order.saved is not None
        if not participant.late_tensors or not (participant.controls.checkpoint or is_resumed):
            return
        self._own_optimizers = OwnOptimizerState(participant.learner)
        if is_resumed:
            participant.late_tensors.adopt_new()
            self._own_optimizers.restore(self._own_saved)
            if not self._own_optimizers.is_whole and not participant.state:
                participant.notify(STARTS_AFRESH)

    def weights_file(self) -> bytes:
        return to_file(self._weights())

    def save(self, verdict: SaveState) -> tuple[bytes, MemberState]:
        participant, learner = self._participant, self._participant.own_learner
        generators, other_generators = random_state.capture(self._strategy.device, everything=participant.runs_own_code)
        state = MemberState(
            position=participant.reader.position,
            counts=participant.counts,
            log=participant.log.state,
            scores=participant.score_sums.to_json(),
            clocks=self._strategy.clocks,
            random=other_generators,
        )
        tensors = prefixed("task/", {name: torch.as_tensor(value) for name, value in participant.state.items()})
        tensors |= prefixed("random/", generators) | prefixed("best/", self._best)
        # A member that has waited since a resume has not started its task yet.
        tensors |= prefixed("task_optimizer/", self._own_optimizers.save() if self._own_optimizers else self._own_saved)
        if verdict.with_weights:
            tensors |= prefixed("weights/", self._weights())
        if self._population:
            own = self._population.save()
            state.optimizer_file = keep_on_device(participant.worker.name, own, verdict.storage)
            tensors |= {} if state.optimizer_file else prefixed(PARTICIPANTS, own)
        elif learner:
            optimizer = learner.updater.state() | prefixed(RESIDUALS, participant.residuals)
            state.optimizer_file = keep_on_device(participant.worker.name, optimizer, verdict.storage)
            tensors |= prefixed("buffers/", _caches(learner))
            tensors |= {} if state.optimizer_file else prefixed("optimizer/", optimizer)
            state.frozen = [name for name, each in learner.parameters().items() if not each.requires_grad]
            state.in_eval_mode = [name for name, part in learner.module.named_modules() if not part.training]
        return to_file(tensors), state

    def restore(self, tensors: Tensors, state: MemberState) -> None:
        participant, learner = self._participant, self._participant.own_learner
        participant.state.update({name: x.to(self._strategy.device) for name, x in under("task/", tensors).items()})
        self._own_saved = under("task_optimizer/", tensors)
        participant.score_sums.restore(state.scores)
        held = self._strategy.held_names  # a stage of a pipeline is offered what all stages saved
        self._best = {name: x for name, x in under("best/", tensors).items() if held is None or name in held}
        self._strategy.clocks.update(state.clocks)
        if generators := under("random/", tensors):
            random_state.restore(generators, state.random)
        if self._population:
            file, what = state.optimizer_file, "its participants' own state"
            own = read_from_device(file, participant.conversation, what) if file else {}
            self._population.restore(own | under(PARTICIPANTS, tensors))
        if not learner or self._population:
            return
        optimizer = under("optimizer/", tensors)
        if state.optimizer_file:
            optimizer = read_from_device(state.optimizer_file, participant.conversation)
        if not participant.order.is_late:  # Otherwise it has sent some of them since, and the group has kept that.
            participant.residuals.update(under(RESIDUALS, optimizer))
        optimizer = {key: x for key, x in optimizer.items() if not key.startswith(RESIDUALS)}
        if held is not None:
            optimizer = {key: x for key, x in optimizer.items() if "/" not in key or key.partition("/")[2] in held}
        shapes = {name: list(each.shape) for name, each in learner.trainable().items()}
        learner.updater.restore(by_tensor(optimizer, shapes), learner.device)
        put_back(_caches(learner), under("buffers/", tensors))
        if state.frozen is not None and state.in_eval_mode is not None:
            for name, parameter in learner.parameters().items():
                parameter.requires_grad_(name not in state.frozen)
            for name, part in learner.module.named_modules():
                part.training = name not in state.in_eval_mode

    def _copy_of_weights(self) -> Tensors:
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._weights().items()}

    def _weights(self) -> Tensors:
        participant, learner, weights = self._participant, self._participant.own_learner, {}
        if learner and participant.late_tensors:
            if not all(is_finite(each.detach()) for each in learner.parameters().values()):
                raise participant.log.divergence("its weights are no longer finite")
            own = learner.module.state_dict(keep_vars=True)
            weights = participant.late_tensors.waiting | {name: x for name, x in own.items() if not is_lazy(x)}
        if participant.personal:
            weights = {name: x for name, x in weights.items() if name not in participant.personal.names}
        return weights | {MATRICES + name: self._strategy.latest(name) for name in list(participant.matrices)}


def _caches(learner: Learner) -> Tensors:
    """The buffers that are not among the weights."""
    saved = saved_buffers(learner.module)
    buffers = learner.module.named_buffers()
    return {name: x for name, x in buffers if name not in saved and x.layout == torch.strided and not is_lazy(x)}
