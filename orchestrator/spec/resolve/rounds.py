"""Check that a phase's `rounds`, its round triggers and its groups' `local_epochs` can act together."""

from orchestrator import strategies
from orchestrator.domain.strategy import traits_of
from orchestrator.domain.topology import Worker
from orchestrator.spec.cluster import PhaseDraft
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.entities import Entities


def check_rounds(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    """For a training phase."""
    if phase.spec.rounds and phase.spec.epochs:
        document.report((*phase.path, "rounds"), "`epochs` already says how long the phase is", "keep one of the two")
    checked: set[str] = set()
    for stream in phase.streams:
        for name in stream.workers:
            worker = entities.workers.get(name)
            if not worker or not (worker.group or entities.has_all_groups):
                continue  # A mistake that is already reported hides the worker, or may hide its group.
            team = worker.group.name if worker.group else worker.name
            if team not in checked:
                checked.add(team)
                _check_length(document, phase, worker, stream.epochs)
                _check_triggers(document, phase, worker)


def check_source_epochs(document: Document, phases: list[PhaseDraft], entities: Entities) -> None:
    """Refuse a source's `epochs` if `rounds` takes their place, and no other phase goes by them.

    The sources on a counted device share one key, which acts if any of them uses it.
    """
    replaced: dict[KeyPath, str] = {}  # a phase with rounds, by the source's place in the spec
    used: set[KeyPath] = set()
    for phase in phases:
        for stream in phase.streams:
            if phase.spec.type != "training" or not entities.entities[stream.source].epochs:
                continue
            origin = entities.origins[stream.source]
            if phase.spec.rounds:
                replaced.setdefault(origin, phase.spec.name)
            elif not phase.spec.epochs:
                used.add(origin)
    for origin, name in replaced.items():
        if origin not in used:
            cause = f"`rounds` says how long the phase {name} is, and no other phase goes by this"
            document.report((*origin, "epochs"), cause, "remove it")


def _check_length(document: Document, phase: PhaseDraft, worker: Worker, epochs: int | None) -> None:
    group = worker.group
    place = (*phase.path, "rounds")
    if document.damaged(*place):
        return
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
    if not worker.model.has_module:
        why = f"{worker.name} runs a task without layers"
    elif not worker.group:
        why = f"{worker.name} trains alone"
    elif worker.group.votes:
        why = f"the {worker.group.strategy} {worker.group.name} shares no weights"
    else:
        return
    for key, trigger in phase.controls.by_key().items():
        if trigger.counts_rounds and getattr(phase.spec, key):
            cause = f"this counts rounds, and {why}, so it has none"
            document.report((*phase.path, key), cause, "count epochs or iterations")
