"""The cluster that is left without some of its devices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Entity
from orchestrator.errors import UsageError
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import suggest
from orchestrator.spec.resolve.network import check_paths


def split_names(names: Sequence[str]) -> list[str]:
    return [part.strip() for name in ([names] if isinstance(names, str) else names) for part in name.split(",")]


def find_devices(cluster: Cluster, names: Sequence[str]) -> tuple[str, ...]:
    names = split_names(names)
    for name in (each for each in names if not cluster.devices_named(each)):
        raise UsageError(f"there is no device '{name}': {suggest(name, cluster.devices, '')}")
    return tuple(dict.fromkeys(device for name in names for device in cluster.devices_named(name)))


def leave_out(cluster: Cluster, gone: tuple[str, ...], must_work: bool) -> Cluster:
    def refuse(cause: str) -> NoReturn:
        raise UsageError(f"the cluster cannot do without {', '.join(gone)}: {cause}. Restore that, or change the spec.")

    devices = {name: device for name, device in cluster.devices.items() if name not in gone}
    if cluster.problems or not must_work:  # mistakes are reported by the verbs that they matter to
        return replace(cluster, devices=devices, left_out=gone)
    kept = {name: entity for name, entity in cluster.entities.items() if entity.device not in gone}
    for name in (each for each in (MAIN_SERVER, API_SERVER) if each not in kept):
        refuse(f"{name} runs on {cluster.entities[name].device}")
    for name, entity in kept.items():
        kept[name] = replace(entity, routers=tuple(router for router in entity.routers if router in kept))
        if entity.kind != "router" and not kept[name].routers:
            refuse(f"{name} would have no router")
    reduced = replace(cluster, devices=devices, left_out=gone, entities=_rehoused(kept, cluster))
    check_paths(reduced)
    for problem in reduced.problems:
        refuse(problem.cause)
    phases = tuple(_narrowed(phase, reduced, cluster) for phase in cluster.phases)
    for phase in (each for each in phases if not each.streams):
        refuse(f"the phase {phase.spec.name} would have no stream")
    return replace(reduced, phases=phases)


def _rehoused(kept: dict[str, Entity], whole: Cluster) -> dict[str, Entity]:
    """A group's server whose client is gone moves in with the first member that is left."""
    hosted = {name: list(entity.workers) for name, entity in kept.items()}
    homes: dict[str, str] = {}
    for name, workers in hosted.items():
        homes = {each.group.name: name for each in workers if each.group and not each.is_server} | homes
    for entity in (each for each in whole.entities.values() if each.name not in kept):
        for server in (each for each in entity.workers if each.is_server):
            if server.group and server.group.name in homes:
                hosted[homes[server.group.name]].append(server)
    live = {name: tuple(x for x in workers if not x.group or x.group.name in homes) for name, workers in hosted.items()}
    return {name: replace(x, workers=live[name]) for name, x in kept.items() if live[name] or x.kind != "client"}


def _narrowed(phase: PhaseDraft, reduced: Cluster, whole: Cluster) -> PhaseDraft:
    """Rows that streams share go to those that are left."""
    workers, streams, absent = reduced.workers(), [], []
    for stream in phase.streams:
        fed = tuple(name for name in stream.workers if name in workers)
        if fed and stream.source in reduced.entities:
            streams.append(replace(stream, workers=fed))
            continue
        if not whole.entities[stream.source].file:
            absent.append(stream)
        if stream.rows or whole.entities[stream.source].file:
            whole.document.notes.append(f"phase {phase.spec.name} goes without the rows of {stream.source}")
    return replace(phase, streams=tuple(streams), absent=tuple(absent), is_narrowed=tuple(streams) != phase.streams)
