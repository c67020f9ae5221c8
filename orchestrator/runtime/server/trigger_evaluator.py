"""The main server's side of a team's meetings: it looks at the triggers, and keeps validations and checkpoints."""

import copy
import time
from collections import defaultdict, deque
from collections.abc import Generator
from typing import Any

from orchestrator.domain.experiment import Phase
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.filenames import checkpoint_file, latest_file
from orchestrator.protocol.orders import PoolPosition
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.checkpoint import Checkpoint, weights_of
from orchestrator.runtime.server.control_state import Check, ControlState
from orchestrator.runtime.server.reposition import fitted_to
from orchestrator.runtime.server.run import Run, Unsent
from orchestrator.runtime.server.scores import losses, scores
from orchestrator.runtime.server.teams import Team
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Leadership
from orchestrator.runtime.transport.untyped import Message

Script = Generator[list[str], dict[str, Message], None]  # yields whom it waits for, and is sent a note from each

SEND_SECONDS = 10  # between two automatic checkpoints that are sent on, in case the main server itself is lost


class TriggerEvaluator:
    def __init__(self, talk: Leadership, run: Run, phase: Phase, team: Team) -> None:
        self._talk, self._run, self._phase, self._team = talk, run, phase, team
        saved = run.checkpoints.get(team.name) if phase.trains else None
        self.start = fitted_to(team, saved) if saved else None
        self.state = copy.deepcopy(self.start.controls) if self.start else ControlState()
        self._sent = time.monotonic()
        self._notes: dict[str, deque[Message]] = defaultdict(deque)
        self._script = self._meetings()
        self._awaited = next(self._script)

    def on_note(self, note: Message) -> None:
        if "weights_at" in note.fields:
            self._keep_weights(Progress(*note.fields["weights_at"]), {note.sender: note})
            return
        self._notes[note.sender].append(note)
        while all(self._notes[name] for name in self._awaited):
            self._awaited = self._script.send({name: self._notes[name].popleft() for name in self._awaited})

    def _meetings(self) -> Script:
        while True:
            reports = [note.fields for note in (yield self._team.members).values()]
            yield from self._meet(reports)

    def _meet(self, reports: list[dict[str, Any]]) -> Script:
        controls, state, first = self._phase.controls, self.state, reports[0]
        now = max(Progress(*report["moment"]) for report in reports)
        loss_sum, samples = (sum(report["totals"][part] for report in reports) for part in (0, 1))
        check = Check(controls, state, now, loss_sum, samples)
        is_edited = any(report["is_edited"] for report in reports)
        is_last_unscored = first["is_final"] and (is_edited or not check.has_validated())
        if controls.validate and (check.validates() or is_last_unscored):
            yield from self._validate(check)
        if is_edited and state.keeps_best and not (controls.validate and check.is_best):
            cause = "its best weights are kept, and they are from before what its task changed after the loop"
            self._run.reporter.notice(f"{self._team.name} ends by `no_improvement`, so {cause}")
        if first["is_final"]:
            self._require_loss(samples)
        else:
            check.settle_end()
        saves = check.saves()
        if state.has_ended and controls.validate and not check.has_validated():
            yield from self._validate(check)
        if saves or (first["is_automatic"] and first["is_restartable"]):
            self._tell("save" if saves else "autosave", check)
            self._save(now, (yield [*self._team.members, *self._team.servers]), is_kept=saves)
        elif first["is_automatic"]:
            self._tell("save_weights", check)
            self._keep_weights(now, (yield self._team.members))
        self._tell("end" if state.has_ended else "go", check)

    def _tell(self, action: str, check: Check) -> None:
        is_best, check.is_best = check.is_best, False
        for member in self._team.members:
            untyped.send(self._talk, member, "verdict", do=action, is_best=is_best, keeps_best=self.state.keeps_best)

    def _validate(self, check: Check) -> Script:
        self._tell("validate", check)
        results = [note.fields for note in (yield self._team.members).values()]
        figures = {"loss": losses(results)["loss"]} | scores(result["tally"] for result in results)
        check.note_validation(figures)
        end, has_score = self._phase.controls.end, self.state.score is not None
        if end and end.watches_score and not has_score:
            raise RuntimeFault(f"{self._team.name} has no score to validate, so `score_above` cannot fire. Remove it.")
        if end and end.watches_improvement and not has_score and figures["loss"] is None:
            cause = f"{self._team.name} has no loss or score to validate, so `no_improvement` cannot fire"
            raise RuntimeFault(f"{cause}. Have the task's predict return its answers, or remove `validation`.")

    def _require_loss(self, samples: int) -> None:
        controls = self._phase.controls
        for part in controls.end.parts() if controls.end else ():
            if not samples and (part.loss_below is not None or (part.no_improvement and not controls.validate)):
                cause = f"the task of {self._team.name} reported no loss, so `end` could not act on it"
                raise RuntimeFault(f"{cause}. Call context.report_loss, or change the trigger.")

    def _save(self, now: Progress, states: dict[str, Message], is_kept: bool) -> None:
        state, team = self.state, self._team
        for member in team.members:
            for source, numbers in states[member].fields["numbers"].items():
                self._note_pool(source, numbers)
        name, replaced = checkpoint_file(self._phase.name, team.name, now.iteration), state.kept_file
        if is_kept:
            state.kept_file = name
        checkpoint = self._run.checkpoints[team.name] = Checkpoint.of(states, self._phase, team, now, state)
        if not is_kept:
            self._hold_latest(now, checkpoint.content)
        elif name != replaced:
            self._run.unsent.pop(team.name, None)
            self._run.reporter.store(name, checkpoint.content, replaced if self._phase.overwrites_checkpoints else None)

    def _keep_weights(self, now: Progress, states: dict[str, Message]) -> None:
        """A task's own loop may hold state that a checkpoint lacks. So these are for the user, not to resume from."""
        self._hold_latest(now, weights_of(states, self._phase))

    def _hold_latest(self, now: Progress, content: bytes) -> None:
        name = self._team.name
        self._run.unsent[name] = Unsent(latest_file(self._phase.name, name, now.iteration), content)
        if time.monotonic() - self._sent > SEND_SECONDS:
            self._run.send_latest(name)
            self._sent = time.monotonic()

    def _note_pool(self, source: str, numbers: list[int]) -> None:
        position = self.state.pools.get(source, PoolPosition())
        first, taken = position.first, {*position.later, *numbers}
        while first in taken:
            taken.remove(first)
            first += 1
        self.state.pools[source] = PoolPosition(first, tuple(sorted(taken)))
