"""A team's latest checkpoint, its history, and their way into the run's folder."""

import copy
import time
from dataclasses import replace

from orchestrator.domain.experiment import Phase
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.filenames import checkpoint_file, draws_file, history_file, latest_file
from orchestrator.protocol.message import Received
from orchestrator.protocol.reports import AtCheck, MemberSaved, ServerSaved
from orchestrator.protocol.tensor_files import Stored, data_notes, pack, prefixed, under, unpack
from orchestrator.runtime.server.checkpoint import BEST, Checkpoint, as_checkpoint_tensors, lane_sizes
from orchestrator.runtime.server.checkpoint_notes import CheckpointNotes
from orchestrator.runtime.server.control_state import ControlState
from orchestrator.runtime.server.history import History, Line
from orchestrator.runtime.server.private_team import without_own_state
from orchestrator.runtime.server.rehoming import rehomed
from orchestrator.runtime.server.reposition import fitted_to
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.teams import Team

SEND_SECONDS = 10  # between two automatic checkpoints that are sent on, in case the main server itself is lost


class CheckpointKeeper:
    def __init__(self, run: Run, phase: Phase, team: Team) -> None:
        self._reporter, self._phase, self._team = run.reporter, phase, team
        self._ledger = run.ledger
        self.latest: Checkpoint | None = None
        self.history = History([], 0)
        self.best: dict[str, Stored] = {}  # It is kept here only if no member is sure to be at every check.
        self.latest_file: str | None = None  # the automatic checkpoint that the run's folder has
        self.stored_optimizer_files: dict[str, str] = {}  # on their owners' devices, which that checkpoint needs
        self._unsent: tuple[str, bytes] | None = None  # a newer one
        self._sent = time.monotonic()
        if phase.trains and team.name in run.checkpoints:
            self._resume(run.checkpoints.pop(team.name), run.histories.pop(team.name, b""))

    def rewind(self) -> ControlState:
        """Go back to the latest checkpoint. Returns the triggers' state from there."""
        self.history.rewind()
        if not self.latest:
            self.best = {}
            return ControlState()
        if not self._team.has_fixed_attendance:
            self.best = under(BEST, self.latest.tensors)
        return copy.deepcopy(self.latest.notes.controls)

    def save(
        self,
        now: Progress,
        state: ControlState,
        saved: list[Received[AtCheck]],
        is_asked_for: bool,
        more: dict[str, Stored],
    ) -> None:
        """`more` are tensors that no member and no server saves."""
        name, replaced = checkpoint_file(self._phase.name, self._team.name, now.iteration), state.kept_file
        if is_asked_for:
            state.kept_file = name
        content = self._assemble(now, state, saved, more)
        self.latest = Checkpoint.read(content)
        if not is_asked_for:
            self._hold(now, content)
        elif name != replaced:
            self._unsent = None
            self._store(name, content, replaced if self._phase.overwrites_checkpoints else None)

    def keep_weights(self, now: Progress, weights: dict[str, Stored]) -> None:
        """A task's own loop may hold state that a checkpoint lacks. So these are for the user, not to resume from."""
        self._hold(now, pack(weights, data_notes(self._phase.data)))

    def send_latest(self) -> None:
        if self._unsent:
            (name, content), self._unsent = self._unsent, None
            if name != self.latest_file:
                self._store(name, content, self.latest_file)
                self.latest_file = name
                self._note_optimizer_files()
            self._sent = time.monotonic()

    def store_draws(self) -> None:
        """At the end of the phase."""
        if draws := self.history.draws:
            lines = "".join(f"{number},{each}\n" for number in sorted(draws) for each in draws[number])
            self._reporter.store(draws_file(self._phase.name, self._team.name), f"round,participant\n{lines}".encode())

    def _resume(self, checkpoint: Checkpoint, history: bytes) -> None:
        wanted = checkpoint.notes.history_lines
        lines = history.splitlines(keepends=True)
        if len(lines) < wanted:
            file = history_file(self._phase.name, self._team.name)
            self._reporter.notice(
                f"{file} is missing or cut short, so the record lacks some earlier losses and validations"
            )
        self.history = History(lines, wanted)
        self.history.add(Line(checkpoint.validations))
        if self._team.population:
            self.latest = rehomed(checkpoint, self._team, self.history)
        else:
            self.latest = replace(checkpoint, notes=fitted_to(self._team, checkpoint.notes, self.history))
        self.history.commit()
        self._note_optimizer_files()

    def _note_optimizer_files(self) -> None:
        if self.latest:
            states = self.latest.notes.members | self.latest.notes.servers
            self.stored_optimizer_files = {
                name: each.optimizer_file for name, each in states.items() if each.optimizer_file
            }

    def _assemble(
        self, now: Progress, state: ControlState, saved: list[Received[AtCheck]], more: dict[str, Stored]
    ) -> bytes:
        tensors = prefixed(BEST, self.best) | more
        members, servers = {}, {}
        for received in saved:
            tensors |= as_checkpoint_tensors(received.sender, unpack(received.payload)[0])
            if isinstance(received.message, MemberSaved):
                members[received.sender] = received.message.state
            elif isinstance(received.message, ServerSaved):
                servers[received.sender] = received.message.state
        absent = [name for name in self._team.members if name not in members]
        for name in absent:
            if self.latest and name in self.latest.notes.members:
                members[name] = self.latest.notes.members[name]
                tensors |= as_checkpoint_tensors(name, self.latest.tensors_of(name))
        lanes, lines = lane_sizes(self._team), self.history.commit()
        notes = CheckpointNotes(self._phase.name, now, state, members, servers, lanes, absent, lines)
        return pack(tensors, {**data_notes(self._phase.data), **notes.to_json()})

    def _hold(self, now: Progress, content: bytes) -> None:
        self._unsent = latest_file(self._phase.name, self._team.name, now.iteration), content
        if time.monotonic() - self._sent > SEND_SECONDS:
            self.send_latest()

    def _store(self, name: str, content: bytes, replaces: str | None) -> None:
        if self._team.is_private:
            content = self._ledger.stamped(self._team.name, without_own_state(self._team, content))
        self._send_history()
        self._reporter.store(name, content, replaces)

    def _send_history(self) -> None:
        if lines := self.history.take_unsent():
            self._reporter.append(history_file(self._phase.name, self._team.name), lines)
