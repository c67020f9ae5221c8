"""The cluster that is left without some of its devices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Entity, Worker
from orchestrator.errors import UsageError
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import suggest
from orchestrator.spec.resolve.network import check_paths


def split_names(names: Sequence[str]) -> list[str]:
    """Each of the names may list several, with commas. One string is taken for one such list."""
    if isinstance(names, str):
        names = [names]
    return [part.strip() for name in names for part in name.split(",")]


def find_devices(cluster: Cluster, names: Sequence[str]) -> tuple[str, ...]:
    found = []
    for name in split_names(names):
        devices = cluster.devices_named(name)
        if not devices:
            raise UsageError(f"there is no device '{name}': {suggest(name, cluster.devices, '')}")
        found += devices
    return tuple(dict.fromkeys(found))


def leave_out(cluster: Cluster, gone: tuple[str, ...], must_work: bool) -> Cluster:
    """Unless what is left `must_work`, only the devices are dropped. That is enough for a verb such as `down`."""

    def refuse(cause: str) -> NoReturn:
        raise UsageError(f"the cluster cannot do without {', '.join(gone)}: {cause}. Restore that, or change the spec.")

    devices = {name: device for name, device in cluster.devices.items() if name not in gone}
    if cluster.problems or not must_work:  # The spec's mistakes are reported by the verbs that they matter to.
        return replace(cluster, devices=devices, left_out=gone)
    kept = {name: entity for name, entity in cluster.entities.items() if entity.device not in gone}
    for server in (MAIN_SERVER, API_SERVER):
        if server not in kept:
            refuse(f"{server} runs on {cluster.entities[server].device}")
    for name, entity in kept.items():
        routers = tuple(router for router in entity.routers if router in kept)
        if entity.kind != "router" and not routers:
            refuse(f"{name} would have no router")
        kept[name] = replace(entity, routers=routers)
    reduced = replace(cluster, devices=devices, left_out=gone, entities=_with_servers_moved(kept, cluster))
    check_paths(reduced)
    if reduced.problems:
        refuse(reduced.problems[0].cause)
    phases = tuple(_narrowed(phase, reduced, cluster) for phase in cluster.phases)
    for phase in phases:
        if not phase.streams:
            refuse(f"the phase {phase.spec.name} would have no stream")
    return replace(reduced, phases=phases)


def _with_servers_moved(kept: dict[str, Entity], whole: Cluster) -> dict[str, Entity]:
    """A group's server whose client is gone moves to the first client that still has a member.

    The server of a group with no member left is dropped, and so is a client that then hosts nothing.
    """
    first_client: dict[str, str] = {}  # by group
    for name, entity in kept.items():
        for worker in entity.workers:
            if worker.group and not worker.is_server:
                first_client.setdefault(worker.group.name, name)
    hosted: dict[str, list[Worker]] = {}
    for name, entity in kept.items():
        hosted[name] = [worker for worker in entity.workers if not worker.group or worker.group.name in first_client]
    for name, entity in whole.entities.items():
        if name in kept:
            continue
        for worker in entity.workers:
            if worker.is_server and worker.group and worker.group.name in first_client:
                hosted[first_client[worker.group.name]].append(worker)
    return {
        name: replace(entity, workers=tuple(hosted[name]))
        for name, entity in kept.items()
        if hosted[name] or entity.kind != "client"
    }


def _narrowed(phase: PhaseDraft, reduced: Cluster, whole: Cluster) -> PhaseDraft:
    """The phase without lost sources and workers. Rows that its streams share go to the streams that are left."""
    workers = reduced.workers()
    streams = []
    absent = []
    for stream in phase.streams:
        fed = tuple(name for name in stream.workers if name in workers)
        if fed and stream.source in reduced.entities:
            streams.append(replace(stream, workers=fed))
            continue
        has_own_file = bool(whole.entities[stream.source].file)
        if not has_own_file:
            absent.append(stream)
        if stream.rows or has_own_file:
            whole.document.notes.append(f"phase {phase.spec.name} goes without the rows of {stream.source}")
    return replace(phase, streams=tuple(streams), absent=tuple(absent), is_narrowed=tuple(streams) != phase.streams)
