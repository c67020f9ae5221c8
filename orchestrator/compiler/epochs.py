"""The epochs of streams in a phase that does not say: enough for its end trigger to fire."""

from dataclasses import replace

from orchestrator.domain.experiment import Stream
from orchestrator.domain.topology import target_of
from orchestrator.domain.triggers import Trigger
from orchestrator.spec.cluster import Cluster, PhaseDraft

MAX_EPOCHS = 100_000


def with_epochs(
    cluster: Cluster, phase: PhaseDraft, streams: tuple[Stream, ...], batch_size: int
) -> tuple[Stream, ...]:
    """Streams to the same weights get the same epochs, or the rows of the smaller would count more often."""
    end, workers = phase.controls.end, cluster.workers()
    unsaid = [stream for stream, draft in zip(streams, phase.streams, strict=True) if not draft.epochs]
    if not end or not unsaid:
        return streams
    needed: dict[str, int] = {}  # by the name of the weights
    for stream in unsaid:
        targets = len({target_of(workers[name]) for name in stream.workers})
        batches = -(-stream.rows // batch_size) or MAX_EPOCHS  # a device's file may not be counted yet
        epochs = _epochs_to_end(end, batches, 1 if cluster.entities[stream.source].policy == "casting" else targets)
        for name in {workers[name].weights_name for name in stream.workers}:
            needed[name] = min(needed.get(name, epochs), epochs)
    if max(needed.values()) > MAX_EPOCHS:
        has_limit = any(part.max_epochs or part.max_iterations for part in (end, *end.any))
        cause = f"this might not fire in {MAX_EPOCHS:,} epochs" if has_limit else "this might never fire"
        cluster.document.report((*phase.path, "end"), cause, "give the phase `epochs`, as the most it may take")
    epochs_of = {each.source: max(needed[workers[name].weights_name] for name in each.workers) for each in unsaid}
    return tuple(replace(stream, epochs=epochs_of.get(stream.source, stream.epochs)) for stream in streams)


def _epochs_to_end(end: Trigger, batches: int, targets: int) -> int:
    limits = [part.max_epochs for part in (end, *end.any) if part.max_epochs]
    limits += [-(-part.max_iterations * targets // batches) for part in (end, *end.any) if part.max_iterations]
    return min(limits, default=MAX_EPOCHS + 1)
