"""The main server's line to the API server: it reports events, and hears whether the run is cancelled."""

import itertools
import logging
from collections.abc import Callable

from orchestrator.domain.topology import Topology
from orchestrator.protocol import events
from orchestrator.protocol.privacy import Receipt
from orchestrator.protocol.record import LinkTraffic, PhaseProgress, PhaseRecord, Traffic
from orchestrator.protocol.run_request import CancelRun, Earlier
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport.conversation import TrafficByRoute
from orchestrator.runtime.transport.network import zenoh_id
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.transport.window import CHUNK


class Reporter:
    def __init__(self, api: Membership, topology: Topology, earlier: Earlier | None) -> None:
        self._api, self._hosts = api, topology.hosts
        self._router_names = {zenoh_id(router.name): router.name for router in topology.of_kind("router")}
        self._routers = dict.fromkeys(self._router_names.values(), Traffic())
        self._links: dict[tuple[str, ...], Traffic] = {}
        self.phase_seconds: Callable[[], float] = lambda: 0  # Each phase's driver puts its clock here.
        if earlier:
            self._routers |= earlier.routers
            self._links = {tuple(link.between): link for link in earlier.links}

    def phase_started(self, name: str) -> None:
        self._tell(events.PhaseStarted(name))

    def phase_progressed(self, progress: PhaseProgress, dropped: dict[str, int]) -> None:
        self._tell(events.PhaseProgressed(progress, dropped))

    def phase_ended(self, record: PhaseRecord) -> None:
        links = [
            LinkTraffic(between=list(ends), messages=each.messages, batches=each.batches, bytes=each.bytes)
            for ends, each in self._links.items()
        ]
        self._tell(events.PhaseEnded(record, self._routers, links))

    def run_ended(self, error: str | None) -> None:
        self._tell(events.RunEnded(error))

    def pay(self, group: str, phase: str, rounds: int) -> None:
        """Returns once it is on the API server's disk."""
        self._tell(events.RoundsPaid(group, phase, rounds))
        self._api.take(Receipt)

    def notice(self, text: str) -> None:
        logging.warning("%s", text)
        self._tell(events.Noticed(text))

    def store(self, name: str, content: bytes, replaces: str | None = None) -> None:
        """A slow link holds up the training, so that large files do not pile up in memory."""
        self._tell(events.FileStored(name, replaces), content)
        if len(content) > CHUNK:
            self._api.await_delivery(self._api.leader)

    def append(self, name: str, content: bytes) -> None:
        self._tell(events.FileAppended(name), content)

    def withdraw(self, folder: str) -> None:
        self._tell(events.FilesWithdrawn(folder))

    def check_cancelled(self) -> None:
        if self._api.poll(CancelRun):
            raise RuntimeFault("the run was stopped on request.")

    def count_traffic(self, receiver: str, traffic: TrafficByRoute) -> None:
        for route, senders in traffic.items():
            # A route's two ends stamp it too.
            routers = [self._router_names[hop] for hop in route.split() if hop in self._router_names]
            for sender, counts in senders.items():
                for router in routers:
                    self._routers[router] = _plus(self._routers[router], counts)
                for ends in itertools.pairwise([self._hosts[sender].name, *routers, self._hosts[receiver].name]):
                    link = tuple(sorted(ends))
                    self._links[link] = _plus(self._links.get(link, Traffic()), counts)

    def _tell(self, event: events.Event, payload: bytes = b"") -> None:
        self._api.send(self._api.leader, event, payload)


def _plus(total: Traffic, counts: list[int]) -> Traffic:
    messages, batches, size = counts
    return Traffic(messages=total.messages + messages, batches=total.batches + batches, bytes=total.bytes + size)
