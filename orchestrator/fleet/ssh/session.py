"""One SSH login, opened by Fabric. Each of its waits has a deadline."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable

import fabric
import paramiko

from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.authentication import Authentication
from orchestrator.fleet.ssh.certificates import SUFFIX
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.host_keys import AUTHORITY, Entry, HostKeys
from orchestrator.fleet.targets.local import ProcessPipe

CONNECT_SECONDS = 10
HANDSHAKE_SECONDS = 20
CLOSE_SECONDS = 2
MAX_ADDRESSES = 3  # that are tried, of a name that has several

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or its thread prints tracebacks


class _QuickAckSocket(socket.socket):
    """Linux would hold an acknowledgement back for 40 ms, and sshd its next packet with it."""

    def recv(self, size: int, flags: int = 0) -> bytes:
        content = super().recv(size, flags)
        if option := getattr(socket, "TCP_QUICKACK", None):
            self.setsockopt(socket.IPPROTO_TCP, option, 1)
        return content


class _Transport(paramiko.Transport):
    recorded: list[Entry]

    @property
    def preferred_keys(self) -> list[str]:
        """A kind of key that is on record comes first, or a host with several would seem to have changed."""
        kinds = {entry.kind for entry in self.recorded if not entry.marker.startswith("@")}
        trusts_authority = any(entry.marker == AUTHORITY for entry in self.recorded)

        def rank(kind: str) -> tuple[bool, bool]:
            plain = "ssh-rsa" if "rsa" in kind else kind.removesuffix(SUFFIX)
            return kind.endswith(SUFFIX) != trusts_authority, plain not in kinds

        return sorted(super().preferred_keys, key=rank)


class Session:
    def __init__(
        self, login: Login, host_keys: HostKeys, through: "Session | None", on_answer: Callable[[], None]
    ) -> None:
        """`on_answer` is called when the host has shown its key, before the user is asked anything."""
        self._on_answer = on_answer
        self._login = login
        self._host_keys = host_keys
        self._through = through
        self._socket: socket.socket | None = None
        self._proxy: ProcessPipe | None = None
        self._connection: fabric.Connection | None = None

    def open(self, authentication: Authentication) -> None:
        login = self._login
        try:
            self._recorded = self._host_keys.recorded(login)
            options = {"sock": self._dial(), "auth_strategy": authentication, "transport_factory": self._make_transport}
            # A config of its own, and empty: Fabric's is not safe to share, and misreads some ssh_config lines.
            config = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
            self._connection = fabric.Connection(
                login.host, login.user, login.port, config, connect_timeout=HANDSHAKE_SECONDS, connect_kwargs=options
            )
            self._connection.client.set_missing_host_key_policy(self)
            self._connection.open()
        except (OSError, EOFError, UnicodeError, paramiko.SSHException) as error:
            cause = (self._proxy and self._proxy.errors().strip()) or self._explain(error)
            self.close()
            raise Unreachable(
                f"cannot reach {login.host} port {login.port}: {cause}",
                "unreachable",
                f"Check that `{login.by_hand}` works.",
            ) from None
        except BaseException:
            self.close()
            raise

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        """The client is given no keys, so paramiko asks this about every host."""
        self._on_answer()
        certificate = key.public_blob.key_blob if key.public_blob else None
        self._host_keys.verify(self._login, self._recorded, key.get_name(), key.asbytes(), certificate)

    @property
    def transport(self) -> paramiko.Transport:
        assert self._connection
        return self._connection.transport

    @property
    def is_open(self) -> bool:
        return bool(self._connection and self._connection.is_connected)

    def close(self) -> None:
        """Ends any call that is blocked on it."""
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self._connection and self._through:
            # A jump host that takes no more bytes would hold up even this.
            last_resort = threading.Timer(CLOSE_SECONDS, self._through.close)
            last_resort.start()
            with contextlib.suppress(EOFError, OSError):
                self._connection.client.close()
            last_resort.cancel()
        elif self._connection:
            self._connection.client.close()
        if self._proxy:
            self._proxy.close()
        elif self._socket:
            self._socket.close()

    def _dial(self) -> socket.socket | paramiko.Channel:
        login = self._login
        seconds = self._login.timeout or CONNECT_SECONDS
        if self._through:
            destination = login.host, login.port
            origin = "127.0.0.1", 0
            return self._through.transport.open_channel("direct-tcpip", destination, origin, timeout=seconds)
        if login.proxy:
            self._proxy = ProcessPipe(list(login.proxy), may_outlive=False)
            self._proxy.open()
            self._socket = self._proxy.socket
            return self._socket
        # IPv4 first: the address that a device sees itself reached at is the one its peers will dial.
        found = socket.getaddrinfo(login.host, login.port, type=socket.SOCK_STREAM)
        addresses = [(family, address) for family, _, _, _, address in found]
        addresses.sort(key=lambda each: each[0] != socket.AF_INET)
        failure = OSError("it has no address")
        for family, address in addresses[:MAX_ADDRESSES]:
            self._socket = _QuickAckSocket(family)
            self._socket.settimeout(seconds)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self._socket.connect(address)
                return self._socket
            except OSError as error:
                self._socket.close()
                failure = error
        raise failure

    def _make_transport(self, sock: socket.socket | paramiko.Channel, **options: object) -> _Transport:
        transport = _Transport(sock, **options)
        transport.recorded = self._recorded
        security = transport.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
        return transport

    def _explain(self, error: Exception) -> str:
        if isinstance(error, paramiko.ChannelException):
            return f"the jump host says: {error.text.lower()}"
        # When the key exchange times out, paramiko goes on and fails at its next step.
        transport = self._connection.client.get_transport() if self._connection else None
        is_stalled = transport and transport.is_active() and not transport.initial_kex_done
        if is_stalled or isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
            return "no answer while logging in"
        return getattr(error, "strerror", None) or str(error) or "it closed the connection"
