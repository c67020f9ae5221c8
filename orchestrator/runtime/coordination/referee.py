"""The main server's side of a team's meetings: it looks at the triggers, and keeps validations and checkpoints."""

import copy
from collections import defaultdict, deque
from collections.abc import Generator
from typing import Any

from orchestrator.formats.filenames import checkpoint_file
from orchestrator.formats.flow import Phase
from orchestrator.formats.triggers import Moment, Standing
from orchestrator.runtime.coordination.checkpoint import Checkpoint
from orchestrator.runtime.coordination.run import Run
from orchestrator.runtime.coordination.scores import losses, scores
from orchestrator.runtime.coordination.teams import Team
from orchestrator.runtime.links.conversation import Message
from orchestrator.runtime.links.roles import Leadership

Script = Generator[list[str], dict[str, Message], None]  # yields whom it waits for, and is sent a note from each
_NEW = {"checked": [0, 0], "totals": [0.0, 0], "best": None, "standing": [], "validations": [], "pools": {}}


class Referee:
    def __init__(self, talk: Leadership, run: Run, phase: Phase, team: Team) -> None:
        self._talk, self._run, self._phase, self._team = talk, run, phase, team
        self.start = run.checkpoints.get(team.name) if phase.trains else None
        self.state: dict[str, Any] = copy.deepcopy(self.start.notes["referee"] if self.start else _NEW)
        self._notes: dict[str, deque[Message]] = defaultdict(deque)
        self._script = self._meetings()
        self._awaited = next(self._script)

    @property
    def has_ended(self) -> bool:
        """Whether the end trigger has fired."""
        return bool(self.state.get("ended"))

    def on_note(self, note: Message) -> None:
        self._notes[note.sender].append(note)
        while all(self._notes[name] for name in self._awaited):
            self._awaited = self._script.send({name: self._notes[name].popleft() for name in self._awaited})

    def _meetings(self) -> Script:
        while True:
            reports = [note.fields for note in (yield self._team.members).values()]
            yield from self._meet(reports)

    def _meet(self, reports: list[dict[str, Any]]) -> Script:
        controls, state, first = self._phase.controls, self.state, reports[0]
        before, now = Moment(*state["checked"]), max(Moment(*report["moment"]) for report in reports)
        is_check, saves = controls.needs_check(before, now), False
        validates = first["is_final"] and not self._has_validated(now)
        if is_check:
            self._note_training(now, reports)
            validates |= bool(controls.validate and controls.validate.fires(before, now, self._standing))
        if validates:
            yield from self._validate(now)
        if is_check:
            state["ended"] = bool(controls.end and controls.end.fires(before, now, self._standing))
            saves = bool(controls.checkpoint and controls.checkpoint.fires(before, now, self._standing))
        if self.has_ended and controls.validate and not self._has_validated(now):
            yield from self._validate(now)
        if saves or first["is_automatic"]:
            self._tell(save=True)
            self._save(now, (yield [*self._team.members, *self._team.servers]), is_kept=saves)
        self._tell(end=self.has_ended)

    @property
    def _standing(self) -> Standing:
        return Standing(*self.state["standing"])

    def _has_validated(self, now: Moment) -> bool:
        return any(each["iteration"] == now.iteration for each in self.state["validations"][-1:])

    def _tell(self, validate: bool = False, save: bool = False, end: bool = False) -> None:
        for member in self._team.members:
            self._talk.send(member, "verdict", validate=validate, save=save, end=end)

    def _note_training(self, now: Moment, reports: list[dict[str, Any]]) -> None:
        state, totals = self.state, [sum(report["totals"][part] for report in reports) for part in (0, 1)]
        if samples := totals[1] - state["totals"][1]:
            loss = (totals[0] - state["totals"][0]) / samples
            state["standing"] = self._standing._replace(loss=loss)
            if not self._phase.controls.validate:
                self._note_progress(loss)
        state["checked"], state["totals"] = now, totals

    def _validate(self, now: Moment) -> Script:
        self._tell(validate=True)
        results = [note.fields for note in (yield self._team.members).values()]
        figures = {"loss": losses(results)["loss"]} | scores(result["tally"] for result in results)
        self.state["validations"].append({"iteration": now.iteration, "epoch": now.epoch, **figures})
        score = figures["accuracy"] if figures["accuracy"] is not None else figures.get("r2")
        self.state["standing"] = self._standing._replace(score=score)
        if (badness := figures["loss"] if figures["loss"] is not None or score is None else -score) is not None:
            self._note_progress(badness)

    def _note_progress(self, badness: float) -> None:
        is_best = self.state["best"] is None or badness < self.state["best"]
        self.state["best"] = badness if is_best else self.state["best"]
        self.state["standing"] = self._standing._replace(stale=0 if is_best else self._standing.stale + 1)

    def _save(self, now: Moment, states: dict[str, Message], is_kept: bool) -> None:
        for state in states.values():
            for source, numbers in state.fields.pop("numbers", {}).items():
                self._note_pool(source, numbers)
        name, replaced = checkpoint_file(self._phase.name, self._team.name, now.iteration), self.state.get("file")
        self.state["file"] = name if is_kept else replaced
        notes: dict[str, Any] = {
            "phase": self._phase.name,
            "iteration": now.iteration,
            "epoch": now.epoch,
            "referee": self.state,
        }
        notes["classes"] = self._phase.data.classes
        checkpoint = self._run.checkpoints[self._team.name] = Checkpoint.of(states, notes)
        if is_kept and name != replaced:
            self._run.store(name, checkpoint.content, replaced if self._phase.overwrites_checkpoints else None)

    def _note_pool(self, source: str, numbers: list[int]) -> None:
        """A pool's place is the first batch that nobody has taken, and the later ones that somebody has."""
        first, later = self.state["pools"].get(source, (0, ()))
        taken = {*later, *numbers}
        while first in taken:
            taken.remove(first)
            first += 1
        self.state["pools"][source] = first, sorted(taken)
