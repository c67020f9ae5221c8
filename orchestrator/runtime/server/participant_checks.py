"""What the main server asks of each participant at a check: its personal tensors, and its scores on its own rows."""

import json
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from orchestrator.domain.codec import from_json, to_json
from orchestrator.domain.experiment import Phase
from orchestrator.protocol import reports
from orchestrator.protocol.message import Received
from orchestrator.protocol.personal_files import PERSONAL, PersonalTable, split
from orchestrator.protocol.tensor_files import Stored, prefixed, under, unpack
from orchestrator.runtime.server.checkpoint import WEIGHTS, Checkpoint
from orchestrator.runtime.server.homes import participants_of
from orchestrator.runtime.server.own_scores import Scored
from orchestrator.runtime.server.row_requests import dealt_rows, own_rows
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.teams import Team

Answers = list[Received[reports.AtCheck]]
Send = Callable[[str, reports.Verdict], None]
_BEST, _BEST_NOTES = "best_participants/personal/", "best_participants/notes"  # in a checkpoint


@dataclass(frozen=True)
class Standing:
    """A team's participants at one check."""

    personal: PersonalTable = field(default_factory=PersonalTable)
    scores: list[Scored] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # the members that could not be asked for either


class ParticipantChecks:
    """Its generators are steps of a check: they yield whom they wait for, and are sent the answers."""

    def __init__(self, send: Send, run: Run, phase: Phase, team: Team, checkpoint: Checkpoint | None) -> None:
        self._send, self._run, self._phase, self._team = send, run, phase, team
        self.has_personal = bool(team.group and team.group.personal)
        self._personal = PersonalTable()  # as each member last sent them
        self.best = self.last = Standing()
        if checkpoint:
            self._personal = PersonalTable.read(under(WEIGHTS + PERSONAL, checkpoint.tensors))
            if stored := checkpoint.tensors.get(_BEST_NOTES):
                scores, absent = from_json(tuple[list[Scored], list[str]], json.loads(bytes(stored.content)))
                self.best = Standing(PersonalTable.read(under(_BEST, checkpoint.tensors)), scores, absent)
        elif self.has_personal and team.name in run.weights:
            self._personal = split(run.weights[team.name])[1]
            if team.population:  # Its first weights may be those of a larger one.
                self._personal = self._personal.of(range(team.population.count))

    @property
    def deals_common_rows(self) -> bool:
        """Whether it matters to a validation which of a member's participants scores a row."""
        return self.has_personal and self._team.population is not None

    def fetch_personal(self, members: list[str]) -> Generator[list[str], Answers, PersonalTable]:
        """Those of all participants. An absent member's are the last that it sent."""
        if self.has_personal:
            for name in members:
                self._send(name, reports.SendPersonal())
            for received in (yield members):
                sent = PersonalTable.read(unpack(received.payload)[0])
                self._personal = self._personal.updated(self._numbers(received.sender), sent)
        return self._personal

    def score_own_rows(self, members: list[str]) -> Generator[list[str], Answers, list[Scored]]:
        if not self._phase.participant_holdout:
            return []
        requests = own_rows(self._phase, self._team, {name: self._numbers(name) for name in members})
        for name in members:
            self._send(name, reports.ScoreEach(requests[name]))
        table = []
        for received in (yield members):
            assert isinstance(received.message, reports.EachScored)
            worker = "" if self._team.population else received.sender
            for number, start, stop in requests[received.sender].spans:
                table.append(Scored.of(number, stop - start, received.message.results[number], worker))
        return sorted(table, key=lambda each: each.participant)

    def deal_common_rows(self, members: list[str]) -> None:
        for name in members:
            rows = dealt_rows(self._phase, self._team, name, self._numbers(name), self._run.experiment.batch_size)
            self._send(name, reports.ScoreEach(rows))

    def checkpoint_tensors(self) -> dict[str, Stored]:
        tensors = prefixed(WEIGHTS + PERSONAL, self._personal.tensors()) | prefixed(_BEST, self.best.personal.tensors())
        if self.best.personal or self.best.scores:
            text = json.dumps(to_json((self.best.scores, self.best.absent))).encode()
            tensors[_BEST_NOTES] = Stored("U8", [len(text)], memoryview(text))
        return tensors

    def _numbers(self, member: str) -> range:
        return participants_of(self._run.workers[member], self._team)
