"""When training ends, and with which weights, written from docs/controls.md. Checkpoints have no say in it."""

import copy


def conditions(trigger):
    found = {key: value for key, value in trigger.items() if key not in ("any", "all")}
    for part in trigger.get("any", []) + trigger.get("all", []):
        found |= conditions(part)
    return found


class Stopping:
    def __init__(self, phase):
        self.end, self.validation = phase.get("end", {}), phase.get("validation")
        self.watched = conditions(self.end)
        if "score_above" in self.watched:
            self.validation = self.validation or {"every_iterations" if "rounds" in phase else "every_epochs": 1}
        self.decides_by_validation = bool(self.validation and {"score_above", "no_improvement"} & self.watched.keys())
        self.iteration = self.epoch = self.stale = 0
        self.losses, self.validations = [], []
        self.loss = self.score = self.lowest = self.best = None
        self.has_ended = False

    def after(self, iteration, epoch, module, validate):
        """Returns whether training ends here."""
        before, (self.iteration, self.epoch) = (self.iteration, self.epoch), (iteration, epoch)
        is_check = epoch > before[1] and bool({"loss_below", "score_above", "no_improvement"} & self.watched.keys())
        is_check |= before[0] < self.watched.get("max_iterations", 0) <= iteration
        is_check |= before[1] < self.watched.get("max_epochs", 0) <= epoch
        if is_check and self.losses:
            self.loss = sum(loss * rows for loss, rows in self.losses) / sum(rows for _, rows in self.losses)
            self.losses = []
            if not self.validation:
                self.note(self.loss, module)
        for key, period in (self.validation or {}).items():
            old, new = (before[0], iteration) if key == "every_iterations" else (before[1], epoch)
            if new // period > old // period:
                self.validate(module, validate)
                is_check |= self.decides_by_validation
        self.has_ended = is_check and self.holds(self.end, with_figures=True)
        if self.has_ended and not self.holds(self.end, with_figures=False):
            self.watched = {}  # it has met its goal, so the weights stay that met it
            self.best = None
        return self.has_ended

    def final(self, module, validate):
        if self.validation and [each[0] for each in self.validations[-1:]] != [self.iteration]:
            self.validate(module, validate)
        return self.best or module

    def validate(self, module, validate):
        loss, self.score = validate(module)
        self.validations.append((self.iteration, loss))
        self.note(loss, module)

    def note(self, loss, module):
        self.stale += 1
        if self.lowest is None or loss < self.lowest:
            self.lowest, self.stale = loss, 0
            self.best = copy.deepcopy(module) if "no_improvement" in self.watched else None

    def holds(self, trigger, with_figures):
        if "any" in trigger or "all" in trigger:
            combine = any if "any" in trigger else all
            return combine(self.holds(part, with_figures) for part in trigger.get("any") or trigger["all"])
        [(key, value)] = trigger.items()
        if key == "loss_below":
            return with_figures and self.loss is not None and self.loss < value
        if key == "score_above":
            return with_figures and self.score is not None and self.score > value
        return {"max_iterations": self.iteration, "max_epochs": self.epoch, "no_improvement": self.stale}[key] >= value
