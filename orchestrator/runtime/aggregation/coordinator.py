"""Who waits for whom in a group with servers. It decides, and the shards carry out its commands. No I/O here.

A member has one call open at a time. Between calls it is *running*. After a push or a join it is *held* until it may go
on. At a barrier it is *parked*, and nobody waits for its pushes. A member with fewer batches than others *sits out* the
turns between them. One that comes back after an absence is *returning* until the group can take it in.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from orchestrator.domain.topology import Group
from orchestrator.domain.triggers import Progress
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import WEIGHTS, Call, Command, Contribution, Directive, Push
from orchestrator.protocol.orders import TeamOrder
from orchestrator.protocol.saved_state import OptimizerStorage, ServerState
from orchestrator.protocol.status import GroupStatus
from orchestrator.runtime.aggregation.attendance import Attendance
from orchestrator.runtime.aggregation.byte_count import ByteCount
from orchestrator.runtime.autosave import Autosave
from orchestrator.runtime.host import RuntimeFault


class Shards(Protocol):
    generation: int

    def command(self, command: Command) -> None: ...

    def reply_bytes(self, matrix: str, is_first: bool) -> int:
        """The size of the matrix as a member gets it, for the first time or later."""

    def bytes_spared(self, behind: int) -> int:
        """What compression takes off the weights, for a member that is so many steps behind."""


class Coordinator:
    """A subclass says what a push does, and when held members go on."""

    gathers_declarations = False

    def __init__(self, group: Group, order: TeamOrder, saved: ServerState, shards: Shards) -> None:
        self.group, self.order, self.shards = group, order, shards
        self.attendance = Attendance(group, order, shards.generation, saved.missed)
        self.progress = saved.progress
        self.consumed = saved.consumed  # batches
        self.latest_turn = saved.turn  # of the pushes that were applied
        self.turns = Counter(saved.turns)  # the latest that each member is done with
        self.clocks = {matrix: Counter(counts) for matrix, counts in saved.clocks.items()}
        self.dropped = Counter(saved.dropped)
        self.bytes = ByteCount(saved.exchanged, shards.reply_bytes)
        if group.compression:
            self.bytes.bytes_spared = shards.bytes_spared
        self.running = set(self.attendance.present)
        self.held: dict[str, Call] = {}
        self.parked: dict[str, aggregation.Barrier] = {}
        self.sitting_out: dict[str, aggregation.SitOut] = {}
        self.declaring: dict[str, aggregation.Declare] = {}
        self.returning: dict[str, Call] = {}
        self.finished: set[str] = set()
        self.at_check: set[str] = set()
        self.behind: set[str] = set()  # those that have missed turns, and have not been told yet
        self.unreported_draws: dict[int, list[int]] = {}  # the participants of each round, if the run keeps them
        self.now = 0.0
        self.is_check_due = False
        self.has_started = False  # whether all starters have come as far as the first barrier
        self.has_ended = False  # by its end trigger
        self.is_finished = False
        self._up_to_date: dict[str, set[str]] = {}  # for each matrix, the members that have its latest value
        self._is_check_done = False  # whether any member with rows has come back from the latest check
        self._matrix_bytes = 0
        self._autosave: Autosave | None = None
        self._autosave_called: float | None = None

    def on_push(self, member: str, push: Push) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Do what is due now that calls have come or time has passed."""
        raise NotImplementedError

    def seconds_to_deadline(self, now: float) -> float | None:
        """Seconds until `settle` has something to do though no call comes."""
        return None

    def status(self) -> GroupStatus:
        return GroupStatus(
            rounds=self.progress.round,
            bytes_up=self.bytes.up,
            bytes_down=self.bytes.down,
            dropped=dict(self.dropped),
            missed=self.attendance.missed,
            turn=self.latest_turn,
            joined=self.attendance.attendees(more=self.returning) if self.has_started else None,
        )

    def on_call(self, member: str, call: Call) -> None:
        self.has_ended |= call.has_ended
        if isinstance(call, aggregation.Pull):
            self._reply([member], call.matrix)
            if not call.is_to_save:
                self.bytes.add_download(member, str(call.matrix))
        elif isinstance(call, aggregation.Create):
            self._create(member, call)
        elif isinstance(call, aggregation.Declare) and not self.gathers_declarations:
            self.shards.command(aggregation.DeclareTensors(member, call.upload))
        elif member in self.running:
            self.running.remove(member)
            if member in self.at_check:
                self.at_check.remove(member)
                self._is_check_done |= member not in self.order.without_rows
            self.on_stop(member, call)
        else:
            self.returning[member] = call

    def on_stop(self, member: str, call: Call) -> None:
        """The member now waits for an answer."""
        if isinstance(call, Push):
            self.consumed += call.batches
            self._up_to_date_with(call.matrix).discard(member)
            self.count_push(member, call)
            self.turns[member] = call.turn - 1
            self.on_push(member, call)
        elif isinstance(call, aggregation.Finish):
            self.finished.add(member)
        elif isinstance(call, aggregation.Declare):
            self.declaring[member] = call
        elif isinstance(call, aggregation.SitOut):
            self.sitting_out[member] = call
            self.turns[member] = call.turn - 1
        elif isinstance(call, aggregation.Barrier):
            self.parked[member] = call
        else:
            self.held[member] = call

    def count_push(self, member: str, push: Push) -> None:
        if push.upload.index:
            self.bytes.up += push.upload.size
            self.bytes.add_download(member, str(push.matrix))

    def count_last_weights(self) -> None:
        for member in self.attendance.present:
            self.bytes.add_download(member, WEIGHTS)

    def on_left(self, member: str, generation: int) -> None:
        if self.at_check.difference(self.order.without_rows) == {member} and not self._is_check_done:
            self.is_check_due = True  # The check has gone with it, so it is made again.
        self.attendance.leave(member, generation)
        for calls in (self.held, self.parked, self.sitting_out, self.declaring, self.returning):
            calls.pop(member, None)
        for names in (self.running, self.finished, self.at_check, self.behind):
            names.discard(member)
        for matrix in self._up_to_date:
            self._up_to_date[matrix].discard(member)
        self.bytes.forget(member)
        self.shards.command(aggregation.Forget(member, generation))

    def save(self, storage: OptimizerStorage) -> None:
        self._bring_up_to_date(set(self.order.members).difference(self.attendance.present))
        self.shards.command(aggregation.Save(self.state(), storage))

    def state(self) -> ServerState:
        return ServerState(
            consumed=self.consumed,
            progress=self.progress,
            turn=self.latest_turn,
            clocks={matrix: dict(counts) for matrix, counts in self.clocks.items()},
            turns=dict(self.turns),
            dropped=dict(self.dropped),
            missed=self.attendance.missed,
            exchanged=self.bytes.state(),
        )

    def apply(self, matrix: str, pushes: dict[str, Push], contributions: list[Contribution]) -> None:
        """One step of the servers', on one matrix."""
        lr = next((push.lr for push in pushes.values() if push.lr is not None), None)
        size = sum(push.share_of_step or 0 for push in pushes.values()) or 1
        with_tensors = [each for each in contributions if each.upload.index]
        self.shards.command(aggregation.Apply(matrix, with_tensors, lr, size, self.progress.round))
        if matrix == WEIGHTS:
            self.bytes.note_applied(with_tensors)
        self._up_to_date[matrix] = set()
        self.clocks.setdefault(matrix, Counter()).update(pushes.keys())
        for member, push in pushes.items():
            self.turns[member] = push.turn
            self.latest_turn = max(self.latest_turn, push.turn)

    def reach(self, progress: Progress, contributors: Collection[str], may_check: bool = True) -> None:
        before, self.progress = self.progress, progress
        for number in range(before.round + 1, progress.round + 1):
            self.attendance.note_round(number, contributors)
        if not may_check:
            return
        self._autosave = self._autosave or Autosave(self._matrix_bytes, self.now)
        if self._autosave_called is None and self._autosave.is_due(before, progress, self.now):
            self._autosave_called = self.now
            self.is_check_due = True
        if self.order.phase.controls.needs_check(before, progress):
            self.is_check_due = True

    def after_round(self) -> Progress:
        """For a phase with `rounds`."""
        assert self.order.rounds
        plan, rounds = self.order.rounds, self.progress.round + 1
        turns = rounds * plan.turns_in_round
        return Progress(turns, turns // plan.turns_in_epoch, rounds)

    @property
    def is_over(self) -> bool:
        return self.order.rounds is not None and (self.has_ended or self.progress.round >= self.order.rounds.count)

    def epoch_reached(self, turn: int) -> int:
        """It goes by the batches consumed, unless those of absent members are missing from them."""
        order = self.order
        epoch = self.consumed * order.epochs // max(1, order.planned)
        if self.attendance.missed and not order.is_pooled:
            epoch = turn * order.epochs // max(1, order.turns)
        return max(epoch, self.progress.epoch)

    @property
    def may_take_in(self) -> bool:
        """One that came back after the others have finished would train alone."""
        has_any_finished = bool(self.finished.difference(self.order.without_rows))
        return bool(self.returning) and self.has_started and not self.has_ended and not has_any_finished

    def take_in_returning(self, but: Collection[str] = ()) -> list[str]:
        """They are then held, like the others between two updates."""
        if self.has_ended or self.at_check.difference(self.order.without_rows):
            return []
        members = [name for name in self.returning if name not in but]
        self._bring_up_to_date(members)
        self.attendance.admit(members)
        self.behind.update(members)
        for name in members:
            self.held[name] = self.returning.pop(name)
        return members

    def slowest_turn(self) -> int:
        """The turn that all are done with, of those that others wait for."""
        unawaited = self.unawaited() | {name for name, call in self.parked.items() if not _turn_of(call)}
        turns = [self.turns[name] for name in self.attendance.present if name not in unawaited]
        return min(turns, default=self.order.turns)

    def unawaited(self) -> set[str]:
        return self.finished

    def lead(self, slowest_turn: int) -> int:
        """How many turns a member may be ahead."""
        return 0

    def wake_sitters(self) -> list[str]:
        """Let those go on whose turn has come."""
        if not self.sitting_out or self.is_check_due:
            return []
        slowest_turn = self.slowest_turn()
        due = [name for name in self.sitting_out if self.turns[name] <= slowest_turn + self.lead(slowest_turn)]
        self._catch_clocks_up(due)  # Or the turns that they sat out would count as lag.
        for name in due:
            self.held[name] = self.sitting_out.pop(name)
        self.release(due)
        return due

    def release(self, members: list[str]) -> None:
        if members and self._autosave and self._autosave_called is not None:
            self._autosave.note_saved(self._autosave_called, self.now)
            self._autosave_called = None
        behind = tuple(sorted(self.behind.intersection(members)))
        by_matrix: dict[str | None, list[str]] = {}
        for name in members:
            by_matrix.setdefault(self.held.pop(name).matrix, []).append(name)
        for matrix, names in by_matrix.items():
            self._reply(names, matrix, replace(self.directive(matrix), behind=behind) if behind else None)
        self.behind.difference_update(members)
        self.run(members)

    def run(self, members: list[str]) -> None:
        self.running.update(members)

    def on_all_stopped(self) -> None:
        """Everyone is parked, sits out or has finished."""
        asked = [call.progress for call in self.parked.values() if isinstance(call, aggregation.AskForCheck)]
        if asked:
            self.progress = max(self.progress, *asked)._replace(round=self.progress.round)
            self.start_check()
        elif self.parked:
            self._open_barrier()
        elif not self.is_finished:
            self.is_finished = True
            directive = replace(self.directive(self._weights), attendees=self.attendance.attendees())
            self._reply(self.attendance.present, self._weights, directive)
            if self._weights is not None:
                self.count_last_weights()

    def start_check(self, only: list[str] | None = None) -> None:
        """With all who are present or, while the others go on training, `only` some that are held."""
        if not self.attendance.with_rows:
            self.take_in_returning()
        members = only or self.attendance.present
        directive = replace(
            self.directive(self._weights),
            is_check=True,
            is_automatic=self._autosave_called is not None,
            attendees=self.attendance.with_generations(only) if only else self.attendance.attendees(),
        )
        self._reply(members, self._weights, directive)
        self.is_check_due = self._is_check_done = False
        for name in members:
            for calls in (self.held, self.parked, self.sitting_out):
                calls.pop(name, None)
        self.finished.difference_update(members)
        self.at_check = set(members)
        self.run(members)

    def directive(self, matrix: str | None) -> Directive:
        return Directive(
            progress=self.progress,
            consumed=self.consumed,
            bytes=self.bytes.up + self.bytes.down,
            turn=self.latest_turn,
            clock=self.clock(matrix) if matrix else 0,
            is_over=self.is_over,
        )

    def clock(self, matrix: str) -> int:
        """The pushes that all members have made, of those that may make one now."""
        counts = self.clocks.get(matrix, Counter())
        resting = {*self.finished, *self.parked, *self.sitting_out}
        active = [counts[name] for name in self.attendance.present if name not in resting]
        return min(active, default=max(counts.values(), default=0))

    def _open_barrier(self) -> None:
        members = list(self.parked)
        if self.group.fraction == 1:  # Otherwise the clocks say whose round it is.
            for counts in self.clocks.values():  # Or those with fewer batches would stay behind for good.
                latest = max(counts.values())
                for name in members:
                    counts[name] = latest
        self._reply(members, None)
        self.parked.clear()
        self.has_started = True
        self.run(members)

    def _create(self, member: str, call: aggregation.Create) -> None:
        matrix = str(call.matrix)
        self._up_to_date[matrix] = set()
        self._matrix_bytes += call.upload.size
        self.shards.command(aggregation.CreateMatrix(matrix, member, call.upload, call.trainable, call.packed))
        self._reply([member], None)

    def _bring_up_to_date(self, absent: Collection[str]) -> None:
        self._catch_clocks_up(absent)
        for name in absent:
            self.turns[name] = self.latest_turn

    def _catch_clocks_up(self, members: Collection[str]) -> None:
        for matrix, counts in self.clocks.items():
            caught_up = self.clock(matrix)
            for name in members:
                counts[name] = max(counts[name], caught_up)

    @property
    def _weights(self) -> str | None:
        return WEIGHTS if WEIGHTS in self._up_to_date else None

    def _up_to_date_with(self, matrix: str | None) -> set[str]:
        if matrix not in self._up_to_date:
            raise RuntimeFault(f"task 0 has not made the matrix '{matrix}'. Call context.create in every task.")
        return self._up_to_date[matrix]

    def _reply(self, members: list[str], matrix: str | None, directive: Directive | None = None) -> None:
        """The matrix goes only to those who lack its latest value."""
        holders = set(members) if matrix is None else self._up_to_date_with(matrix)
        directive = directive or self.directive(matrix)
        if up_to_date := [name for name in members if name in holders]:
            self.shards.command(aggregation.SendReplies(up_to_date, directive, None))
        if outdated := [name for name in members if name not in holders]:
            self.shards.command(aggregation.SendReplies(outdated, directive, matrix))
        holders.update(members)


def _turn_of(barrier: aggregation.Barrier) -> int:
    """It is 0 if the member is parked at no particular turn."""
    return barrier.turn if isinstance(barrier, aggregation.AskForCheck) else 0
