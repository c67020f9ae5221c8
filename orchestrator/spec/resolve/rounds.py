"""Check that a phase's `rounds`, its round triggers and its groups' `local_epochs` can act together."""

from orchestrator import strategies
from orchestrator.domain.strategy import traits_of
from orchestrator.domain.topology import Worker
from orchestrator.spec.cluster import PhaseDraft
from orchestrator.spec.document import Document


def check_rounds(document: Document, phase: PhaseDraft, workers: dict[str, Worker]) -> None:
    """For a training phase."""
    if phase.spec.rounds and phase.spec.epochs:
        document.report((*phase.path, "rounds"), "`epochs` already says how long the phase is", "keep one of the two")
    checked: set[str] = set()
    for stream in phase.streams:
        for worker in (workers[name] for name in stream.workers if name in workers):
            team = worker.group.name if worker.group else worker.name
            if team not in checked:
                checked.add(team)
                _check_length(document, phase, worker, stream.epochs)
                _check_triggers(document, phase, worker)


def _check_length(document: Document, phase: PhaseDraft, worker: Worker, epochs: int | None) -> None:
    group, place = worker.group, (*phase.path, "rounds")
    if phase.spec.rounds:
        if not group or not group.traits.samples_rounds:
            takers = " or ".join(name for name in strategies.NAMES if traits_of(name).samples_rounds)
            who = f"{group.name} uses {group.strategy}" if group else f"{worker.name} is in no group"
            document.report(place, f"this is for groups that use {takers}, and {who}", "use `epochs` for it")
        elif not worker.model.has_module:
            cause = f"{worker.model.name} is a task without layers, which has no weights to average"
            document.report(place, cause, "use `epochs`")
    elif group and group.traits.needs_rounds:
        cause = f"{group.name} uses {group.strategy}, whose members do not get through their rows together"
        document.report(phase.path, cause, "give the phase `rounds` in place of `epochs`")
    elif group and group.local_epochs and epochs and epochs % group.local_epochs:
        cause = f"{epochs} epochs are no whole number of {group.name}'s rounds, which take {group.local_epochs} each"
        document.report((*phase.path, "epochs"), cause, "give the phase `rounds` in their place")


def _check_triggers(document: Document, phase: PhaseDraft, worker: Worker) -> None:
    if worker.group and not worker.group.votes and worker.model.has_module:
        return
    why = "trains alone" if worker.model.has_module else "runs a task without layers"
    for key, trigger in phase.controls.by_key().items():
        if trigger.counts_rounds and getattr(phase.spec, key):
            cause = f"this counts rounds, and {worker.name} {why}, so it has none"
            document.report((*phase.path, key), cause, "count epochs or iterations")
