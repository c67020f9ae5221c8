"""Which rows each member fetches beside its stream: to validate on, and to measure."""

import itertools

from orchestrator.domain.experiment import Phase, Stream
from orchestrator.protocol.orders import RowRequest
from orchestrator.protocol.reports import ParticipantRows
from orchestrator.runtime.server.teams import Team
from orchestrator.statistics import whole_blocks


def rows_to_validate(phase: Phase, team: Team, present: list[str]) -> dict[str, tuple[RowRequest, ...]]:
    """At a check all members have the same weights, so those that one file feeds split its rows among them."""
    streams = {stream.source: stream for stream in phase.streams}
    readers: dict[str | None, dict[str, str]] = {}  # for each file, its members, each with a source to ask
    for name in sorted(present, key=team.members.index):  # With personal tensors, it matters who scores which rows.
        for source in team.lanes[name]:
            if streams[source].held:
                file = _validation_file(phase, streams[source])
                readers.setdefault(file, {}).setdefault(name, source)
    requests: dict[str, tuple[RowRequest, ...]] = dict.fromkeys(present, ())
    for sources in readers.values():
        for place, (name, source) in enumerate(sources.items()):
            start, stop = streams[source].held or (0, 0)
            first, step = (0, 1) if team.is_staged else (place, len(sources))
            requests[name] += (RowRequest(source, "validation", 0, stop - start, first, step),)
    return requests


def unvalidated(phase: Phase, team: Team, present: list[str]) -> list[str]:
    """The absent members that alone could score some file's rows, or whose personal tensors would have scored some."""
    if team.group and team.group.personal:
        return [name for name in team.members if name not in present and team.lanes[name]]
    files = {stream.source: _validation_file(phase, stream) for stream in phase.streams if stream.held}
    covered = {files[source] for name in present for source in team.lanes[name] if source in files}
    return [
        name for name in team.members if any(files[each] not in covered for each in team.lanes[name] if each in files)
    ]


def dealt_rows(phase: Phase, team: Team, member: str, numbers: range, batch_size: int) -> ParticipantRows:
    """The validation's batches go to a population's participants in turn, as they would to so many members."""
    [stream] = (stream for stream in phase.streams if member in stream.workers)
    start, stop = stream.held or (0, 0)
    dealt_to = itertools.takewhile(lambda number: number * batch_size < stop - start, numbers)
    spans = tuple((number, number * batch_size, stop - start) for number in dealt_to)
    return ParticipantRows(stream.source, "validation", spans, step=len(stream.shares))


def own_rows(phase: Phase, team: Team, numbers: dict[str, range]) -> dict[str, ParticipantRows]:
    """For each of these members, the held-out rows of its participants."""
    requests = dict.fromkeys(numbers, ParticipantRows())
    for stream in phase.streams:
        cuts = [0, *itertools.accumulate(stream.own_shares)]
        for place, name in enumerate(stream.workers):
            if name in numbers:
                shares = ((number, number if team.population else place) for number in numbers[name])
                spans = ((number, cuts[share], cuts[share + 1]) for number, share in shares if stream.own_shares[share])
                requests[name] = ParticipantRows(stream.source, "own", tuple(spans))
    return requests


def _validation_file(phase: Phase, stream: Stream) -> str | None:
    """The source's name if its validation rows are from a file of its own."""
    return stream.source if stream.own_rows and not phase.validation_file else None


def rows_to_measure(
    phase: Phase, team: Team, name: str, present: list[str], pieces: dict[str, str]
) -> list[RowRequest]:
    """A member that keeps a share sees no other. Members that take turns split the rows among them."""
    streams = {stream.source: stream for stream in phase.streams}
    requests = []
    for source, lane in team.lanes[name].items():
        stream, rows = streams[source], lane.schedule.share(lane.targets[0])
        sharers = [each for each in present if source in team.lanes[each]]
        if stream.own_rows:  # Its statistics are told of whole blocks only, so one member measures those.
            if name == sharers[0] and f"{phase.name}/{source}/statistics" in pieces:
                requests.append(RowRequest(source, "statistics", 0, len(whole_blocks(stream.start, stream.stop))))
        elif lane.schedule.shares and not (team.is_staged or team.is_pooled):
            requests.append(RowRequest(source, "training", rows.start, rows.stop))
        else:
            requests.append(RowRequest(source, "training", rows.start, rows.stop, sharers.index(name), len(sharers)))
    return requests
