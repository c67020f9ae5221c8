"""Refuse to test or validate weights on rows that they have been trained on.

The phases of one `data` keep their holdout apart by construction. This is for a file that several of them name.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from orchestrator.compiler.data.files import Content
from orchestrator.compiler.data.opener import OpenedData
from orchestrator.compiler.data.phase_data import place_of
from orchestrator.datasets.dataset import Dataset
from orchestrator.domain.experiment import Data, Phase, Stream
from orchestrator.domain.triggers import Controls
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.wording import count, some

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from orchestrator.datasets.order import Order, Rows

# What rows are used for. The last two are also the keys of a phase that name such rows.
TRAINING = "training"
HOLDOUT = "holdout"
SET_ASIDE = "set aside"
OWN_HOLDOUT = "own holdout"
NAMED_ROWS = "validation_rows"
NAMED_FILE = "validation_data"


@dataclass(frozen=True)
class _Part:
    """Some rows of one file."""

    kind: str
    dataset: Dataset
    content: Content
    data: Data
    start: int
    stop: int


Uses = dict[_Part, set[str]]  # the lone workers and groups that get each part


class Leaks:
    """Mistakes are added to the cluster's."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._cluster = cluster
        self._seed = seed
        self._workers = cluster.workers()
        self._trained: list[tuple[PhaseDraft, Uses]] = []
        self._own_holdouts: dict[_Part, PhaseDraft] = {}
        self._orders: dict[tuple[Dataset, Data], Order] = {}

    def check(self, draft: PhaseDraft, phase: Phase, opened: OpenedData, validation: OpenedData | None) -> None:
        """Call this for the phases in order. To train on the test rows after the test is no leak."""
        trained: Uses = {}
        scored: Uses = {}
        for stream in phase.streams:
            weights_names = {self._workers[name].weights_name for name in stream.workers}
            for part in self._parts(draft, phase, stream, opened, validation):
                uses = trained if part.kind == TRAINING else scored
                uses.setdefault(part, set()).update(weights_names)
        self._trained.append((draft, trained))
        if own_rows := sum(sum(stream.own_shares) for stream in phase.streams):
            start = phase.streams[0].own_start
            own = replace(next(iter(trained)), kind=OWN_HOLDOUT, start=start, stop=start + own_rows)
            self._own_holdouts.setdefault(own, draft)
        for trainer, uses in self._trained:
            for held, weights_names in scored.items():
                if self._report_leak(trainer, uses, draft, held, weights_names):
                    return  # One report for a phase is enough.

    def check_own_holdouts(self) -> None:
        """Call this last. Scaling statistics come from all that any phase trains on, so no order of phases will do."""
        for held, holder in self._own_holdouts.items():
            for trainer, uses in self._trained:
                others = [part for part in uses if _is_same_file(part, held)] if trainer is not holder else []
                if leaked := int(self._marked([held])[self._marked(others)].sum()) if others else 0:
                    cause = f"phase {trainer.spec.name} trains on {count(leaked, 'row')} that this holds out"
                    fix = "give both phases the same `split`, `participant_holdout` and number of participants"
                    self._cluster.document.report((*holder.path, "participant_holdout"), cause, fix)
                    break

    def _marked(self, parts: list[_Part]) -> "NDArray[np.bool_]":
        """For each row of their file, whether any of the parts has it."""
        import numpy as np  # NumPy is slow to import

        is_marked = np.zeros(parts[0].dataset.rows, bool)
        for part in parts:
            is_marked[self._rows_of(part)] = True
        return is_marked

    def _parts(
        self, draft: PhaseDraft, phase: Phase, stream: Stream, opened: OpenedData, validation: OpenedData | None
    ) -> Iterator[_Part]:
        if validation and _decides(phase.controls) and (whole := validation.datasets.get(None)):
            yield _Part(NAMED_FILE, whole, validation.contents[None], validation.data, 0, whole.rows)
        key = stream.source if self._cluster.entities[stream.source].file else None
        dataset = opened.datasets.get(key)
        if not dataset:
            return
        data = phase.data.for_stream(stream)
        part = functools.partial(_Part, dataset=dataset, content=opened.contents[key], data=data)
        if phase.trains:
            yield part(TRAINING, start=stream.start, stop=stream.stop)
        elif data.holdout:
            first_held = data.training_stop(dataset.rows)
            if stream.stop > first_held:
                yield part(HOLDOUT, start=max(stream.start, first_held), stop=stream.stop)
        if stream.held and not validation:
            start, stop = stream.held
            yield part(_validation_kind(draft, stream), start=start, stop=stop)

    def _report_leak(
        self, trainer: PhaseDraft, trained: Uses, scorer: PhaseDraft, held: _Part, weights_names: set[str]
    ) -> bool:
        """Returns whether `trainer` trains any of these weights on any row of `held`."""
        if place_of(trainer) == place_of(scorer) and held.kind in (HOLDOUT, SET_ASIDE):
            return False
        suspects = [part for part, fed in trained.items() if fed & weights_names and _is_same_file(part, held)]
        if not suspects:
            return False
        is_held = self._marked([held])
        leaking = [part for part in suspects if is_held[self._rows_of(part)].any()]
        if not leaking:
            return False
        affected = {name for part in leaking for name in trained[part] & weights_names}
        leaked = f"{count(int(is_held[self._marked(leaking)].sum()), 'row')} of {held.content.origin}"
        scores = "validates on" if scorer.spec.type == "training" else "tests on"
        cause = f"phase {trainer.spec.name} trains {some(sorted(affected))} on {leaked}"
        place, fix = _remedy(trainer, scorer, held.kind)
        self._cluster.document.report(place, f"{cause} that phase {scorer.spec.name} {scores}", fix)
        return True

    def _rows_of(self, part: _Part) -> "Rows":
        """The numbers that the part's rows have in the file."""
        from orchestrator.datasets.order import Order
        from orchestrator.datasets.pieces import PreparedData

        key = part.dataset, part.data
        if key not in self._orders:
            if part.data.split:  # only this needs the labels, which a file on a device keeps to itself
                self._orders[key] = PreparedData(part.dataset, part.data, self._seed).order
            else:
                self._orders[key] = Order(part.dataset.rows, part.data, self._seed)
        order = self._orders[key]
        return order.validation if part.kind == SET_ASIDE else order.rows(part.start, part.stop)


def _validation_kind(draft: PhaseDraft, stream: Stream) -> str:
    if stream.holds_set_aside:
        return SET_ASIDE
    return NAMED_ROWS if draft.spec.validation_rows else HOLDOUT


def _decides(controls: Controls) -> bool:
    """Whether validation decides when to end or save. One that only watches may score any file."""
    triggers = filter(None, (controls.end, controls.checkpoint))
    return any(trigger.watches_score or controls.decides_by_validation(trigger) for trigger in triggers)


def _is_same_file(one: _Part, other: _Part) -> bool:
    is_same = one.dataset.name == other.dataset.name or one.content.has_rows_of(other.content)
    return is_same and one.dataset.rows == other.dataset.rows


def _remedy(trainer: PhaseDraft, scorer: PhaseDraft, kind: str) -> tuple[KeyPath, str]:
    if kind == NAMED_FILE:
        return (*scorer.path, kind), "name a file that is not trained on, or use `holdout` in its place"
    if kind == NAMED_ROWS:
        return (*scorer.path, kind), f"give the streams of {trainer.spec.name} `rows` that leave them out"
    place = place_of(trainer) if trainer.spec.data else place_of(scorer)
    return place, "name the file and its `holdout` once, in experiment.data, and remove the phase's own `data`"
