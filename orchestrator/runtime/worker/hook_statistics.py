"""Scaling and loss statistics of the rows as a task's `parse` and `preprocess` return them."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from orchestrator.domain import codes
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch, from_rows
from orchestrator.runtime.learning.initial import set_statistics
from orchestrator.runtime.learning.random_state import reseed
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.worker.participant import Participant
from orchestrator.statistics import MIN_ROWS
from orchestrator.statistics.disclosure import disclosed
from orchestrator.statistics.moments import Statistics, combine, measure

LOSS_STATISTICS = "loss_statistics"  # in a weights file's notes, for the phases that only score
_WHY_EARLY = "The task's hooks also run before `train`, to measure the rows. Set up what they need in `__init__`."


def fit_to_hooks(participant: Participant, decode: Callable[[bytearray], Batch], loaded: set[str]) -> dict[str, Any]:
    """Buffers that were `loaded` with the weights stay as they are. Returns notes for the weights."""
    entries, state = copy.deepcopy(participant.ledger.entries), dict(participant.state)
    try:
        own = HookedRows(participant, decode).measure()
    except Exception as error:
        vars(error)["__notes__"] = [_WHY_EARLY]
        raise
    participant.ledger.restore(entries)
    participant.state.clear()
    participant.state.update(state)
    report = _gather(participant, own)
    if report["is_unchanged"]:
        return {}  # the statistics of the file hold, to the last bit
    fit = _fit(participant, report)
    set_statistics(
        participant.learner.module, {name: x for name, x in fit.pop("buffers").items() if name not in loaded}
    )
    participant.learner.objective.use_statistics(fit)
    return {LOSS_STATISTICS: fit}


class HookedRows:
    def __init__(self, participant: Participant, decode: Callable[[bytearray], Batch]) -> None:
        self._participant, self._decode, self._data = participant, decode, participant.order.team.phase.data
        self._is_unchanged = not self._data.is_raw
        self._features = 0
        self._classes: Counter[int] = Counter()

    def measure(self) -> dict[str, Any]:
        blocks, sums = self._blocks(), None
        if (first := next(blocks, None)) is not None:
            sums = measure(itertools.chain([first], blocks), first.shape[1], classes=0)
            sums["counts"] = [self._classes[index] for index in range(max(self._classes, default=-1) + 1)]
        if sums and self._participant.order.has_private_rows:
            sums = disclosed(sums, self._blocks()) if sums["rows"] >= MIN_ROWS else None
        return {"is_unchanged": self._is_unchanged, "features": self._features, "sums": sums}

    def _blocks(self) -> Iterator[NDArray[np.float32]]:
        """Each pass gives the same rows, even if the hooks draw at random."""
        participant, model = self._participant, self._participant.worker.model
        team = participant.order.team
        reseed(f"{team.seed}/{team.phase.name}/{participant.worker.name}/statistics")
        self._classes.clear()
        for request in participant.order.statistics or ():
            for payload in participant.reader.fetch(request):
                sent = None if self._data.is_raw else from_rows(payload.copy(), self._data)
                with torch.no_grad():
                    batch = self._decode(payload).to("cpu")
                self._is_unchanged = self._is_unchanged and sent is not None and _is_same(sent, batch)
                features, labels = (part.reshape(len(part), part[0].numel()) for part in batch)
                if not model.layers and model.predicts != codes.INPUTS:
                    features = features[:, :0]  # nothing scales them, and their width may vary
                if not labels.is_floating_point() and labels.shape[1] == 1:
                    self._classes.update(labels.flatten().tolist())
                self._features = features.shape[1]
                yield torch.cat([features.float(), labels.float()], dim=1).numpy()


def _is_same(first: Batch, second: Batch) -> bool:
    return all(one.shape == other.shape and torch.equal(one, other) for one, other in zip(first, second, strict=True))


def _gather(participant: Participant, own: dict[str, Any]) -> dict[str, Any]:
    """The first member combines the team's reports into one, so that all scale alike."""
    phase, (first, *others) = participant.phase, participant.members
    if participant.worker.name != first:
        untyped.send(phase, first, "statistics", **own)
        return untyped.take(phase, "statistics", first).fields
    reports = [own, *(untyped.take(phase, "statistics", other).fields for other in others)]
    measured = [report["sums"] for report in reports if report["sums"]]
    combined = {
        "is_unchanged": all(report["is_unchanged"] for report in reports),
        "features": max(report["features"] for report in reports),
        "sums": combine(measured) if measured else None,
    }
    for other in others:
        untyped.send(phase, other, "statistics", **combined)
    return combined


def _fit(participant: Participant, report: dict[str, Any]) -> dict[str, Any]:
    sums, model = report["sums"], participant.worker.model
    if not sums:
        cause = (
            f"the model {model.name} needs statistics, and no member has the {MIN_ROWS} rows that it takes to tell any"
        )
        raise RuntimeFault(f"{cause}. Train on more rows, or use `type: nn` with a plain loss.")
    if sums["counts"]:
        classes = max(model.outputs or 0, len(participant.order.team.phase.data.classes), len(sums["counts"]), 2)
        sums = sums | {"counts": sums["counts"] + [0] * (classes - len(sums["counts"]))}
    return Statistics(sums, report["features"]).fit(model)
