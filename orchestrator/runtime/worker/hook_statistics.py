"""Scaling and loss statistics of the rows as a task's `parse` and `preprocess` return them."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from orchestrator.domain import codes
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.measurement import Measurement
from orchestrator.protocol.message import Message
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch, from_rows
from orchestrator.runtime.learning.initial import set_statistics
from orchestrator.runtime.learning.random_state import reseed_quickly
from orchestrator.runtime.worker.participant import Participant
from orchestrator.statistics import MIN_ROWS
from orchestrator.statistics.disclosure import disclosed
from orchestrator.statistics.moments import Statistics, combine, measure

_WHY_EARLY = "The task's hooks also run before `train`, to measure the rows. Set up what they need in `__init__`."


@dataclass(frozen=True)
class HookMeasurement(Message):
    awaited_as = "the statistics of its group's rows"

    is_unchanged: bool  # whether the hooks gave every row back as it came
    features: int
    measured: Measurement | None


class HeldRows(NamedTuple):
    """One participant's rows, with hooks of its own."""

    seed: str
    payloads: Iterable[bytearray]
    decode: Callable[[bytearray], Batch]


RowsToMeasure = Callable[[], Iterator[HeldRows]]


def rows_of_member(participant: Participant, decode: Callable[[bytearray], Batch]) -> Iterator[HeldRows]:
    payloads = map(participant.reader.lanes.fetch, participant.order.statistics or ())
    yield HeldRows(participant.seed, itertools.chain.from_iterable(payloads), decode)


def fit_to_hooks(participant: Participant, rows: RowsToMeasure, loaded: set[str]) -> Fit | None:
    """Sets the model's buffers, except those that were `loaded` with the weights. Returns what the loss needs."""
    log, state = copy.deepcopy(participant.log.state), dict(participant.state)
    try:
        own = HookedRows(participant, rows).measure()
    except Exception as error:
        vars(error)["__notes__"] = [_WHY_EARLY]
        raise
    participant.log.restore(log)
    participant.state.clear()
    participant.state.update(state)
    combined = _gather(participant, own)
    if combined.is_unchanged:
        return None  # The statistics of the file hold, to the last bit.
    fit = _fit(participant, combined)
    buffers = {name: values for name, values in fit.pop("buffers").items() if name not in loaded}
    set_statistics(participant.learner.module, buffers)
    return fit


class HookedRows:
    def __init__(self, participant: Participant, rows: RowsToMeasure) -> None:
        self._participant, self._rows, self._data = participant, rows, participant.order.team.phase.data
        self._is_unchanged = not self._data.is_raw
        self._features = 0
        self._classes: Counter[int] = Counter()

    def measure(self) -> HookMeasurement:
        blocks, sums = self._blocks(), None
        if (first := next(blocks, None)) is not None:
            sums = measure(itertools.chain([first], blocks), first.shape[1], classes=0)
            sums["counts"] = [self._classes[index] for index in range(max(self._classes, default=-1) + 1)]
        if sums and self._participant.order.has_private_rows:
            sums = disclosed(sums, self._blocks()) if sums["rows"] >= MIN_ROWS else None
        return HookMeasurement(self._is_unchanged, self._features, sums)

    def _blocks(self) -> Iterator[NDArray[np.float32]]:
        """Each pass gives the same rows, even if the hooks draw at random."""
        model = self._participant.worker.model
        self._classes.clear()
        for seed, payloads, decode in self._rows():
            reseed_quickly(f"{seed}/statistics", self._participant.learner.device, everything=True)
            for payload in payloads:
                sent = None if self._data.is_raw else from_rows(payload.copy(), self._data)
                with torch.no_grad():
                    batch = decode(payload).to("cpu")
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


def _gather(participant: Participant, own: HookMeasurement) -> HookMeasurement:
    """The first member combines the team's measurements into one, so that all scale alike."""
    conversation = participant.conversation
    first, *others = participant.team.starters
    if participant.worker.name != first:
        conversation.send(first, own)
        return conversation.take(HookMeasurement, first).message
    parts = [own, *(conversation.take(HookMeasurement, other).message for other in others)]
    measured = [part.measured for part in parts if part.measured]
    combined = HookMeasurement(
        is_unchanged=all(part.is_unchanged for part in parts),
        features=max(part.features for part in parts),
        measured=combine(measured) if measured else None,
    )
    for other in others:
        conversation.send(other, combined)
    return combined


def _fit(participant: Participant, combined: HookMeasurement) -> Fit:
    model = participant.worker.model
    if not combined.measured:
        cause = (
            f"the model {model.name} needs statistics, and no member has the {MIN_ROWS} rows that it takes to tell any"
        )
        raise RuntimeFault(f"{cause}. Train on more rows, or use `type: nn` with a plain loss.")
    measured = combined.measured.copy()
    if counts := measured["counts"]:
        classes = max(model.outputs or 0, len(participant.team.phase.data.classes), len(counts), 2)
        measured["counts"] = counts + [0] * (classes - len(counts))
    return Statistics(measured, combined.features).fit(model)
