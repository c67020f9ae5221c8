"""Settle which rows each stream has, and which are kept for validation."""

import itertools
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
        self._cluster, self._seed, self._phase, self._table, self._validation = cluster, seed, phase, table, validation
        self._document, self._trains, self.data = cluster.document, phase.spec.type == "training", table.data
        self._workers = cluster.workers()
        self._set_aside_rows: dict[str | None, SetAside | None] = {}  # for each source's own file, and the experiment's
        self._sharers = [each for each in phase.streams if not each.rows and not cluster.entities[each.source].file]
        if self._trains and len(self._sharers) > 1 and table.may_mix and self.data.shuffle:
            self.data = replace(self.data, is_mixed=True)  # or rows sorted by class would give each stream its own
        low, high = self._own_part(self.data.rows or 0)
        cuts = [low + (high - low) * n // max(1, len(self._sharers)) for n in range(len(self._sharers) + 1)]
        self._ranges = {each.source: (cuts[n], cuts[n + 1]) for n, each in enumerate(self._sharers)}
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
        entities, total = self._cluster.entities, self._total(source)
        if not self._trains or not total:
            return None
        ranges: set[Range] = set()
        is_needed = False
        for phase in (each for each in self._table.phases if each.spec.type == "training"):
            if entities[source].file:
                readers = [stream for stream in phase.streams if stream.source == source]
            else:  # the rows stay the same when a device is left out
                readers = [*(stream for stream in phase.streams if not entities[stream.source].file), *phase.absent]
            ranges.update(stream.rows or (0, self.data.training_stop(total)) for stream in readers)
            is_needed = is_needed or (phase.sets_rows_aside and bool(readers))
        return SetAside(tuple(sorted(ranges))) if is_needed else None

    def _skew(self, alpha: float, rows: int) -> None:
        place, dataset = (*self._phase.path, "split"), self._table.opened.datasets.get(None)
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
            for stream, (first, end) in zip(
                self._sharers, itertools.pairwise([0, *itertools.accumulate(parts)]), strict=True
            ):
                self._ranges[stream.source] = shares[first][0], shares[end - 1][1]
                if end - first > 1:
                    self._shares[stream.source] = tuple(stop - start for start, stop in shares[first:end])

    def _share_count(self, stream: StreamDraft) -> int:
        workers = [self._workers[name] for name in stream.workers]
        if not splits_rows(self._cluster.entities[stream.source], workers, self._phase.spec.rounds):
            return 1
        return len(set(map(target_of, workers)))

    def _stream(self, draft: StreamDraft) -> Stream:
        source, total = self._cluster.entities[draft.source], self._total(draft.source)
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
            left_out = 0 if self.data.skew else stop - start - len(order.rows(start, stop))  # a skew has none of them
            held = (0, len(order.validation)) if self._phase.sets_rows_aside else None
            stream = replace(stream, left_out=left_out, held=held, holds_set_aside=held is not None)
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
        report, place, start, stop = self._document.report, (*draft.path, "rows"), stream.start, stream.stop
        last = self.data.training_stop(total or 0) if self._trains else total
        named = self._phase.spec.validation_rows
        if total and stop > total:
            report(place, _past_end(stop, label, total), f"stop at {last} or sooner")
        elif total and last is not None and stop > last:
            cause = f"rows from {last} on are held out, and this would train on them"
            report(place, cause, f"stop at {last} or sooner, or remove `holdout`")
        elif named and start < named[1] and named[0] < stop:
            cause = f"this trains on rows {start} to {stop}, and those from {named[0]} to {named[1]} are for validation"
            report(place, cause, "give the stream `rows` that leave them out")
        elif total and stream.rows <= 0:
            gap = f", after the {self.data.overlap} that share values with others" if self.data.overlap else ""
            report(
                draft.path,
                f"no row is left for {stream.source}{gap}",
                "change `holdout`, or use more data or fewer streams",
            )

    def _held(self, total: int | None, label: str) -> Range | None:
        phase = self._phase
        if self._validation:
            return 0, self._validation.data.rows or 0
        if (rows := phase.spec.validation_rows) and total and rows[1] > total:
            place = (*phase.path, "validation_rows")
            self._document.report(place, _past_end(rows[1], label, total), f"stop at {total}")
            return None
        if not rows and (not self.data.holdout or (total and self.data.held_from(total) == total)):
            fix = "set experiment.data.holdout, or this phase's `validation_rows` or `validation_data`"
            self._document.report((*phase.path, "validation"), "no rows are held out to validate on", fix)
        return rows or ((self.data.held_from(total), total) if total and self.data.holdout else None)


def _past_end(stop: int, label: str, total: int) -> str:
    return f"the rows end at {stop}, past the end of {label}, which has {total}"
