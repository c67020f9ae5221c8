"""Settle which rows each stream has, how often, and which are kept for validation."""

from orchestrator.compiler.data import Table
from orchestrator.formats.flow import Stream
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import Document, KeyPath

MAX_EPOCHS = 100_000
Range = tuple[int, int]


def settle_rows(
    cluster: Cluster, phase: PhaseDraft, table: Table, batch_size: int
) -> tuple[tuple[Stream, ...], Range | None]:
    document, data, total = cluster.document, table.data, table.rows or 0
    trains, held_from = phase.spec.type == "training", total - round(total * (data.holdout or 0))
    low, high = (0, held_from) if trains or not data.holdout else (held_from, total)
    sharers = sum(stream.rows is None for stream in phase.streams)
    shares = ((low + (high - low) * n // sharers, low + (high - low) * (n + 1) // sharers) for n in range(sharers))
    held = _held(document, phase, table, held_from) if phase.controls.validate else None
    streams = []
    for stream in phase.streams:
        start, stop = stream.rows or next(shares)
        if not _is_within(document, (*stream.path, "rows"), table, stop, held_from if trains else total):
            pass
        elif trains and data.holdout and stop > held_from:
            cause = f"rows from {held_from} on are held out, and this would train on them"
            document.report((*stream.path, "rows"), cause, f"stop at {held_from} or sooner, or remove `holdout`")
        elif held and start < held[1] and held[0] < stop:
            cause = f"this trains on rows {start} to {stop}, and those from {held[0]} to {held[1]} are for validation"
            document.report((*stream.path, "rows"), cause, "give the stream `rows` that leave them out")
        elif start == stop:
            cause = f"no row is left for {stream.source}: the phase has {high - low}"
            document.report(stream.path, cause, "change `holdout`, or use more data or fewer streams")
        batches, takers = max(1, -(-(stop - start) // batch_size)), len(stream.workers)
        takers = 1 if cluster.entities[stream.source].policy == "casting" else takers
        epochs = stream.epochs or _epochs_to_end(document, phase, batches, takers)
        streams.append(Stream(stream.source, stream.workers, start, stop, epochs))
    return tuple(streams), held


def _is_within(document: Document, path: KeyPath, table: Table, stop: int, most: int) -> bool:
    if table.rows and stop > table.rows:
        cause = f"the rows end at {stop}, past the end of {table.data.path}, which has {table.rows}"
        document.report(path, cause, f"stop at {most} or sooner")
    return not table.rows or stop <= table.rows


def _held(document: Document, phase: PhaseDraft, table: Table, held_from: int) -> Range | None:
    total = table.rows or 0
    if rows := phase.spec.validation_rows:
        return rows if _is_within(document, (*phase.path, "validation_rows"), table, rows[1], total) else None
    if held_from == total:
        fix = "set experiment.data.holdout, or this phase's `validation_rows`"
        document.report((*phase.path, "validation"), "no rows are held out to validate on", fix)
        return None
    return held_from, total


def _epochs_to_end(document: Document, phase: PhaseDraft, batches: int, takers: int) -> int:
    """For a phase that does not say: enough for its end trigger to fire."""
    if not (end := phase.controls.end):
        return 1
    limits = [each.max_epochs for each in (end, *end.any) if each.max_epochs]
    limits += [-(-each.max_iterations * takers // batches) for each in (end, *end.any) if each.max_iterations]
    if not limits or min(limits) > MAX_EPOCHS:
        cause = f"this might not fire in {MAX_EPOCHS:,} epochs" if limits else "this might never fire"
        document.report((*phase.path, "end"), cause, "give the phase `epochs`, as the most that it may take")
    return min(limits, default=1)
