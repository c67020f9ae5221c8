"""Split a phase's rows among its streams, and each stream's among its members or participants."""

import itertools
from dataclasses import dataclass, replace

from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.problem import SplitError
from orchestrator.domain.experiment import Data, SetAside, Split
from orchestrator.domain.topology import Group, splits_rows, target_of
from orchestrator.spec.cluster import Cluster, PhaseDraft, StreamDraft
from orchestrator.spec.document import KeyPath
from orchestrator.wording import count, some


@dataclass(frozen=True)
class Portion:
    """What one stream gets of a split. The fields are those of `Stream`."""

    start: int
    stop: int
    shares: tuple[int, ...]
    own_start: int
    own_shares: tuple[int, ...]


class Shares:
    """Mistakes are added to the cluster's."""

    def __init__(self, cluster: Cluster, phase: PhaseDraft) -> None:
        self._cluster = cluster
        self._phase = phase
        self._workers = cluster.workers()
        self._counts = {stream.source: self._count(stream) for stream in phase.streams}

    def plan(self, data: Data, may_reorder: bool) -> Split | None:
        """None if it is enough that each stream gets a range of the rows, and cuts it evenly."""
        spec = self._phase.spec
        split = Split(
            parts=sum(self._counts.values()),
            rows=data.training_stop(data.rows or 0),
            alpha=spec.split.dirichlet,
            shards=spec.split.shards,
            by=spec.split.by,
            holdout=spec.participant_holdout,
        )
        mistake = self._mistake(split, data, may_reorder)
        if split.is_even and not split.holdout:
            # Several streams give participants the shares that one stream would.
            return split if len(self._counts) > 1 and self._has_one_share_each() and not mistake else None
        if mistake:
            self._cluster.document.report((*self._phase.path, _key_of(split)), *mistake)
            return None
        return split

    def divide(self, dataset: Dataset, data: Data, set_aside: SetAside | None, seed: int) -> dict[str, Portion]:
        """By source. Empty if the rows cannot be split as `data` says."""
        from orchestrator.datasets.pieces import PreparedData  # NumPy is slow to import

        try:
            self._require_share_for_each_id(dataset)
            order = PreparedData(dataset, replace(data, set_aside=set_aside), seed).order
            self._require_rows_for_each_id(dataset, order.sizes)
        except SplitError as error:
            self._cluster.document.report(self._place_of_count(), error.cause, error.fix)
            return {}
        sizes, own_sizes = iter(order.sizes), iter(order.own_sizes)
        start, own_start = 0, sum(order.sizes)
        portions = {}
        for stream in self._phase.streams:
            parts = self._counts[stream.source]
            shares, own = tuple(itertools.islice(sizes, parts)), tuple(itertools.islice(own_sizes, parts))
            stop = start + sum(shares)
            is_whole = parts == 1 and not self._participants(stream)
            portions[stream.source] = Portion(start, stop, () if is_whole else shares, own_start if own else 0, own)
            start, own_start = stop, own_start + sum(own)
        return portions

    def cut_evenly(self, stream: StreamDraft, rows: int) -> tuple[int, ...]:
        """The shares of the stream's participants, if its group has that key."""
        participants = self._participants(stream)
        if not participants:
            return ()
        from orchestrator.datasets import splits  # NumPy is slow to import

        try:
            splits.require_rows(rows, participants)
        except SplitError as error:
            self._cluster.document.report(self._place_of_count(), error.cause, error.fix)
        return tuple(splits.even_sizes(rows, participants).tolist())

    def _require_share_for_each_id(self, dataset: Dataset) -> None:
        column, parts = self._phase.spec.split.by, sum(self._counts.values())
        if not column or len(dataset.ids) == parts:
            return
        first, *others = self._phase.streams
        values = f"{count(len(dataset.ids), 'value')} ({some(repr(value[:40]) for value in dataset.ids)})"
        there = (
            f"there are {count(parts, 'participant')}"
            if self._participants(first)
            else f"the streams make {count(parts, 'share')}"
        )
        fix = f"give the group `participants: {len(dataset.ids)}`"
        if others or not self._participants(first):
            fix += " and one stream, or have as many members"
        raise SplitError(f"the column '{column}' has {values}, and {there}", fix)

    def _require_rows_for_each_id(self, dataset: Dataset, sizes: list[int]) -> None:
        if 0 in sizes:
            cause = f"no row of {dataset.ids[sizes.index(0)][:40]!r} is left, since a series holds out the file's end"
            raise SplitError(cause, "sort the rows by time, or validate and test on another file")

    def _place_of_count(self) -> KeyPath:
        """The key that a wrong number of shares is reported at."""
        group = next(filter(None, map(self._population, self._phase.streams)), None)
        if group and self._phase.spec.split.is_even:
            return "groups", group.name, "participants"
        return *self._phase.path, "split"

    def _population(self, stream: StreamDraft) -> Group | None:
        """The group with `participants` that it feeds."""
        groups = (self._workers[name].group for name in stream.workers)
        return next((group for group in groups if group and group.participants), None)

    def _participants(self, stream: StreamDraft) -> int | None:
        group = self._population(stream)
        return group.participants if group else None

    def _count(self, stream: StreamDraft) -> int:
        if participants := self._participants(stream):
            return participants
        workers = [self._workers[name] for name in stream.workers]
        if not splits_rows(self._cluster.entities[stream.source], workers, self._phase.spec.rounds):
            return 1
        return len(set(map(target_of, workers)))

    def _has_one_share_each(self) -> bool:
        """Whether every share is a participant: all the rows of one who takes part in rounds."""
        streams = self._phase.streams
        names = [name for stream in streams for name in stream.workers]
        groups = (self._workers[name].group for name in names)
        if not all(
            group and group.traits.keeps_rows and group.draws_rounds(self._phase.spec.rounds) for group in groups
        ):
            return False
        is_split = all(self._participants(each) or self._counts[each.source] == len(each.workers) for each in streams)
        return is_split and len(set(names)) == len(names)

    def _mistake(self, split: Split, data: Data, may_reorder: bool) -> tuple[str, str] | None:
        """Its cause and its fix."""
        streams, key = self._phase.streams, _key_of(split)
        if any(self._cluster.entities[stream.source].file for stream in streams):
            cause = "this splits the experiment's rows, and a source of this phase has its own `file`"
            return cause, f"remove `{key}`, or stream from sources without `file`"
        if any(stream.rows for stream in streams) or not may_reorder:
            cause = "this puts the rows in another order, and a phase on this data names some of them"
            return cause, f"remove `rows` and `validation_rows`, or remove `{key}`"
        if split.holdout and not self._has_one_share_each():
            cause = "`participant_holdout` is for fedavg groups in rounds, whose members have one share each"
            return cause, "give the phase `rounds`, and each member one stream from a source that is not `casting`"
        if split.holdout and data.overlap is not None:
            cause = "the rows are windows on a series, so those of `participant_holdout` would share values with others"
            return cause, "use the data's `holdout` in its place"
        if not split.is_even and split.parts < 2 and not self._phase.is_narrowed:  # The last one left takes all.
            cause = "this splits the rows among a fedavg group or among streams, and there is only one share"
            return cause, "stream to such a group, or give each worker a source, as with `paired: true`"
        if split.goes_by_class and not data.classes:
            return "the data has no classes to skew", "use `split: even`"
        return None


def _key_of(split: Split) -> str:
    """The key of the phase that asks for it."""
    return "participant_holdout" if split.is_even else "split"
