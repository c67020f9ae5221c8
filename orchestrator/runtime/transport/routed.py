"""Frames across the routers, over Zenoh. Each arrives with the sender that the routers vouch for, and its route."""

import logging
from collections import Counter
from collections.abc import Callable

import zenoh

from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.access import ANYONE, key
from orchestrator.runtime.transport.conversation import Route
from orchestrator.runtime.transport.diagnosis import Diagnosis
from orchestrator.runtime.transport.network import open_client_session

BUSY_FRAMES = 50  # from one sender, after which its key is worth a place in every router


class RoutedLinks:
    def __init__(self, host: Host, name: str, deliver: Callable[[str, bytes, Route], None]) -> None:
        self._host, self._name, self._deliver = host, name, deliver
        self._diagnosis = Diagnosis(host)
        self._prefix = key(name, "")
        self._session: zenoh.Session | None = None
        self._publishers: dict[tuple[str, bool], zenoh.Publisher] = {}
        self._heard: Counter[str] = Counter()
        self._announced: list[object] = []
        self._stamps = zenoh.TimestampInstrumentationBuilder().set_route(True).build()

    @property
    def is_connected(self) -> bool:
        return self._session is not None

    def connect(self) -> None:
        session = open_client_session(self._host)
        self._subscriber = session.declare_subscriber(key(self._name, ANYONE), self._on_sample)
        self._session = session

    def trouble(self) -> str | None:
        return self._diagnosis.trouble(self._session)

    def send(self, peer: str, frame: bytes, is_urgent: bool) -> None:
        publisher = self._publishers.get((peer, is_urgent)) or self._declare(peer, is_urgent)
        try:
            publisher.put(frame, timestamp_instrumentation=self._stamps)
        except zenoh.ZError as error:
            logging.warning("a frame to %s was not sent, and will be again if it matters: %s", peer, error)

    def _declare(self, peer: str, is_urgent: bool) -> zenoh.Publisher:
        assert self._session
        self._publishers[peer, is_urgent] = self._session.declare_publisher(
            key(peer, self._name),
            priority=zenoh.Priority.INTERACTIVE_HIGH if is_urgent else zenoh.Priority.DATA,
            congestion_control=zenoh.CongestionControl.DROP,
        )
        return self._publishers[peer, is_urgent]

    def _on_sample(self, sample: zenoh.Sample) -> None:
        address = str(sample.key_expr)
        if address.startswith(self._prefix) and ANYONE not in address:
            sender = address[len(self._prefix) :]
            self._heard[sender] += 1
            if self._heard[sender] == BUSY_FRAMES:
                self._announce(address)
            self._deliver(sender, sample.payload.to_bytes(), _route(sample))

    def _announce(self, address: str) -> None:
        """Routers cache the route and the access verdict only for a key that someone has declared in full.

        For any other, each frame costs them a search through all the cluster's names.
        """
        if self._session:
            self._announced.append(self._session.declare_subscriber(address, zenoh.handlers.RingChannel(1)))


def _route(sample: zenoh.Sample) -> Route:
    stack = sample.timestamp_stack
    if not stack:
        return ()
    hops = []
    for record in stack.records:
        stamp = record.timestamp()
        if isinstance(stamp, zenoh.Timestamp):
            hops.append(bytes(stamp.get_id()))
    return tuple(hops)
