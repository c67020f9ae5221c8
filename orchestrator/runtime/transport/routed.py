"""Frames across the routers, over Zenoh. Each arrives with the sender that the routers vouch for, and its route."""

import contextlib
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NoReturn, TypeAlias

import zenoh

from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.transport.access import ANYONE, key
from orchestrator.runtime.transport.conversation import Route
from orchestrator.runtime.transport.diagnosis import Diagnosis
from orchestrator.runtime.transport.echo import ECHO_PREFIX, Echoes
from orchestrator.runtime.transport.network import open_client_session

Deliver = Callable[[str, bytes, Route], None]  # gets the sender, the frame and its route
_Announcement: TypeAlias = "zenoh.Subscriber[zenoh.Handler[zenoh.Sample]]"

BUSY_FRAMES = 50  # from one sender, after which its key is worth a place in every router
ECHO_SECONDS = 1  # the wait for one echo
HEALTH_SECONDS = 2  # for an answer about its health, with an echo from a far router. Who asks waits little longer.
FRESH_SECONDS = 0.25  # an echo this recent still counts, however often health is asked
CHECK_SECONDS = 15  # between round trips, when nobody asks
FIRST_TRIES, MOST_TRIES = 5, 60  # echoes that may fail in a row, before the session is replaced
RENEWAL_SECONDS = (5, 20)  # after a link has come back, by when the routers have found each other again
NO_ECHO = "its router forwards nothing for it, so it will connect again. If this lasts, run `deploy up` for all devices"


