"""Whether a run can start while some entities or workers are away, by its groups' `min_members`."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from orchestrator.compiler.routes import Network
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Group, Topology
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.wording import count, some


@dataclass(frozen=True)
class Attendance:
    away: frozenset[str]  # the entities and workers that are not ready, and those cut off from the main server
    workers: tuple[str, ...]  # those that some phase has to go without
    shortfall: str | None  # why the run cannot start so, if it cannot


class Quorum:
    def __init__(self, cluster: Cluster, topology: Topology) -> None:
        self._cluster = cluster
        self._topology = topology
        self._workers = topology.workers()
        self._groups = {worker.group.name: worker.group for worker in self._workers.values() if worker.group}
        self._minimums = {name: group.min_members for name, group in self._groups.items() if group.min_members}

    @property
    def needs_all(self) -> bool:
        return not self._minimums

    def workers_in_phases(self) -> set[str]:
        """No other worker matters to the run."""
        names: set[str] = set()
        for phase in self._cluster.phases:
            names.update(self._streamed(phase))
            for group in self._groups_in(phase):
                names.update(self._topology.members[group.name], group.servers)
        return names

    def can_spare(self, devices: Collection[str]) -> bool:
        states = {name: "unreachable" for name, entity in self._topology.entities.items() if entity.device in devices}
        return not self.needs_all and not self.attendance(states).shortfall

    def attendance(self, states: Mapping[str, str]) -> Attendance:
        """`states` has the state of each entity or worker that is not ready."""
        if states and self.needs_all:
            return Attendance(frozenset(states), (), "it needs every entity")
        return self._attendance(states, self._minimums)

    def advice(self, states: Mapping[str, str]) -> str | None:
        """What `min_members` has to do with a refusal, if anything."""
        tolerant = [name for name, group in self._groups.items() if group.traits.tolerates_absence]
        lenient = self._attendance(states, dict.fromkeys(tolerant, 1))
        if lenient.shortfall or not lenient.workers:
            return None
        touched = dict.fromkeys(group.name for name in lenient.workers if (group := self._workers[name].group))
        if strict := [f"`groups.{name}.min_members`" for name in touched if name not in self._minimums]:
            return f"To start without {some(lenient.workers)}, set {some(strict)}"
        return self._attendance(states, self._minimums).shortfall

    def with_servers_moved(self, away: Collection[str]) -> Topology:
        """A server that is beside a member by default moves in with one that is there."""
        topology = self._topology
        hosted = {name: list(entity.workers) for name, entity in topology.entities.items()}
        for group in (self._groups[name] for name in self._minimums):
            homes = itertools.cycle(self._new_homes(group, away))
            for server, home in zip(self._absent_servers(group, away), homes, strict=False):
                hosted[topology.hosts[server].name].remove(self._workers[server])
                hosted[home].append(self._workers[server])
        entities = {name: replace(entity, workers=tuple(hosted[name])) for name, entity in topology.entities.items()}
        return topology if entities == topology.entities else replace(topology, entities=entities)

    def _attendance(self, states: Mapping[str, str], minimums: Mapping[str, int]) -> Attendance:
        away = self._away(states)
        if servers := [name for name in (MAIN_SERVER, API_SERVER) if name in away]:
            return Attendance(away, (), f"it needs {some(servers)}")
        missing: dict[str, None] = {}
        for phase in self._cluster.phases:
            in_phase = self._missing(phase, away)
            if shortfall := self._shortfall(phase, in_phase, away, minimums):
                return Attendance(away, (), shortfall)
            missing |= dict.fromkeys(in_phase)
        return Attendance(away, tuple(missing), None)

    def _away(self, states: Mapping[str, str]) -> frozenset[str]:
        """A `waiting` router works, but a link that it dials is down. If it dials only one, that tells which."""
        if not states:
            return frozenset()
        entities = self._topology.entities
        waiting = [each.name for each in self._topology.of_kind("router") if states.get(each.name) == "waiting"]
        down = states.keys() - waiting
        broken = [frozenset([name, *entities[name].routers]) for name in waiting if len(entities[name].routers) == 1]
        return frozenset(down | Network(self._topology).cut_off(down, broken))

    def _streamed(self, phase: PhaseDraft) -> list[str]:
        return self._topology.receivers(name for stream in phase.streams for name in stream.workers)

    def _groups_in(self, phase: PhaseDraft) -> list[Group]:
        groups = (self._workers[name].group for name in self._streamed(phase))
        return list({group.name: group for group in groups if group}.values())

    def _missing(self, phase: PhaseDraft, away: frozenset[str]) -> list[str]:
        """The phase's workers that are away, or one of whose sources is."""
        members = [member for group in self._groups_in(phase) for member in self._topology.members[group.name]]
        unfed = {name for stream in phase.streams if stream.source in away for name in stream.workers}
        workers = dict.fromkeys([*self._streamed(phase), *members])
        return [name for name in workers if name in unfed or self._is_away(name, away)]

    def _is_away(self, worker: str, away: Collection[str]) -> bool:
        return worker in away or self._topology.hosts[worker].name in away

    def _absent_servers(self, group: Group, away: Collection[str]) -> list[str]:
        return [server for server in group.servers if self._is_away(server, away)]

    def _new_homes(self, group: Group, away: Collection[str]) -> list[str]:
        """The clients that the group's absent servers may move to."""
        if self._has_fixed_servers(group):
            return []
        hosts = self._topology.hosts
        former = {hosts[server].name for server in self._absent_servers(group, away)}
        present = (member for member in self._topology.members[group.name] if not self._is_away(member, away))
        return [client for client in dict.fromkeys(hosts[member].name for member in present) if client not in former]

    def _shortfall(
        self, phase: PhaseDraft, missing: list[str], away: frozenset[str], minimums: Mapping[str, int]
    ) -> str | None:
        for name in missing:
            group = self._workers[name].group
            if not group or group.name not in minimums:
                return f"phase {phase.spec.name} needs {name}"
        streamed = set(self._streamed(phase))
        for group in self._groups_in(phase):
            members = self._topology.members[group.name]
            present = set(members).difference(missing)
            # `--without` may have left the group fewer members than it asks for.
            needed = min(minimums.get(group.name, len(members)), len(members))
            if len(present) < needed:
                return f"{group.name} has {count(len(present), 'member')} ready, and its `min_members` is {needed}"
            if streamed.intersection(members) and not present & streamed:
                return f"phase {phase.spec.name} feeds no member of {group.name} that is ready"
            servers = self._absent_servers(group, away)
            if servers and not (group.name in minimums and self._new_homes(group, away)):
                return f"{group.name} needs {some(servers)}"
        return None

    def _has_fixed_servers(self, group: Group) -> bool:
        """A server sees every member's updates, so one that the spec has placed stays where it is."""
        return self._cluster.document.has(("groups", group.name, "server"))
