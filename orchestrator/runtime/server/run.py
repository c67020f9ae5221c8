"""What the main server holds for the length of a run."""

import itertools
import logging
from typing import Any, NamedTuple

from orchestrator.domain.experiment import Phase
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.tensor_files import weights_in
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.server.checkpoint import Checkpoint
from orchestrator.runtime.transport.conversation import Traffic
from orchestrator.runtime.transport.network import zenoh_id
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.transport.window import CHUNK

TRAFFIC = ("messages", "batches", "bytes")


class Unsent(NamedTuple):
    name: str
    content: bytes


class Run:
    def __init__(self, host: Host, api: Membership, request: dict[str, Any]) -> None:
        self._api = api
        self.topology = read_topology(request["dc"], request["conn"])
        self.experiment = read_exp(request["exp"])
        self.pieces: dict[str, str] = request["pieces"]  # by `phase/source`, and by `phase` for its held-out rows
        self._fits: dict[str, dict[str, Any]] = request["fits"]  # what each model needs to know of the training rows
        self.workers = self.topology.workers()
        self.weights = {team: weights_in(host.piece(name).read_bytes()) for team, name in request["weights"].items()}
        # The latest of each team, in the phase in progress.
        self.checkpoints = {
            team: Checkpoint.read(host.piece(name).read_bytes()) for team, name in request["checkpoints"].items()
        }
        self.unsent: dict[str, Unsent] = {}  # each team's automatic checkpoint, if it is newer than any that was stored
        self.latest_files: dict[str, str] = {}  # each team's automatic checkpoint that was stored
        self.labels, self._hosts = {}, dict[str, str]()
        for entity in self.topology.entities.values():
            self.labels[entity.name] = f"{entity.kind} {entity.name} on {entity.device}"
            for worker in entity.workers:
                self.labels[worker.name] = f"{worker.name} (client {entity.name} on {entity.device})"
                self._hosts[worker.name] = entity.name
        self._routers = {zenoh_id(router.name): router.name for router in self.topology.of_kind("router")}
        groups = (worker.group.name for worker in self.workers.values() if worker.group)
        self.record: dict[str, Any] = {
            "phases": [],
            "routers": {name: dict.fromkeys(TRAFFIC, 0) for name in self._routers.values()},
            "links": (request["record"] or {}).get("links", []),
            "groups": {name: {"rounds": 0, "dropped": 0} for name in groups},
        }
        self._links: dict[frozenset[str], dict[str, Any]] = {frozenset(x["between"]): x for x in self.record["links"]}
        if earlier := request["record"]:
            self.record["routers"] |= earlier["routers"]
            for phase in earlier["phases"]:
                self.add_phase(phase)

    def add_phase(self, figures: dict[str, Any]) -> None:
        self.record["phases"].append(figures)
        for name, group in figures["groups"].items():
            for key in ("rounds", "dropped"):
                self.record["groups"][name][key] += group[key]

    def store(self, name: str, content: bytes, replaces: str | None = None) -> None:
        """A slow link holds up the training, so that large files do not pile up in memory."""
        self.tell("file", content, name=name, replaces=replaces)
        if len(content) > CHUNK:
            self._api.await_delivery(self._api.leader)

    def send_latest(self, team: str) -> None:
        name, content = self.unsent.pop(team)
        if name != (replaced := self.latest_files.get(team)):
            self.latest_files[team] = name
            self.store(name, content, replaced)

    def saved_iterations(self) -> int:
        """It grows whenever a team gets past a checkpoint that it had not reached before."""
        return sum(checkpoint.moment.iteration for checkpoint in self.checkpoints.values())

    def fit(self, phase: Phase, name: str) -> dict[str, Any]:
        """A member without a stream goes by its group's."""
        worker = self.workers[name]
        sharers = (each for each in self.workers.values() if each.weights_name == worker.weights_name)
        models = (each.model.name for each in itertools.chain([worker], sharers))
        fits = self._fits[phase.name]
        return next((fits[model] for model in models if model in fits), {})

    def tell(self, event: str, payload: bytes = b"", **fields: Any) -> None:
        self._api.send(self._api.leader, "event", payload, event=event, **fields)

    def notice(self, text: str) -> None:
        logging.warning("%s", text)
        self.tell("notice", text=text)

    def check_cancelled(self) -> None:
        if self._api.poll("cancel"):
            raise RuntimeFault("the run was stopped on request.")

    def count_traffic(self, receiver: str, traffic: Traffic) -> None:
        for route, senders in traffic.items():
            routers = [self._routers[hop] for hop in route.split() if hop in self._routers]  # its two ends stamp it too
            for sender, counts in senders.items():
                links = itertools.pairwise(
                    [self._hosts.get(sender, sender), *routers, self._hosts.get(receiver, receiver)]
                )
                for totals in (*(self.record["routers"][name] for name in routers), *map(self._link, links)):
                    for key, count in zip(TRAFFIC, counts, strict=True):
                        totals[key] += count

    def _link(self, ends: tuple[str, str]) -> dict[str, Any]:
        if (key := frozenset(ends)) not in self._links:
            self._links[key] = {"between": sorted(ends), **dict.fromkeys(TRAFFIC, 0)}
            self.record["links"].append(self._links[key])
        return self._links[key]
