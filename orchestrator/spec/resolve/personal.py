"""Check that a prediction asks only those for answers who have personal tensors to give them with."""

from orchestrator.spec.cluster import PhaseDraft
from orchestrator.spec.document import Document
from orchestrator.spec.resolve.entities import Entities


def check_personal_prediction(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    for stream in phase.streams:
        for name in stream.workers:
            worker = entities.workers.get(name)
            if worker and worker.group and worker.group.personal and worker.is_server:
                cause = f"{name} never gets the `personal` tensors of {worker.group.name}, so it cannot predict"
                document.report(stream.path, cause, f"stream to {worker.group.name}, or to some of its members")
