"""Where the spec itself sends the rows of a source's own file, or what is made of them, off that source's device."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.compiler.routes import Network
from orchestrator.domain.experiment import Experiment, Phase, Stream
from orchestrator.domain.topology import Entity, Topology, Worker
from orchestrator.wording import some

ROWS, ACTIVATIONS, BALLOTS = "rows", "activations", "ballots"
_CONTENTS = {ROWS: "the rows", ACTIVATIONS: "activations of the rows", BALLOTS: "answers and labels of the rows"}


@dataclass(frozen=True)
class Exposure:
    source: str
    device: str  # the source's
    content: str
    phases: list[str]
    workers: list[str]  # those that get it
    devices: list[str]  # theirs
    routers: list[str]  # all that it may cross, when others are down too

    def describe(self) -> str:
        if self.content == ACTIVATIONS:
            way = "over direct links without encryption"
        else:
            noun = "routers" if len(self.routers) > 1 else "router"
            way = f"and may cross the {noun} {some(self.routers)}"
        return (
            f"In {some(self.phases)}, {_CONTENTS[self.content]} of {self.source}'s own file leave {self.device}: "
            f"they go to {some(self.workers)} on {some(self.devices)}, {way}."
        )


@dataclass(frozen=True)
class _Transfer:
    content: str
    sender: str
    receiver: str


def find_exposures(topology: Topology, experiment: Experiment | None) -> list[Exposure]:
    """One that is the same in several phases is listed once."""
    if not experiment:
        return []
    network = Network(topology)
    workers = topology.workers()
    found: dict[tuple[str, str, tuple[str, ...], tuple[str, ...]], Exposure] = {}
    for phase in experiment.phases:
        counters = _vote_counters(phase, workers)
        for stream in phase.streams:
            source = topology.entities[stream.source]
            if not source.file:
                continue
            transfers = _transfers(topology, stream, workers, counters)
            for exposure in _exposures_of(source, transfers, topology, network):
                key = (source.name, exposure.content, tuple(exposure.workers), tuple(exposure.routers))
                found.setdefault(key, exposure).phases.append(phase.name)
    return list(found.values())


def _exposures_of(
    source: Entity, transfers: Iterator[_Transfer], topology: Topology, network: Network
) -> Iterator[Exposure]:
    """One for each content that leaves the source's device. Its `phases` are left for the caller to fill."""
    hosts = topology.hosts
    receivers: dict[str, list[str]] = {}  # by content
    crossed: dict[str, set[str]] = {}
    for transfer in transfers:
        sender = hosts[transfer.sender]
        receiver = hosts[transfer.receiver]
        routers: set[str] = set()
        if transfer.content != ACTIVATIONS and not topology.is_local(transfer.sender, transfer.receiver):
            routers = network.may_cross(sender, receiver)
        # What stays on the source's device takes no router, so a router means that it has left.
        if routers or {sender.device, receiver.device} != {source.device}:
            receivers.setdefault(transfer.content, []).append(transfer.receiver)
            crossed.setdefault(transfer.content, set()).update(routers)
    for content, names in receivers.items():
        yield Exposure(
            source=source.name,
            device=source.device,
            content=content,
            phases=[],
            workers=list(dict.fromkeys(names)),
            devices=list(dict.fromkeys(hosts[name].device for name in names)),
            routers=[router for router in network.neighbours if router in crossed[content]],
        )


def _transfers(
    topology: Topology, stream: Stream, workers: dict[str, Worker], counters: dict[str, str]
) -> Iterator[_Transfer]:
    for name in topology.receivers(stream.workers):
        yield _Transfer(ROWS, stream.source, name)
        group = workers[name].group
        if not group:
            continue
        if group.name in counters and counters[group.name] != name:
            yield _Transfer(BALLOTS, name, counters[group.name])
        if group.traits.is_staged:
            stages = topology.members[group.name]
            stage = stages.index(name)
            if stage > 0:
                yield _Transfer(ACTIVATIONS, stages[stage - 1], name)


def _vote_counters(phase: Phase, workers: dict[str, Worker]) -> dict[str, str]:
    """For each ensemble that votes in the phase, the member that gets the ballots: the first that a stream names."""
    counters: dict[str, str] = {}
    if phase.trains:
        return counters
    for stream in phase.streams:
        for name in stream.workers:
            group = workers[name].group
            if group and group.votes:
                counters.setdefault(group.name, name)
    return counters
