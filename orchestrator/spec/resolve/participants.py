"""Check that a training phase feeds its groups with `participants` in a way that can be split among them."""

from orchestrator.domain.topology import Group
from orchestrator.spec.cluster import PhaseDraft, StreamDraft
from orchestrator.spec.document import Document
from orchestrator.spec.resolve.entities import Entities
from orchestrator.wording import some


def check_participants(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    feeding: dict[Group, list[StreamDraft]] = {}
    for stream in phase.streams:
        workers = (entities.workers[name] for name in stream.workers if name in entities.workers)
        for group in dict.fromkeys(worker.group for worker in workers):
            if group and group.participants:
                feeding.setdefault(group, []).append(stream)
    for group, streams in feeding.items():
        if not group.draws_rounds(phase.spec.rounds) and not document.damaged(*phase.path, "rounds"):
            cause = f"{group.name} has `participants`, who train when a round draws them"
            document.report(phase.path, cause, "give the phase `rounds` in place of `epochs`")
        if mistake := _stream_mistake(group, streams, entities):
            document.report(streams[-1].path, *mistake)


def _stream_mistake(group: Group, streams: list[StreamDraft], entities: Entities) -> tuple[str, str] | None:
    """Its cause and its fix."""
    sources = [entities.entities[stream.source] for stream in streams]
    first = sources[0]
    one_stream = f"write one stream for it, as in {{source: {first.name}, workers: {group.name}}}"
    if own := next((source for source in sources if source.file), None):
        cause = f"any member of {group.name} may run any participant, and the `file` of {own.name} stays on its device"
        return cause, "stream the experiment's data, or remove `participants` so that each member is one"
    if len(streams) > 1:
        cause = f"{some(each.name for each in sources)} feed {group.name}, whose `participants` split one stream's rows"
        return cause, one_stream
    if set(streams[0].workers) != set(entities.members[group.name]):
        return f"{group.name} has `participants`, so its stream must name all its members and nobody else", one_stream
    if first.policy == "casting":
        cause = f"{first.name} casts all its rows to everyone, and the `participants` of {group.name} each have a share"
        return cause, f"remove the `policy` of {first.name}"
    return None
