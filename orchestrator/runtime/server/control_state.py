"""A team's triggers and all that they remember. Each has its own memory, so none disturbs another. No I/O here."""

from dataclasses import dataclass, field

from orchestrator.domain.triggers import Controls, Progress, TriggerInputs
from orchestrator.protocol.record import Validation
from orchestrator.protocol.saved_state import LossSum
from orchestrator.protocol.streaming import PoolPosition

_START = Progress()


@dataclass
class TriggerState:
    loss_sum: float = 0  # of all training up to its last check
    samples: int = 0
    loss: float | None = None  # between its last two checks
    best: float | None = None
    stale: int = 0

    def note_monitored(self, monitored: float) -> bool:
        """Returns whether it is the best so far."""
        is_best = self.best is None or monitored < self.best
        if is_best:
            self.best, self.stale = monitored, 0
        else:
            self.stale += 1
        return is_best


@dataclass
class ControlState:
    checked: Progress = _START
    triggers: dict[str, TriggerState] = field(default_factory=dict)  # by their keys in a spec
    totals: dict[str, LossSum] = field(default_factory=dict)  # of each member's training, as it last said
    open_epochs: dict[str, dict[int, LossSum]] = field(default_factory=dict)  # likewise, those not in the history yet
    has_had_absences: bool = False
    unvalidated: list[str] = field(default_factory=list)  # the members whose own rows the latest validation lacked
    score: float | None = None  # of the latest validation
    validated_at: int | None = None  # its iteration
    has_ended: bool = False
    best_at: Progress | None = None  # of the weights that `no_improvement` keeps
    has_met_goal: bool = False  # whether it ended by its loss or score, and so keeps the weights that met it
    kept_file: str | None = None  # the latest checkpoint that was asked for
    pools: dict[str, PoolPosition] = field(default_factory=dict)

    @property
    def keeps_best(self) -> bool:
        return self.best_at is not None and not self.has_met_goal

    @property
    def total(self) -> LossSum:
        parts = [self.totals[name] for name in sorted(self.totals)]
        return LossSum(sum(part.loss for part in parts), sum(part.rows for part in parts))


class Check:
    """One look at the triggers. A trigger is looked at only when it asks for that itself."""

    def __init__(self, controls: Controls, state: ControlState, now: Progress) -> None:
        self._controls, self._state = controls, state
        self._before, self.now = state.checked, now
        self._triggers = controls.by_key()
        self._due = {key for key, trigger in self._triggers.items() if trigger.needs_check(self._before, now)}
        self.is_best = False
        for key in self._triggers:
            state.triggers.setdefault(key, TriggerState())
        for key in self._due:
            self._note_training(key)
        state.checked = now

    def validates(self) -> bool:
        return self._fires("validation")

    def saves(self) -> bool:
        return self._fires("checkpoint")

    def has_validated(self) -> bool:
        return self._state.validated_at == self.now.iteration

    def note_validation(self, validation: Validation) -> None:
        state = self._state
        state.validated_at = self.now.iteration
        if validation.absent != state.unvalidated:  # Losses on different rows cannot be compared.
            state.unvalidated = validation.absent
            for own in state.triggers.values():
                own.best, own.stale = None, 0
        state.score = validation.r2 if validation.accuracy is None else validation.accuracy
        monitored = validation.loss
        if monitored is None and state.score is not None:
            monitored = -state.score
        for key, trigger in self._triggers.items():
            if self._controls.decides_by_validation(trigger):
                self._due.add(key)
                if monitored is not None:
                    self._note_monitored(key, monitored)

    def settle_end(self) -> None:
        state, end = self._state, self._controls.end
        if end and not state.has_ended and self._fires("end"):
            state.has_ended = True
            without_goals = TriggerInputs(stale=state.triggers["end"].stale)
            state.has_met_goal = not end.fires(self._before, self.now, without_goals)

    def _note_training(self, key: str) -> None:
        own, total = self._state.triggers[key], self._state.total
        if total.rows > own.samples:
            own.loss = (total.loss - own.loss_sum) / (total.rows - own.samples)
            if not self._controls.validate:
                self._note_monitored(key, own.loss)
        own.loss_sum, own.samples = total

    def _note_monitored(self, key: str, monitored: float) -> None:
        is_best = self._state.triggers[key].note_monitored(monitored)
        if is_best and key == "end" and self._triggers[key].watches_improvement:
            self.is_best = True
            self._state.best_at = self.now

    def _fires(self, key: str) -> bool:
        if key not in self._due:
            return False
        own = self._state.triggers[key]
        return self._triggers[key].fires(self._before, self.now, TriggerInputs(own.loss, self._state.score, own.stale))
