"""The base of the strategies whose members talk only to their group's servers."""

import time
from dataclasses import replace

from torch import Tensor

from orchestrator.domain.topology import Group
from orchestrator.domain.triggers import Progress
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import CHANGE, EXTRA, GRADIENT, SENT, WEIGHTS, Call, Directive, Push
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.aggregation.server_link import ServerLink
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.learner import parameter_names
from orchestrator.runtime.learning.shared_weights import PACKED, SharedWeights
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.parameter_groups import require_patterns_act
from orchestrator.runtime.transforms.compress import Compress
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.strategy import Strategy


class ServerBackedStrategy(Strategy):
    weights: SharedWeights

    def __init__(self, group: Group) -> None:
        super().__init__()
        self.group = group
        self.directive = Directive(Progress())  # the latest
        self._created: set[str] = set()
        self._fresh: set[str] = set()  # matrices that came with the reply to a push, and have not been pulled since
        self._checked = Progress()  # the latest that a task's own iterations have reached
        self._taken_at_push = self._skipped_at_push = 0
        self._read_at_advance = 0
        self._missed_through: int | None = None  # the group's turn, once it hears that it is behind

    def begin(self) -> None:
        super().begin()
        participant, learner, reader = self.participant, self.participant.own_learner, self.participant.reader
        self._link = ServerLink(participant.conversation, self.group, len(participant.team.members))
        self._checked = participant.counts.progress
        self._taken_at_push, self._skipped_at_push = reader.batches_taken, reader.batches_skipped
        reader.await_turn = self.await_turn
        if learner and participant.late_tensors:
            self.weights = SharedWeights(learner, participant.late_tensors, self.group.traits.takes_local_steps)
            if self.group.server_optimizer:
                require_patterns_act(self.group.server_optimizer, parameter_names(learner.module))
            trainable = [PACKED] if learner.is_fixed else list(self.weights.trainable())
            self._place(WEIGHTS, self.weights.packed(self.weights.tensors()), trainable)
            participant.late_tensors.agree = self._declare
            participant.late_tensors.watch()
        if not participant.order.is_late:
            self.barrier()
        if not participant.order.has_ended:
            self._wait(aggregation.Join(matrix=self._model))
            self._catch_up(is_returning=True)

    def await_turn(self, turn: int) -> None:
        """A member that has no batch for the next turns sits them out."""
        participant, counts = self.participant, self.participant.counts
        missed = turn - 1 - participant.reader.position.turn
        if missed <= 0:
            return
        self._fresh.clear()
        self._wait(aggregation.SitOut(matrix=self._model, turn=turn))
        if counts.is_stepwise and not counts.has_stepped and not participant.ending.has_fired:
            # The others may be about to check at a turn that it sat out, and must not go on without it.
            team = participant.team
            self._reach_together(Progress(int(counts.turn) + missed, (turn - 1) * team.epochs // team.turns))

    def advance(self) -> None:
        self.check_own_optimizer()
        participant = self.participant
        if participant.counts.has_stepped:  # Then the servers know how far the group has come.
            return
        has_ended_pass = not participant.counts.is_stepwise and participant.reader.handed_out > self._read_at_advance
        self._read_at_advance = participant.reader.handed_out
        self._reach_together(self.own_progress())
        if has_ended_pass and self.group.waits_for_all and not participant.ending.has_fired:
            # Members may need different numbers of pushes for a pass. They wait here whether or not a trigger asks.
            self.barrier()

    def finish(self) -> None:
        super().finish()
        self._wait(aggregation.Finish())
        self.finishers = self.directive.attendees

    def barrier(self) -> None:
        self._fresh.clear()
        self._wait(aggregation.Barrier())

    def create(self, name: str, initial: Tensor) -> None:
        super().create(name, initial)
        if name not in self._created:
            self._created.add(name)
            self._place(name, {name: self.participant.matrices[name]})
            self.barrier()

    def pull(self, name: str) -> Tensor:
        if name in self._fresh:
            self._fresh.remove(name)
        elif name in self._created:  # Otherwise it is left from an earlier phase, and no task has changed it.
            self._call(aggregation.Pull(matrix=name))
        return super().pull(name)

    def latest(self, name: str) -> Tensor:
        if name in self._created:
            self._call(aggregation.Pull(matrix=name, is_to_save=True))
        return super().latest(name)

    def push(self, name: str, change: Tensor) -> None:
        if name not in self._created:
            raise RuntimeFault(f"the matrix {name} is from an earlier phase. Call context.create in this one too.")
        tensors, turn = {name: change}, self.participant.reader.position.turn
        self._wait(Push(matrix=name, upload=self._link.upload_of(tensors), turn=turn, workload=self.workload), tensors)
        self._fresh.add(name)
        self._catch_up()

    def push_update(
        self,
        update: Update,
        weight: float,
        iterations: int,
        turn: int | None = None,
        lr: float | None = None,
        share_of_step: float | None = None,
    ) -> None:
        """Returns with the group's new weights."""
        reader = self.participant.reader
        weight, tensors = self.to_send(self.participant, update, weight)
        if turn is None:  # With several passes over a batch, its turn is over only after the last.
            turn = reader.position.turn if iterations else reader.position.turn - 1
        push = Push(
            matrix=WEIGHTS,
            upload=self._link.upload_of(tensors),
            weight=weight,
            round=self.directive.progress.round,
            turn=turn,
            iterations=iterations,
            batches=reader.batches_taken - self._taken_at_push,
            workload=self.workload,
            lr=lr,
            share_of_step=share_of_step,
        )
        self._taken_at_push, self._skipped_at_push = reader.batches_taken, reader.batches_skipped
        self._wait(push, tensors)
        self._catch_up()

    def to_send(self, participant: Participant, update: Update, weight: float) -> tuple[float, Tensors]:
        """The update's weight and tensors, as the transforms leave them."""
        update = self.transformed(replace(update, weight=weight, round=self.directive.progress.round))
        if compression := self.group.compression:
            update = Compress(compression, len(self.group.servers), participant.residuals)(update)
        tensors = prefixed(GRADIENT, update.gradients) | prefixed(CHANGE, update.changes)
        return update.weight, tensors | prefixed(EXTRA, participant.take_extras())

    def skip_through(self, turn: int) -> None:
        """The group has gone on to this turn without it."""
        self.participant.skip_through(turn)

    @property
    def unpushed_batches(self) -> int:
        """Those that it has trained since its last push."""
        reader = self.participant.reader
        return reader.batches_taken - self._taken_at_push - (reader.batches_skipped - self._skipped_at_push)

    @property
    def workload(self) -> float:
        """A member with rows of its own is no straggler for having more of them."""
        order, team = self.participant.order, self.participant.team
        if not (self.group.stragglers and team.is_paced):
            return 1
        return max(sum(order.counts.values()) / team.turns, 1 / self.group.every)

    @property
    def _model(self) -> str | None:
        return WEIGHTS if self.participant.own_learner else None

    def _catch_up(self, is_returning: bool = False) -> None:
        team, position = self.participant.team, self.participant.reader.position
        turn, self._missed_through = self._missed_through, None
        if turn is None or team.is_pooled:
            return
        if (is_returning and self.participant.order.is_late) or (team.is_paced and position.is_stepwise):
            self.skip_through(turn)

    def _reach_together(self, progress: Progress) -> None:
        """The servers do not see a task's own iterations, so the members ask for their checks."""
        participant, counts, before = self.participant, self.participant.counts, self._checked
        reached = Progress(max(before.iteration, progress.iteration), max(before.epoch, progress.epoch), before.round)
        self._checked = reached
        counts.progress = max(counts.progress, reached)
        started = time.monotonic()
        if participant.controls.needs_check(before, reached):
            turn = participant.reader.position.turn if counts.is_stepwise else 0
            self._wait(aggregation.AskForCheck(progress=reached, turn=turn))
        elif participant.order.speaks_for_team and self.autosave.is_due(before, reached, started):
            self.checks.report_weights()
            self.autosave.note_saved(started, time.monotonic())

    def _declare(self, tensors: Tensors) -> Tensors:
        _, values = self._link.call(aggregation.Declare(upload=self._link.upload_of(tensors)), tensors)
        return values

    def _place(self, name: str, tensors: Tensors, trainable: list[str] | None = None) -> None:
        """The first member gives the servers their first values."""
        participant = self.participant
        if not participant.order.is_late and participant.worker.name == participant.team.starters[0]:
            upload = self._link.upload_of(tensors)
            packed = self.weights.packed_index() if name == WEIGHTS else []
            self._call(aggregation.Create(matrix=name, upload=upload, trainable=trainable, packed=packed), tensors)

    def _wait(self, call: Call, tensors: Tensors | None = None) -> None:
        """Makes a call that can be answered with a check. After that, what is left of the call is made again."""
        while (directive := self._call(call, tensors)).is_check:
            self._fresh.clear()
            self._checked = self.participant.counts.progress
            self.checks.attend(directive.is_automatic, directive.attendees)
            if isinstance(call, aggregation.AskForCheck):
                return
            if self.participant.ending.has_fired and not isinstance(call, aggregation.Barrier | aggregation.Finish):
                return
            if isinstance(call, Push):
                call, tensors = aggregation.Join(matrix=call.matrix), None

    def _call(self, call: Call, tensors: Tensors | None = None) -> Directive:
        participant, counts = self.participant, self.participant.counts
        call = replace(call, has_more=participant.reader.has_more, has_ended=participant.ending.has_fired)
        reply, values = self._link.call(call, tensors or {})
        assert reply.directive
        directive = self.directive = reply.directive
        counts.progress = max(counts.progress, directive.progress)
        counts.consumed, counts.bytes = directive.consumed, directive.bytes
        if participant.worker.name in directive.behind:
            self._missed_through = directive.turn
        if reply.matrix == WEIGHTS:
            for name, tensor in under(SENT, values).items():
                participant.received[name] = tensor.to(self.device)
                del values[SENT + name]
            self.weights.load(values)
            if self.own_optimizer:
                self.own_optimizer.note_weights()
        elif reply.matrix:
            participant.matrices[reply.matrix].copy_(values[reply.matrix])
        if call.matrix:
            self.clocks[call.matrix] = directive.clock
        return directive
