"""The epochs of streams in a phase that does not say: enough for its end trigger to fire."""

from dataclasses import replace

from orchestrator.domain.arithmetic import divide_up
from orchestrator.domain.experiment import Stream
from orchestrator.domain.topology import Group, target_of
from orchestrator.domain.triggers import Trigger
from orchestrator.spec.cluster import Cluster, PhaseDraft

MAX_EPOCHS = 100_000


def with_epochs(
    cluster: Cluster, phase: PhaseDraft, streams: tuple[Stream, ...], batch_size: int
) -> tuple[Stream, ...]:
    """Streams to the same weights get the same epochs, or the rows of the smaller would count more often."""
    end, workers = phase.controls.end, cluster.workers()
    unsaid = [stream for stream, draft in zip(streams, phase.streams, strict=True) if not draft.epochs]
    if not end or not unsaid or phase.spec.rounds:
        return streams
    needed: dict[str, int] = {}  # by the name of the weights
    for stream in unsaid:
        is_cast = cluster.entities[stream.source].policy == "casting"
        targets = 1 if is_cast else len({target_of(workers[name]) for name in stream.workers})
        batches = divide_up(stream.rows, batch_size) or MAX_EPOCHS  # A device's file may not be counted yet.
        for worker in (workers[name] for name in stream.workers):
            epochs = _epochs_to_end(end, batches, targets, worker.group)
            needed[worker.weights_name] = min(needed.get(worker.weights_name, epochs), epochs)
    if max(needed.values()) > MAX_EPOCHS:
        has_limit = any(part.max_epochs or part.max_iterations or part.max_rounds for part in (end, *end.any))
        cause = f"this might not fire in {MAX_EPOCHS:,} epochs" if has_limit else "this might never fire"
        cluster.document.report((*phase.path, "end"), cause, "give the phase `epochs`, as the most it may take")
    epochs_of = {each.source: max(needed[workers[name].weights_name] for name in each.workers) for each in unsaid}
    return tuple(replace(stream, epochs=epochs_of.get(stream.source, stream.epochs)) for stream in streams)


def _epochs_to_end(end: Trigger, batches: int, targets: int, group: Group | None) -> int:
    limits = []
    for part in (end, *end.any):
        if part.max_epochs:
            limits.append(part.max_epochs)
        if part.max_iterations:
            limits.append(divide_up(part.max_iterations * targets, batches))
        if part.max_rounds and group and group.local_epochs:
            limits.append(part.max_rounds * group.local_epochs)
        elif part.max_rounds and group:
            limits.append(divide_up(part.max_rounds * group.every * targets, batches))
    return min(limits, default=MAX_EPOCHS + 1)
