"""Check that streams bring rows that can be split among `participants`, or by a column."""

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


def check_id_columns(document: Document, phases: list[PhaseDraft], entities: Entities) -> None:
    """The column decides which rows can be held out, for all the phases on one `data`."""
    splitters = [phase for phase in phases if phase.spec.split.by and phase.spec.type == "training"]
    for phase in splitters:
        readers = [phase] if phase.spec.data else [each for each in phases if not each.spec.data]
        sources = (entities.entities[stream.source] for each in readers for stream in each.streams)
        first = next(each for each in readers if each in splitters).spec
        if own := next((source for source in sources if source.file), None):
            cause = f"this splits the experiment's file, and {own.name} reads its own `file` under the same `data`"
            document.report((*phase.path, "split"), cause, "remove `split`, or stream from sources without `file`")
        elif first.split.by != phase.spec.split.by:
            cause = f"phase {first.name} splits the same data by '{first.split.by}'"
            document.report((*phase.path, "split"), cause, "split both by one column")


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
