"""Frames across the routers, over Zenoh. Each arrives with the sender that the routers vouch for, and its route."""

import logging
from collections.abc import Callable

import zenoh

from orchestrator.runtime.host import Host
from orchestrator.runtime.links.access import ANYONE, key
from orchestrator.runtime.links.conversation import Route
from orchestrator.runtime.links.network import link_trouble, open_client_session


class RoutedLinks:
    def __init__(self, host: Host, name: str, deliver: Callable[[str, bytes, Route], None]) -> None:
        self._host, self._name, self._deliver = host, name, deliver
        self._prefix = key(name, "")
        self._session: zenoh.Session | None = None
        self._publishers: dict[tuple[str, bool], zenoh.Publisher] = {}
        self._stamps = zenoh.TimestampInstrumentationBuilder().set_route(True).build()

    @property
    def is_connected(self) -> bool:
        return self._session is not None

    def connect(self) -> None:
        session = open_client_session(self._host)
        self._subscriber = session.declare_subscriber(key(self._name, ANYONE), self._on_sample)
        self._session = session

    def trouble(self) -> str | None:
        return link_trouble(self._host, self._session)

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
            self._deliver(address[len(self._prefix) :], sample.payload.to_bytes(), _route(sample))


def _route(sample: zenoh.Sample) -> Route:
    stack = sample.timestamp_stack
    stamps = (record.timestamp() for record in stack.records) if stack else ()
    return tuple(bytes(stamp.get_id()) for stamp in stamps if isinstance(stamp, zenoh.Timestamp))
