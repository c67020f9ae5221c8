"""Settle which rows each stream has, how often, and which are kept for validation."""

from dataclasses import replace

from orchestrator.compiler.data import Opened
from orchestrator.formats.flow import Skew, Stream
from orchestrator.spec.cluster import Cluster, PhaseDraft, StreamDraft
from orchestrator.spec.experiment_schema import ExperimentSpec

MAX_EPOCHS = 100_000
Range = tuple[int, int]


class Rows:
    """Mistakes are added to the cluster's."""

    def __init__(
        self,
        cluster: Cluster,
        spec: ExperimentSpec,
        phase: PhaseDraft,
        opened: Opened,
        may_mix: bool,
        validation: Opened | None,
    ) -> None:
        """`may_mix` if no phase counts rows of this data in the file's order."""
        self._cluster, self._spec, self._phase, self._opened = cluster, spec, phase, opened
        self._document, self._trains, self.data = cluster.document, phase.spec.type == "training", opened.data
        self._workers, self._validation = cluster.workers(), validation
        self._sharers = [
            each.source for each in phase.streams if not each.rows and not cluster.entities[each.source].file
        ]
        if self._trains and len(self._sharers) > 1 and may_mix and self.data.shuffle:
            self.data = replace(self.data, is_mixed=True)  # or rows sorted by class would give each stream its own
        low, high = self._own_part(self.data.rows or 0)
        count = len(self._sharers)
        self._shares = [(low + (high - low) * n // count, low + (high - low) * (n + 1) // count) for n in range(count)]
        if phase.spec.split.dirichlet:
            self._skew(phase.spec.split.dirichlet, high, may_mix)

    def streams(self) -> tuple[Stream, ...]:
        shares = dict(zip(self._sharers, self._shares, strict=True))
        return tuple(self._stream(stream, shares.get(stream.source)) for stream in self._phase.streams)

    def _held_from(self, total: int) -> int:
        return total - round(total * (self.data.holdout or 0))

    def _own_part(self, total: int) -> Range:
        return (0, self._held_from(total)) if self._trains or not self.data.holdout else (self._held_from(total), total)

    def _skew(self, alpha: float, rows: int, may_mix: bool) -> None:
        place, dataset = (*self._phase.path, "split"), self._opened.datasets.get(None)
        if (
            len(self._sharers) < 2
            or len(self._sharers) < len(self._phase.streams)
            or not (may_mix or self.data.holdout)
        ):
            cause = "this splits the experiment's rows among several streams that name no rows of their own"
            self._document.report(place, cause, "give each worker a source, as with `paired: true`, and remove `rows`")
        elif not self.data.classes:
            self._document.report(place, "the data has no classes to skew", "use `split: even`")
        elif dataset:
            from orchestrator.datasets.pieces import PreparedData  # NumPy is slow to import

            self.data = replace(self.data, is_mixed=True, skew=Skew(alpha, len(self._sharers), rows))
            if not (shares := PreparedData(dataset, self.data, self._spec.seed).order.shares):
                self._document.report(place, "some stream would get no row", "raise `dirichlet`, or use fewer streams")
            self._shares = shares or self._shares

    def _stream(self, stream: StreamDraft, share: Range | None) -> Stream:
        report, source, place = self._document.report, self._cluster.entities[stream.source], (*stream.path, "rows")
        own = self._opened.datasets.get(source.name) if source.file else None
        total, label = (own.rows if own else None, source.file) if source.file else (self.data.rows, self.data.path)
        start, stop = stream.rows or share or self._own_part(total or 0)
        held_from, held = (
            self._held_from(total or 0),
            self._held(total, label) if self._phase.controls.validate else None,
        )
        if total and stop > total:
            report(place, _past_end(stop, label, total), f"stop at {held_from if self._trains else total} or sooner")
        elif total and self._trains and self.data.holdout and stop > held_from:
            cause = f"rows from {held_from} on are held out, and this would train on them"
            report(place, cause, f"stop at {held_from} or sooner, or remove `holdout`")
        elif held and not self._validation and start < held[1] and held[0] < stop:
            cause = f"this trains on rows {start} to {stop}, and those from {held[0]} to {held[1]} are for validation"
            report(place, cause, "give the stream `rows` that leave them out")
        elif total and start == stop:
            report(
                stream.path,
                f"no row is left for {stream.source}",
                "change `holdout`, or use more data or fewer streams",
            )
        batches = -(-(stop - start) // self._spec.batch_size) or MAX_EPOCHS  # a device's file may not be counted yet
        groups = {name: self._workers[name].group for name in stream.workers}
        takers = {group.name if group and group.strategy == "pipeline" else name for name, group in groups.items()}
        epochs = stream.epochs or self._epochs_to_end(batches, 1 if source.policy == "casting" else len(takers))
        is_shuffled = self._trains and self.data.shuffle
        return Stream(stream.source, stream.workers, start, stop, epochs, is_shuffled, held, own.rows if own else None)

    def _held(self, total: int | None, label: str | None) -> Range | None:
        phase = self._phase
        if self._validation:
            return 0, self._validation.data.rows or 0
        if (rows := phase.spec.validation_rows) and total and rows[1] > total:
            self._document.report(
                (*phase.path, "validation_rows"), _past_end(rows[1], label, total), f"stop at {total}"
            )
            return None
        if not rows and (not self.data.holdout or (total and self._held_from(total) == total)):
            fix = "set experiment.data.holdout, or this phase's `validation_rows` or `validation_data`"
            self._document.report((*phase.path, "validation"), "no rows are held out to validate on", fix)
        return rows or ((self._held_from(total), total) if total and self.data.holdout else None)

    def _epochs_to_end(self, batches: int, takers: int) -> int:
        """For a phase that does not say: enough for its end trigger to fire."""
        if not (end := self._phase.controls.end):
            return 1
        limits = [each.max_epochs for each in (end, *end.any) if each.max_epochs]
        limits += [-(-each.max_iterations * takers // batches) for each in (end, *end.any) if each.max_iterations]
        if not limits or min(limits) > MAX_EPOCHS:
            cause = f"this might not fire in {MAX_EPOCHS:,} epochs" if limits else "this might never fire"
            self._document.report((*self._phase.path, "end"), cause, "give the phase `epochs`, as the most it may take")
        return min(limits, default=1)


def _past_end(stop: int, label: str | None, total: int) -> str:
    return f"the rows end at {stop}, past the end of {label}, which has {total}"
