"""Settle which rows each stream has, and which are kept for validation."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from orchestrator.compiler.data.opener import OpenedData
from orchestrator.domain.experiment import Data, SetAside, Skew, Stream
from orchestrator.domain.topology import splits_rows, target_of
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
        if self._trains and len(self._sharers) > 1 and table.may_mix and self.data.shuffle:
            # Unmixed, a file that is sorted by class would give each stream a class of its own.
            self.data = replace(self.data, is_mixed=True)
        low, high = self._own_part(self.data.rows or 0)
        self._ranges = _even_ranges([stream.source for stream in self._sharers], low, high)
        self._shares: dict[str, tuple[int, ...]] = {}
        self._orders: dict[tuple[int, Data], Order] = {}
        if phase.spec.split.dirichlet:
            self._skew(phase.spec.split.dirichlet, high)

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
        return SetAside(tuple(sorted(ranges))) if is_needed else None

    def _skew(self, alpha: float, rows: int) -> None:
        place = (*self._phase.path, "split")
        dataset = self._table.opened.datasets.get(None)
        parts = [self._share_count(stream) for stream in self._sharers]
        may_reorder = self._table.may_mix or self.data.is_mixed
        if any(self._cluster.entities[stream.source].file for stream in self._phase.streams):
            cause = "this splits the experiment's rows, and a source of this phase has its own `file`"
            self._document.report(place, cause, "remove `split`, or stream from sources without `file`")
        elif len(self._sharers) < len(self._phase.streams) or not may_reorder:
            cause = "this puts the rows in another order, and a phase on this data names some of them"
            self._document.report(place, cause, "remove `rows` and `validation_rows`, or use `split: even`")
        elif sum(parts) < 2 and not self._phase.is_narrowed:  # the last one that is left takes all the rows
            cause = "this splits the rows among a fedavg group or among streams, and there is only one share"
            fix = "stream to such a group, or give each worker a source, as with `paired: true`"
            self._document.report(place, cause, fix)
        elif not self.data.classes:
            self._document.report(place, "the data has no classes to skew", "use `split: even`")
        elif dataset:
            from orchestrator.datasets.pieces import PreparedData  # NumPy is slow to import

            self.data = replace(self.data, is_mixed=True, skew=Skew(alpha, sum(parts), rows))
            data = replace(self.data, set_aside=self._set_aside(self._sharers[0].source))
            shares = PreparedData(dataset, data, self._seed).order.shares
            if not shares:
                self._document.report(place, "some worker would get no row", "raise `dirichlet`, or use fewer workers")
                return
            remaining = iter(shares)
            for stream, count in zip(self._sharers, parts, strict=True):
                self._give_shares(stream.source, [next(remaining) for _ in range(count)])

    def _give_shares(self, source: str, shares: list[Range]) -> None:
        """They follow each other without a gap."""
        first_row, _ = shares[0]
        _, end_row = shares[-1]
        self._ranges[source] = (first_row, end_row)
        if len(shares) > 1:
            self._shares[source] = tuple(stop - start for start, stop in shares)

    def _share_count(self, stream: StreamDraft) -> int:
        workers = [self._workers[name] for name in stream.workers]
        if not splits_rows(self._cluster.entities[stream.source], workers, self._phase.spec.rounds):
            return 1
        return len(set(map(target_of, workers)))

    def _stream(self, draft: StreamDraft) -> Stream:
        source = self._cluster.entities[draft.source]
        total = self._total(draft.source)
        start, stop = draft.rows or self._ranges.get(draft.source) or self._own_part(total or 0)
        is_reordered = self._trains and not self.data.skew  # a skewed split has put each share in its order
        stream = Stream(
            source=draft.source,
            workers=draft.workers,
            start=start,
            stop=stop,
            epochs=draft.epochs or 1,
            is_shuffled=is_reordered and self.data.shuffle,
            is_in_file_order=is_reordered and not self.data.shuffle,
            own_rows=total if source.file else None,
            shares=self._shares.get(draft.source, ()),
            set_aside=self._set_aside(draft.source),
        )
        label = source.file or self.data.path
        if total and stream.set_aside and stop <= total:
            order = self._order(total, replace(self.data.for_stream(stream), skew=None))
            if not self.data.skew:  # The shares of a skewed split hold no row that is set aside.
                stream = replace(stream, left_out=stop - start - len(order.rows(start, stop)))
            if self._phase.sets_rows_aside:
                stream = replace(stream, held=(0, len(order.validation)), holds_set_aside=True)
        if self._phase.controls.validate and not self._phase.sets_rows_aside:
            stream = replace(stream, held=self._held(total, label))
        self._check(draft, stream, total, label)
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
        elif total and stream.rows <= 0:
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
