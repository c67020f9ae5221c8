"""Refuse to test or validate weights on rows that they have been trained on.

The phases of one `data` keep their holdout apart by construction. This is for a file that several of them name.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrator.compiler.data import Opened
from orchestrator.compiler.data_files import Content
from orchestrator.compiler.phase_data import place_of
from orchestrator.datasets.dataset import Dataset
from orchestrator.domain.experiment import Data, Phase, Stream
from orchestrator.domain.triggers import Controls
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.wording import count, some

if TYPE_CHECKING:
    from orchestrator.datasets.order import Rows

TRAINING, HOLDOUT, SET_ASIDE = "training", "holdout", "set aside"
NAMED_ROWS, NAMED_FILE = "validation_rows", "validation_data"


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
        self._cluster, self._seed, self._workers = cluster, seed, cluster.workers()
        self._trained: list[tuple[PhaseDraft, Uses]] = []
        self._rows: dict[_Part, Rows] = {}

    def check(self, draft: PhaseDraft, phase: Phase, opened: Opened, validation: Opened | None) -> None:
        """Phases come in order, so one that trains on everything after the test is no leak."""
        trained: Uses = {}
        scored: Uses = {}
        for stream in phase.streams:
            owners = {self._workers[name].weights_name for name in stream.workers}
            for part in self._parts(draft, phase, stream, opened, validation):
                (trained if part.kind == TRAINING else scored).setdefault(part, set()).update(owners)
        self._trained.append((draft, trained))
        for trainer, uses in self._trained:
            for held, owners in scored.items():
                if self._report(trainer, uses, draft, held, owners):
                    return

    def _parts(
        self, draft: PhaseDraft, phase: Phase, stream: Stream, opened: Opened, validation: Opened | None
    ) -> Iterator[_Part]:
        if validation and _decides(phase.controls) and (whole := validation.datasets.get(None)):
            yield _Part(NAMED_FILE, whole, validation.contents[None], validation.data, 0, whole.rows)
        key = stream.source if self._cluster.entities[stream.source].file else None
        if not (dataset := opened.datasets.get(key)):
            return
        data = phase.data.for_stream(stream)
        file = dataset, opened.contents[key], data
        if phase.trains:
            yield _Part(TRAINING, *file, stream.start, stream.stop)
        elif data.holdout and stream.stop > (first := data.training_stop(dataset.rows)):
            yield _Part(HOLDOUT, *file, max(stream.start, first), stream.stop)
        if stream.held and not validation:
            kind = SET_ASIDE if stream.holds_set_aside else NAMED_ROWS if draft.spec.validation_rows else HOLDOUT
            yield _Part(kind, *file, *stream.held)

    def _report(self, trainer: PhaseDraft, uses: Uses, scorer: PhaseDraft, held: _Part, owners: set[str]) -> bool:
        if place_of(trainer) == place_of(scorer) and held.kind in (HOLDOUT, SET_ASIDE):
            return False
        alike = [part for part, fed in uses.items() if fed & owners and _is_same_file(part, held)]
        if not alike:
            return False
        import numpy as np  # NumPy is slow to import

        is_held = np.zeros(held.dataset.rows, bool)
        is_held[self._rows_of(held)] = True
        shared = {part: rows[is_held[rows]] for part in alike for rows in [self._rows_of(part)]}
        if not (names := {name for part, rows in shared.items() if len(rows) for name in uses[part] & owners}):
            return False
        how = "validates on" if scorer.spec.type == "training" else "tests on"
        cause = f"phase {trainer.spec.name} trains {some(sorted(names))} on "
        cause += f"{count(len(np.unique(np.concatenate([*shared.values()]))), 'row')} of {held.content.origin}"
        place, fix = _remedy(trainer, scorer, held.kind)
        self._cluster.document.report(place, f"{cause} that phase {scorer.spec.name} {how}", fix)
        return True

    def _rows_of(self, part: _Part) -> "Rows":
        """As the file counts them."""
        from orchestrator.datasets.order import Order
        from orchestrator.datasets.pieces import PreparedData

        if part not in self._rows:
            if part.data.skew:  # only this needs the labels, which a file on a device keeps to itself
                order = PreparedData(part.dataset, part.data, self._seed).order
            else:
                order = Order(part.dataset.rows, part.data, self._seed)
            self._rows[part] = order.validation if part.kind == SET_ASIDE else order.rows(part.start, part.stop)
        return self._rows[part]


def _decides(controls: Controls) -> bool:
    """A validation that decides nothing may watch any file, as a prediction phase without a holdout may."""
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
    place = place_of(trainer if trainer.spec.data else scorer)
    return place, "name the file and its `holdout` once, in experiment.data, and remove the phase's own `data`"
