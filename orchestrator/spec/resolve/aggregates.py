"""Check that a training phase gives a group's `aggregate` whole rounds to act on."""

from orchestrator.spec.cluster import PhaseDraft
from orchestrator.spec.document import Document
from orchestrator.spec.resolve.entities import Entities


def check_aggregates(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    if document.damaged(*phase.path, "rounds"):
        return
    workers = (entities.workers.get(name) for stream in phase.streams for name in stream.workers)
    for group in dict.fromkeys(worker.group for worker in workers if worker):
        # A group with `participants` is told the same for those.
        if group and group.aggregate and not group.participants and not group.draws_rounds(phase.spec.rounds):
            cause = f"{group.name} has an `aggregate`, and under `epochs` alone a round may hold just one update"
            document.report(phase.path, cause, "give the phase `rounds`, or the group `local_epochs`")
