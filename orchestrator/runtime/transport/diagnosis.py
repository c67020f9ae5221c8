"""Why a link to a router is down. Zenoh says only "unable to connect", so a handshake of our own finds the cause."""

import contextlib
import socket
import ssl
from concurrent.futures import Future, ThreadPoolExecutor, wait

import zenoh

from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.network import handshake_seconds, zenoh_id

ANSWER_SECONDS = 1
_NOT_ADMITTED = "it does not admit this device. Run `deploy up` for the whole cluster"


class Diagnosis:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._pool = ThreadPoolExecutor(16)
        self._handshakes: dict[str, Future[str | None]] = {}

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
            failure = handshake.result() if handshake.done() else "no answer"
            if failure:
                address, port = host.links[router]
                return f"its link to {router} at {address}:{port} is down: {failure}"
        if host.entity.kind == "router" or not attached:
            return f"it is connecting to {next(iter(handshakes))}"
        return None

    def _start_handshake(self, router: str) -> Future[str | None]:
        if router not in self._handshakes or self._handshakes[router].done():
            self._handshakes[router] = self._pool.submit(_handshake, self._host, router)
        return self._handshakes[router]


def _handshake(host: Host, router: str) -> str | None:
    address, port = host.links[router]
    try:
        with socket.create_connection((address, port), timeout=ANSWER_SECONDS) as plain:
            plain.settimeout(handshake_seconds(host))  # it may outlast the health check that started it
            context = host.tls(ssl.PROTOCOL_TLS_CLIENT)
            with context.wrap_socket(plain, server_hostname=address) as secured:
                if _is_refused(secured):
                    return _NOT_ADMITTED
    except ssl.SSLCertVerificationError as error:
        return f"its certificate was refused ({error.verify_message})"
    except TimeoutError:
        return "no answer"
    except OSError as error:
        return str(error.strerror or error).lower()
    return None


def _is_refused(connection: ssl.SSLSocket) -> bool:
    """Under TLS 1.3 a router's verdict on our certificate comes only after the handshake."""
    connection.settimeout(ANSWER_SECONDS / 2)
    with contextlib.suppress(OSError):
        connection.sendall(bytes(2))  # an empty Zenoh batch, at which a router that admits us hangs up
    try:
        connection.recv(1)
    except OSError as error:
        return getattr(error, "reason", None) == "TLSV1_ALERT_UNKNOWN_CA"
    return False
