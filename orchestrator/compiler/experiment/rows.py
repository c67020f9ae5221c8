"""Settle which rows each stream has, and which are kept for validation."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from orchestrator.compiler.data.opener import OpenedData
from orchestrator.compiler.experiment.shares import Portion, Shares
from orchestrator.compiler.experiment.spared import spared_rows
from orchestrator.domain.experiment import Data, SetAside, Stream
from orchestrator.spec.cluster import Cluster, PhaseDraft, StreamDraft

if TYPE_CHECKING:
    from orchestrator.datasets.order import Order

Range = tuple[int, int]


@dataclass(frozen=True)
class Table:
    """One `data` of the spec, and what all the phases that use it have in common."""

    opened: OpenedData
    data: Data
    phases: tuple[PhaseDraft, ...]

    @property
    def may_mix(self) -> bool:
        """Whether no phase counts its rows in the file's order."""
        return not any(phase.names_rows for phase in self.phases)


class Rows:
    """Mistakes are added to the cluster's. Each stream's `epochs` is left for later, as it may depend on the others."""

    def __init__(
        self, cluster: Cluster, seed: int, phase: PhaseDraft, table: Table, validation: OpenedData | None
    ) -> None:
        self.data = table.data
        self._cluster = cluster
        self._document = cluster.document
        self._seed = seed
        self._phase = phase
        self._table = table
        self._validation = validation
        self._trains = phase.spec.type == "training"
        self._workers = cluster.workers()
        self._set_aside_rows: dict[str | None, SetAside | None] = {}  # for each source's own file, and the experiment's
        # The streams that divide the experiment's rows among them.
        self._sharers = [each for each in phase.streams if not each.rows and not cluster.entities[each.source].file]
        self._shares = Shares(cluster, phase)
        self._portions: dict[str, Portion] = {}
        self._orders: dict[tuple[int, Data], Order] = {}
        split = self._shares.plan(self.data, table.may_mix or self.data.is_mixed) if self._trains else None
        dataset = table.opened.datasets.get(None)
        if split and dataset:
            self.data = replace(self.data, split=split, is_mixed=self.data.is_mixed or not split.is_even)
            self._portions = self._shares.divide(dataset, self.data, self._set_aside(phase.streams[0].source), seed)
        elif self._trains and len(self._sharers) > 1 and table.may_mix and self.data.shuffle:
            # Unmixed, a file that is sorted by class would give each stream a class of its own.
            self.data = replace(self.data, is_mixed=True)
        low, high = self._own_part(self.data.rows or 0)
        self._ranges = _even_ranges([stream.source for stream in self._sharers], low, high)

    def streams(self) -> tuple[Stream, ...]:
        return tuple(map(self._stream, self._phase.streams))

    def _own_part(self, total: int) -> Range:
        if self._trains or not self.data.holdout:
            return 0, self.data.training_stop(total)
        return self.data.held_from(total), total

    def _total(self, source: str) -> int | None:
        if not self._cluster.entities[source].file:
            return self.data.rows
        own = self._table.opened.datasets.get(source)
        return own.rows if own else None

    def _set_aside(self, source: str) -> SetAside | None:
        file = source if self._cluster.entities[source].file else None
        if file not in self._set_aside_rows:
            self._set_aside_rows[file] = self._choose_set_aside(source)
        return self._set_aside_rows[file]

    def _choose_set_aside(self, source: str) -> SetAside | None:
        """If one phase ends by validation, no phase may train on the rows that it validates on."""
        entities = self._cluster.entities
        total = self._total(source)
        if not self._trains or not total:
            return None
        ranges: set[Range] = set()
        is_needed = False
        for phase in self._table.phases:
            if phase.spec.type != "training":
                continue
            if entities[source].file:
                readers = [stream for stream in phase.streams if stream.source == source]
            else:
                readers = [stream for stream in phase.streams if not entities[stream.source].file]
                readers += phase.absent  # The rows stay the same when a device is left out.
            ranges.update(stream.rows or (0, self.data.training_stop(total)) for stream in readers)
            if phase.sets_rows_aside and readers:
                is_needed = True
        if not is_needed:
            return None
        set_aside = SetAside(tuple(sorted(ranges)))
        data = replace(self.data, split=None, set_aside=set_aside)
        return replace(set_aside, spared=spared_rows(self._table.opened.datasets.get(None), data, self._seed))

    def _stream(self, draft: StreamDraft) -> Stream:
        source = self._cluster.entities[draft.source]
        total = self._total(draft.source)
        start, stop = draft.rows or self._ranges.get(draft.source) or self._own_part(total or 0)
        is_reordered = self._trains and not self.data.split  # A split has put each share in its order.
        stream = Stream(
            source=draft.source,
            workers=draft.workers,
            start=start,
            stop=stop,
            epochs=draft.epochs or 1,
            is_shuffled=is_reordered and self.data.shuffle,
            is_in_file_order=is_reordered and not self.data.shuffle,
            own_rows=total if source.file else None,
            set_aside=self._set_aside(draft.source),
        )
        if portion := self._portions.get(draft.source):
            stream = replace(stream, **vars(portion))
        label = source.file or self.data.path
        if total and stream.set_aside and stop <= total:
            order = self._order(total, replace(self.data.for_stream(stream), split=None))
            if not self.data.split:  # The shares of a split hold no row that is set aside.
                stream = replace(stream, left_out=stop - start - len(order.rows(start, stop)))
            if self._phase.sets_rows_aside:
                stream = replace(stream, held=(0, len(order.validation)), holds_set_aside=True)
                if self.data.split and self.data.split.by and not len(order.validation):
                    cause = "no row is set aside to validate on, since each one chosen is some participant's last"
                    self._document.report((*self._phase.path, "end"), cause, "name a file in `validation_data`")
        if self._phase.controls.validate and not self._phase.sets_rows_aside:
            stream = replace(stream, held=self._held(total, label))
        self._check(draft, stream, total, label)
        if self._trains and not self.data.split and stream.rows > 0:
            stream = replace(stream, shares=self._shares.cut_evenly(draft, stream.rows))
        return stream

    def _order(self, total: int, data: Data) -> "Order":
        from orchestrator.datasets.order import Order  # NumPy is slow to import

        if (total, data) not in self._orders:
            self._orders[total, data] = Order(total, data, self._seed)
        return self._orders[total, data]

    def _check(self, draft: StreamDraft, stream: Stream, total: int | None, label: str) -> None:
        report = self._document.report
        place = (*draft.path, "rows")
        start, stop = stream.start, stream.stop
        last = self.data.training_stop(total or 0) if self._trains else total
        validation_start, validation_stop = self._phase.spec.validation_rows or (0, 0)
        if total and stop > total:
            report(place, _past_end(stop, label, total), f"stop at {last} or sooner")
        elif total and last is not None and stop > last:
            cause = f"rows from {last} on are held out, and this would train on them"
            report(place, cause, f"stop at {last} or sooner, or remove `holdout`")
        elif start < validation_stop and validation_start < stop:
            cause = (
                f"this trains on rows {start} to {stop}, "
                f"and those from {validation_start} to {validation_stop} are for validation"
            )
            report(place, cause, "give the stream `rows` that leave them out")
        elif total and stream.rows <= 0 and not self.data.split:
            gap = f", after the {self.data.overlap} that share values with others" if self.data.overlap else ""
            fix = "change `holdout`, or use more data or fewer streams"
            report(draft.path, f"no row is left for {stream.source}{gap}", fix)

    def _held(self, total: int | None, label: str) -> Range | None:
        """The rows to validate on."""
        phase = self._phase
        if self._validation:
            return 0, self._validation.data.rows or 0
        if phase.spec.validation_rows:
            start, stop = phase.spec.validation_rows
            if total and stop > total:
                place = (*phase.path, "validation_rows")
                self._document.report(place, _past_end(stop, label, total), f"stop at {total}")
                return None
            return start, stop
        if not self.data.holdout or (total and self.data.held_from(total) == total):
            fix = "set experiment.data.holdout, or this phase's `validation_rows` or `validation_data`"
            self._document.report((*phase.path, "validation"), "no rows are held out to validate on", fix)
        if total and self.data.holdout:
            return self.data.held_from(total), total
        return None


def _even_ranges(sources: list[str], low: int, high: int) -> dict[str, Range]:
    ranges = {}
    for index, source in enumerate(sources):
        start = low + (high - low) * index // len(sources)
        stop = low + (high - low) * (index + 1) // len(sources)
        ranges[source] = (start, stop)
    return ranges


def _past_end(stop: int, label: str, total: int) -> str:
    return f"the rows end at {stop}, past the end of {label}, which has {total}"
