"""Why a link to a router is down. Zenoh says only "unable to connect", so a handshake of our own finds the cause."""

import contextlib
import socket
import ssl
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

import zenoh

from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.network import handshake_seconds, zenoh_id

ANSWER_SECONDS = 1
CONNECT_SECONDS = 2
_NOT_ADMITTED = "it does not admit this device. Run `deploy up` for the whole cluster"


class Diagnosis:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._pool = ThreadPoolExecutor(16)
        self._handshakes: dict[str, Future[str | None]] = {}
        self._started: dict[str, float] = {}  # of each router's latest handshake
        self._usual_seconds: dict[str, float] = {}  # what the last one that ended took, if it worked

    def trouble(self, session: zenoh.Session | None) -> str | None:
        """What is wrong with the entity's links, to its spare routers too, or None if all work."""
        host = self._host
        attached = {str(router) for router in session.info.routers_zid()} if session else set()
        handshakes = {
            router: self._start_handshake(router) for router in host.links if zenoh_id(router) not in attached
        }
        if not handshakes:
            return None
        wait(handshakes.values(), ANSWER_SECONDS)
        for router, handshake in handshakes.items():
            failure = handshake.result() if handshake.done() else self._why_unfinished(router)
            if failure:
                address, port = host.links[router]
                return f"its link to {router} at {address}:{port} is down: {failure}"
        if host.entity.kind == "router" or not attached:
            return f"it is connecting to {next(iter(handshakes))}"
        return None

    def _start_handshake(self, router: str) -> Future[str | None]:
        if router not in self._handshakes or self._handshakes[router].done():
            self._started[router] = time.monotonic()
            self._handshakes[router] = self._pool.submit(self._timed_handshake, router)
        return self._handshakes[router]

    def _timed_handshake(self, router: str) -> str | None:
        failure = _handshake(self._host, router)
        self._usual_seconds[router] = 0 if failure else time.monotonic() - self._started[router]
        return failure

    def _why_unfinished(self, router: str) -> str | None:
        """With a router that is far away, no handshake ends within the time for an answer."""
        is_overdue = time.monotonic() - self._started[router] > 2 * self._usual_seconds.get(router, 0)
        return "no answer" if is_overdue else None


def _handshake(host: Host, router: str) -> str | None:
    address, port = host.links[router]
    started = time.monotonic()
    try:
        with socket.create_connection((address, port), timeout=CONNECT_SECONDS) as plain:
            round_trip = time.monotonic() - started
            plain.settimeout(handshake_seconds(host))  # it may outlast the health check that started it
            context = host.tls(ssl.PROTOCOL_TLS_CLIENT)
            with context.wrap_socket(plain, server_hostname=address) as secured:
                if _is_refused(secured, round_trip):
                    return _NOT_ADMITTED
    except ssl.SSLCertVerificationError as error:
        return f"its certificate was refused ({error.verify_message})"
    except TimeoutError:
        return "no answer"
    except OSError as error:
        return str(error.strerror or error).lower()
    return None


def _is_refused(connection: ssl.SSLSocket, round_trip: float) -> bool:
    """Under TLS 1.3 a router's verdict on our certificate comes only after the handshake."""
    connection.settimeout(round_trip + ANSWER_SECONDS / 2)
    with contextlib.suppress(OSError):
        connection.sendall(bytes(2))  # an empty Zenoh batch, at which a router that admits us hangs up
    try:
        connection.recv(1)
    except OSError as error:
        return getattr(error, "reason", None) == "TLSV1_ALERT_UNKNOWN_CA"
    return False
