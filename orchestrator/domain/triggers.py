"""When to end, validate and checkpoint. A trigger fires when any of the conditions that it sets holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Progress(NamedTuple):
    """How many of each are complete."""

    iteration: int = 0
    epoch: int = 0
    round: int = 0


class TriggerInputs(NamedTuple):
    loss: float | None = None  # in training, since the trigger's last check
    score: float | None = None  # of the latest validation
    stale: int = 0  # checks since the best loss


@dataclass(frozen=True)
class Trigger:
    every_epochs: int | None = None
    every_iterations: int | None = None
    every_rounds: int | None = None
    max_epochs: int | None = None
    max_iterations: int | None = None
    max_rounds: int | None = None
    loss_below: float | None = None
    score_above: float | None = None
    no_improvement: int | None = None
    any: tuple["Trigger", ...] = ()
    all: tuple["Trigger", ...] = ()

    def fires(self, before: Progress, now: Progress, inputs: TriggerInputs) -> bool:
        loss, score = inputs.loss, inputs.score
        return (
            self._recurs(before, now)
            or self._is_reached(now)
            or (self.loss_below is not None and loss is not None and loss < self.loss_below)
            or (self.score_above is not None and score is not None and score > self.score_above)
            or (self.no_improvement is not None and inputs.stale >= self.no_improvement)
            or any(each.fires(before, now, inputs) for each in self.any)
            or (bool(self.all) and all(each.fires(before, now, inputs) for each in self.all))
        )

    def needs_check(self, before: Progress, now: Progress) -> bool:
        """Conditions on the loss or score are looked at after each epoch, and whenever another one asks for a check."""
        watches = (self.loss_below, self.score_above, self.no_improvement) != (None, None, None)
        return (
            self._recurs(before, now)
            or (self._is_reached(now) and not self._is_reached(before))
            or (watches and now.epoch > before.epoch)
            or any(each.needs_check(before, now) for each in (*self.any, *self.all))
        )

    @property
    def watches_score(self) -> bool:
        return any(part.score_above is not None for part in self.parts())

    @property
    def watches_improvement(self) -> bool:
        return any(part.no_improvement is not None for part in self.parts())

    @property
    def counts_rounds(self) -> bool:
        return any(part.every_rounds or part.max_rounds for part in self.parts())

    def parts(self) -> Iterator["Trigger"]:
        yield self
        for each in (*self.any, *self.all):
            yield from each.parts()

    def _recurs(self, before: Progress, now: Progress) -> bool:
        periods = self.every_iterations, self.every_epochs, self.every_rounds
        return any(
            period and new // period > old // period for period, old, new in zip(periods, before, now, strict=True)
        )

    def _is_reached(self, now: Progress) -> bool:
        limits = self.max_iterations, self.max_epochs, self.max_rounds
        return any(limit and count >= limit for limit, count in zip(limits, now, strict=True))


@dataclass(frozen=True)
class Controls:
    end: Trigger | None = None
    validate: Trigger | None = None
    checkpoint: Trigger | None = None

    def by_key(self) -> dict[str, Trigger]:
        """Those that are set, by their keys in a spec."""
        triggers = {"end": self.end, "validation": self.validate, "checkpoint": self.checkpoint}
        return {key: trigger for key, trigger in triggers.items() if trigger}

    def needs_check(self, before: Progress, now: Progress) -> bool:
        return any(each and each.needs_check(before, now) for each in (self.end, self.validate, self.checkpoint))

    def decides_by_validation(self, trigger: Trigger | None) -> bool:
        return bool(trigger and self.validate and (trigger.watches_score or trigger.watches_improvement))