class RoutedLinks:
    """It replaces a session that is open and yet carries nothing. Conversations send again what that loses."""

    def __init__(self, host: Host, name: str, deliver: Deliver) -> None:
        self._host = host
        self._name = name
        self._deliver = deliver
        self._diagnosis = Diagnosis(host)
        self._connection: RouterConnection | None = None
        self._is_in_doubt = threading.Event()
        self._link_changed = -math.inf
        self._renewed = time.monotonic()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def connect(self) -> None:
        """This waits until a frame has gone to a router and back."""
        self._await_round_trip()
        threading.Thread(target=self._stay_connected, daemon=True).start()

    def trouble(self) -> str | None:
        asked, connection = time.monotonic(), self._connection
        if cause := self._diagnosis.trouble(connection.session if connection else None):
            return cause
        if connection is None:
            return "it is connecting to its router"
        frames = connection.frames_received
        if connection.echoes.heard_since(asked - FRESH_SECONDS, asked + HEALTH_SECONDS - time.monotonic()):
            return None
        self._is_in_doubt.set()
        is_only_busy = connection.frames_received > frames
        return None if is_only_busy else NO_ECHO

    def send(self, peer: str, frame: bytes, is_urgent: bool) -> None:
        if connection := self._connection:
            connection.send(peer, frame, is_urgent)

    def _stay_connected(self) -> NoReturn:
        while True:
            self._is_in_doubt.wait(min(CHECK_SECONDS, self._seconds_to_renewal()))
            self._is_in_doubt.clear()
            try:
                self._await_round_trip()
            except RuntimeFault as fault:
                logging.error("%s: %s", self._name, fault)
            if self._connection and self._seconds_to_renewal() <= 0:
                self._renewed = time.monotonic()
                self._connection.renew_declarations()

    def _on_link_change(self) -> None:
        self._link_changed = time.monotonic()
        self._is_in_doubt.set()

    def _seconds_to_renewal(self) -> float:
        """What is declared while the routers' own links flap may never get past the first, which no echo shows."""
        times = (self._link_changed + delay for delay in RENEWAL_SECONDS)
        return min((each for each in times if each > self._renewed), default=math.inf) - time.monotonic()

    def _await_round_trip(self) -> None:
        """It counts tries and not seconds, so a pause of this process is not held against the session."""
        since = time.monotonic()
        failures = 0
        tries = max(FIRST_TRIES, self._host.crowd // 10)  # a crowded router is slow, and new sessions would not help
        while True:
            if self._connection is None:
                self._connection = RouterConnection(self._host, self._name, self._deliver, self._on_link_change)
            connection = self._connection
            if connection.echoes.heard_since(since, ECHO_SECONDS):
                return
            # While it has no link, Zenoh itself dials again.
            failures = failures + 1 if connection.has_link else 0
            if failures >= tries:
                logging.warning("%s has a link to its router but gets no echo, so it connects again", self._name)
                self._connection = None
                connection.close()
                self._on_link_change()
                failures = 0
                tries = max(tries, min(2 * tries, MOST_TRIES))


class RouterConnection:
    """One Zenoh session, and what has been declared in it."""

    def __init__(self, host: Host, name: str, deliver: Deliver, on_link_change: Callable[[], None]) -> None:
        self.session = open_client_session(host)
        self.echoes = Echoes(self.session, name)
        self.frames_received = 0
        self._name = name
        self._deliver = deliver
        self._prefix = key(name, "")
        self._publishers: dict[tuple[str, bool], zenoh.Publisher] = {}
        self._heard: Counter[str] = Counter()
        self._announced: list[_Announcement] = []
        self._stamps = zenoh.TimestampInstrumentationBuilder().set_route(True).build()
        self._subscriber = self.session.declare_subscriber(key(name, ANYONE), self._on_sample)
        self._link_listener = self.session.info.declare_transport_events_listener(lambda event: on_link_change())

    @property
    def has_link(self) -> bool:
        return bool(self.session.info.routers_zid())

    def close(self) -> None:
        with contextlib.suppress(zenoh.ZError):  # it gave up waiting for the router
            self.session.close()  # type: ignore[no-untyped-call]

    def renew_declarations(self) -> None:
        """A router passes a subscription on only when it is new, so the old one has to go first."""
        subscribers: list[zenoh.Subscriber[None] | _Announcement] = [self._subscriber, *self._announced]
        self._announced = []
        self._heard.clear()
        self._publishers = {}  # each is declared again when it is next needed
        for subscriber in subscribers:
            with contextlib.suppress(zenoh.ZError):
                subscriber.undeclare()  # type: ignore[no-untyped-call]
        try:
            self._subscriber = self.session.declare_subscriber(key(self._name, ANYONE), self._on_sample)
        except zenoh.ZError as error:  # then no echo comes, and the session is replaced
            logging.warning("%s could not subscribe again: %s", self._name, error)

    def send(self, peer: str, frame: bytes, is_urgent: bool) -> None:
        try:
            publisher = self._publishers.get((peer, is_urgent)) or self._declare(peer, is_urgent)
            publisher.put(frame, timestamp_instrumentation=self._stamps)
        except zenoh.ZError as error:
            logging.warning("a frame to %s was not sent, and will be again if it matters: %s", peer, error)

    def _declare(self, peer: str, is_urgent: bool) -> zenoh.Publisher:
        publisher = self._publishers[peer, is_urgent] = self.session.declare_publisher(
            key(peer, self._name),
            priority=zenoh.Priority.INTERACTIVE_HIGH if is_urgent else zenoh.Priority.DATA,
            congestion_control=zenoh.CongestionControl.DROP,
        )
        return publisher

    def _on_sample(self, sample: zenoh.Sample) -> None:
        address = str(sample.key_expr)
        if not address.startswith(self._prefix) or ANYONE in address:
            return
        sender = address[len(self._prefix) :]
        if sender.startswith(ECHO_PREFIX):
            self.echoes.on_echo()
            return
        self.frames_received += 1
        self._heard[sender] += 1
        if self._heard[sender] == BUSY_FRAMES:
            self._announce(address)
        self._deliver(sender, sample.payload.to_bytes(), _route(sample))

    def _announce(self, address: str) -> None:
        """Routers cache the route and the access verdict only for a key that someone has declared in full.

        For any other, each frame costs them a search through all the cluster's names.
        """
        self._announced.append(self.session.declare_subscriber(address, zenoh.handlers.RingChannel(1)))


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
