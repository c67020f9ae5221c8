"""A member's way through a phase in which it runs many participants, from the first weights to the last check."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch

from orchestrator.protocol.population import Drawn, home_of
from orchestrator.runtime.aggregation.population_member import Outgoing, PopulationMember
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.learning.modes import SingleRows
from orchestrator.runtime.learning.stacked import can_stack
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.population.guest import Common, Guest, LoopingGuest
from orchestrator.runtime.population.module_traces import TraceKeeper
from orchestrator.runtime.population.naming import naming
from orchestrator.runtime.population.saved_states import stacked, unstacked
from orchestrator.runtime.population.shares import LocalShares, RemoteShares, Shares
from orchestrator.runtime.population.stacked_cohort import StackedCohort
from orchestrator.runtime.row_file import RowFile
from orchestrator.runtime.task import Task
from orchestrator.runtime.worker.hook_statistics import HeldRows
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.trigger_checks import TriggerChecks

MOST_OWN_LOOPS = 10_000  # in a group, since each has a thread
MOST_THREADS = 2_000  # of PyTorch's on a worker. It gives each of those loops a pool of its own.


class PopulationLoop:
    def __init__(self, host: Host, member: PopulationMember, task_class: type | None) -> None:
        self._host, self._member, self._task_class = host, member, task_class
        self._participant = participant = member.participant
        assert participant.team.population
        self._population = participant.team.population
        self._has_own_loops = not participant.is_restartable
        self._guests: dict[int, Guest] = {}  # those with state of their own
        self._saved: dict[int, Tensors] = {}  # the states from a checkpoint, of those not drawn since
        self._has_read = self._has_edited_personal = False

    def run(self, checks: TriggerChecks) -> None:
        member, is_edited = self._member, False
        with self._open_shares() as shares, self._room_for_own_loops():
            self._shares, checks.visit = shares, self._visit
            member.begin()
            for cohort in member.cohorts():
                shares.expect([drawn.number for drawn in cohort])
                member.push_cohort(self._train_cohort(cohort), self._guests.__contains__)
            if self._has_own_loops:
                is_edited = member.push_cohort(self._finish_own_loops(), self._guests.__contains__, is_round=False)
        member.finish()
        if checks.has_final_check:
            is_edited |= self._has_edited_personal
            checks.attend(is_automatic=False, attendees=member.finishers, is_final=True, is_edited=is_edited)

    def rows_to_measure(self) -> Iterator[HeldRows]:
        """Before training. What the hooks of these participants remember is thrown away."""
        size = self._population.batch_size
        with self._open_shares() as shares:
            common = Common(self._member, shares, self._task_class, traces=None, single_rows=None)
            numbers = self._homed_here(self._participant.team.starters)
            shares.expect(numbers)
            for number in numbers:
                guest, rows = Guest(common, Drawn(number, rounds=0)), range(self._population.shares[number])
                payloads = (shares.read(number, rows[start : start + size]) for start in rows[::size])
                yield HeldRows(guest.participant.seed, payloads, guest.reader.decode)

    def save(self) -> Tensors:
        return stacked(self._saved | {number: guest.save() for number, guest in self._guests.items()})

    def restore(self, tensors: Tensors) -> None:
        self._saved = unstacked(tensors)

    def _train_cohort(self, cohort: list[Drawn]) -> Iterator[Outgoing]:
        if self._stacked:
            yield from self._stacked.train(cohort)
            self._count_batches(sum(self._population.batches_in_round(drawn.number) for drawn in cohort))
            return
        for drawn in cohort:
            with naming(drawn.number):
                outgoing = self._train(drawn)
            yield outgoing

    def _train(self, drawn: Drawn) -> Outgoing:
        member, guest = self._member, self._guest(drawn)
        participant = guest.participant
        with guest.on_model():
            member.start_training(participant)
            guest.train_round()
            weight, tensors = member.to_send(participant, member.update_of(participant), participant.rows_held)
        if guest.has_state:
            self._guests[drawn.number] = guest
        self._count_batches(guest.reader.read_in_round)
        return Outgoing(drawn.number, weight, tensors)

    def _count_batches(self, batches: int) -> None:
        participant, source = self._participant, self._population.source
        taken = participant.reader.position.taken
        taken[source] = taken.get(source, 0) + batches
        participant.counts.iteration += batches
        participant.show_progress()
        self._has_read = True

    def _finish_own_loops(self) -> Iterator[Outgoing]:
        """As on members, `train` runs to its end even for those that were never drawn."""
        member = self._member
        if self._has_read:
            member.require_training()
        for number in self._homed_here(self._participant.team.members):
            guest, outgoing = self._guest(Drawn(number, rounds=0)), None
            assert isinstance(guest, LoopingGuest)
            with naming(number), guest.on_model():
                has_finished, personal = guest.finish(), guest.participant.personal
                if has_finished and personal and personal.has_changed(number):
                    personal.put_away(number)
                    self._has_edited_personal = True
                if has_finished and (update := member.last_changes()):
                    outgoing = Outgoing(number, *member.to_send(guest.participant, update, guest.participant.rows_held))
            if outgoing:
                yield outgoing
        member.weights.load({})

    def _homed_here(self, members: Sequence[str]) -> list[int]:
        name = self._participant.worker.name
        return [number for number in range(self._population.count) if home_of(number, members) == name]

    def _guest(self, drawn: Drawn) -> Guest:
        if drawn.number in self._guests:
            return self._guests[drawn.number]
        guest = (LoopingGuest if self._has_own_loops else Guest)(self._common, drawn)
        if drawn.number in self._saved:
            guest.restore(self._saved.pop(drawn.number))
        if guest.has_state:
            self._guests[drawn.number] = guest
        return guest

    @contextlib.contextmanager
    def _visit(self, number: int) -> Iterator[tuple[Participant, Task]]:
        """To score rows as this participant. One that has not run yet is not kept for it."""
        guest = self._guests.get(number)
        if not guest:
            guest = Guest(self._common, Drawn(number, rounds=0))
            guest.restore(self._saved.get(number, {}))
        with naming(number), guest.on_model():
            yield guest.participant, guest.task

    @functools.cached_property
    def _stacked(self) -> StackedCohort | None:
        if self._participant.personal or self._member.group.compression or not can_stack(self._participant.learner):
            return None
        return StackedCohort(self._member, self._shares)

    @functools.cached_property
    def _common(self) -> Common:
        """It is first wanted after the member has put its own hooks on the model."""
        learner, shares = self._participant.learner, self._shares
        if learner.is_fixed:
            return Common(self._member, shares, self._task_class, traces=None, single_rows=None)
        traces = TraceKeeper(learner, self._has_own_loops)
        return Common(self._member, shares, self._task_class, traces, SingleRows(learner.module))

    @contextlib.contextmanager
    def _open_shares(self) -> Iterator[Shares]:
        participant, piece = self._participant, self._participant.order.local_piece
        row_bytes = participant.team.phase.data.row_bytes
        if not piece:
            yield RemoteShares(self._population, row_bytes, participant.conversation)
            return
        with RowFile(self._host.piece(piece.name), piece.rows, row_bytes) as file:
            yield LocalShares(self._population, row_bytes, file)

    @contextlib.contextmanager
    def _room_for_own_loops(self) -> Iterator[None]:
        if not self._has_own_loops:
            yield
            return
        count, threads = self._population.count, torch.get_num_threads()
        if count > MOST_OWN_LOOPS:
            cause = f"a task's own `train` takes a thread for each participant, so it allows {MOST_OWN_LOOPS:,} of them"
            raise RuntimeFault(f"{cause}. Lower `participants`, or use the task's start_round and end_round instead.")
        torch.set_num_threads(max(1, min(threads, MOST_THREADS * len(self._participant.team.members) // count)))
        try:
            yield
        finally:
            for guest in self._guests.values():
                assert isinstance(guest, LoopingGuest)
                guest.loop.abandon()
            torch.set_num_threads(threads)
