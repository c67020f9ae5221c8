"""A team's triggers and all that they remember. Each has its own memory, so none disturbs another. No I/O here."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.domain.triggers import Controls, Progress, Trigger, TriggerInputs
from orchestrator.protocol.orders import PoolPosition

_START = Progress()


@dataclass
class TriggerState:
    loss_sum: float = 0  # of all training up to its last check
    samples: int = 0
    loss: float | None = None  # between its last two checks
    best: float | None = None
    stale: int = 0

    def note_progress(self, badness: float) -> bool:
        """Returns whether it is the best so far."""
        is_best = self.best is None or badness < self.best
        if is_best:
            self.best, self.stale = badness, 0
        else:
            self.stale += 1
        return is_best


@dataclass
class ControlState:
    checked: Progress = _START
    end: TriggerState = field(default_factory=TriggerState)
    validate: TriggerState = field(default_factory=TriggerState)
    checkpoint: TriggerState = field(default_factory=TriggerState)
    score: float | None = None  # of the latest validation
    validations: list[dict[str, Any]] = field(default_factory=list)
    has_ended: bool = False
    best_at: Progress | None = None  # of the weights that `no_improvement` keeps
    has_met_goal: bool = False  # whether it ended by its loss or score, and so keeps the weights that met it
    kept_file: str | None = None  # the latest checkpoint that was asked for
    pools: dict[str, PoolPosition] = field(default_factory=dict)

    @property
    def keeps_best(self) -> bool:
        return self.best_at is not None and not self.has_met_goal


class Check:
    """One look at the triggers. A trigger is looked at only when it asks for that itself."""

    def __init__(self, controls: Controls, state: ControlState, now: Progress, loss_sum: float, samples: int) -> None:
        self._controls, self._state, self._before, self._now = controls, state, state.checked, now
        self._triggers = {key: trigger for key, trigger in vars(controls).items() if trigger}
        self._due = {key for key, trigger in self._triggers.items() if trigger.needs_check(self._before, now)}
        self.is_best = False
        for key in self._due:
            self._note_training(key, loss_sum, samples)
        state.checked = now

    def validates(self) -> bool:
        return self._fires("validate")

    def saves(self) -> bool:
        return self._fires("checkpoint")

    def note_validation(self, figures: dict[str, Any]) -> None:
        state = self._state
        state.validations.append({"iteration": self._now.iteration, "epoch": self._now.epoch, **figures})
        state.score = figures["accuracy"] if figures["accuracy"] is not None else figures.get("r2")
        badness = figures["loss"]
        if badness is None and state.score is not None:
            badness = -state.score
        for key, trigger in self._triggers.items():
            if self._controls.decides_by_validation(trigger):
                self._due.add(key)
                if badness is not None:
                    self._note_progress(key, badness)

    def settle_end(self) -> None:
        state, end = self._state, self._controls.end
        if end and not state.has_ended and self._fires("end"):
            state.has_ended = True
            state.has_met_goal = not end.fires(self._before, self._now, TriggerInputs(stale=state.end.stale))

    def has_validated(self) -> bool:
        return any(each["iteration"] == self._now.iteration for each in self._state.validations[-1:])

    def _note_training(self, key: str, loss_sum: float, samples: int) -> None:
        own: TriggerState = getattr(self._state, key)
        if samples > own.samples:
            own.loss = (loss_sum - own.loss_sum) / (samples - own.samples)
            if not self._controls.validate:
                self._note_progress(key, own.loss)
        own.loss_sum, own.samples = loss_sum, samples

    def _note_progress(self, key: str, badness: float) -> None:
        is_best = getattr(self._state, key).note_progress(badness)
        if is_best and key == "end" and self._triggers[key].watches_improvement:
            self.is_best, self._state.best_at = True, self._now

    def _fires(self, key: str) -> bool:
        if key not in self._due:
            return False
        own: TriggerState = getattr(self._state, key)
        trigger: Trigger = self._triggers[key]
        return trigger.fires(self._before, self._now, TriggerInputs(own.loss, self._state.score, own.stale))
