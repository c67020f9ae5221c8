"""A round trip through a router, which is the only proof of being connected.

An open session is none: a router can keep a link alive and yet forward nothing on it.
"""

import contextlib
import math
import threading
import time

import zenoh

from orchestrator.runtime.transport.access import ANYONE, key

ECHO_PREFIX = "router."  # no name in a spec has a dot
RESEND_SECONDS = 0.25


def serve_echoes(session: zenoh.Session) -> None:
    """For a router. Its access rules hold for these frames as for any, so an echo shows that they let the sender by."""
    own_name = f"{ECHO_PREFIX}{session.zid()}"

    def answer(sample: zenoh.Sample) -> None:
        sender = str(sample.key_expr).rpartition("/")[2]
        if ANYONE not in sender:
            put_urgently(session, key(sender, own_name), b"")

    session.declare_subscriber(key(own_name, ANYONE), answer)


def put_urgently(session: zenoh.Session, address: str, payload: bytes) -> None:
    """For a frame that is sent now and then, and may be lost."""
    with contextlib.suppress(zenoh.ZError):
        session.put(
            address, payload, priority=zenoh.Priority.INTERACTIVE_HIGH, congestion_control=zenoh.CongestionControl.DROP
        )


class Echoes:
    """An endpoint's side."""

    def __init__(self, session: zenoh.Session, name: str) -> None:
        self._session = session
        self._name = name
        self._heard = -math.inf
        self._changed = threading.Condition()

    def on_echo(self) -> None:
        with self._changed:
            self._heard = time.monotonic()
            self._changed.notify_all()

    def heard_since(self, since: float, seconds: float) -> bool:
        """If no echo has come since then, it asks for one and waits that long."""
        for _ in range(math.ceil(seconds / RESEND_SECONDS)):
            if self._heard >= since:
                break
            for router in self._session.info.routers_zid():
                put_urgently(self._session, key(f"{ECHO_PREFIX}{router}", self._name), b"")
            with self._changed:
                self._changed.wait_for(lambda: self._heard >= since, RESEND_SECONDS)
        return self._heard >= since
