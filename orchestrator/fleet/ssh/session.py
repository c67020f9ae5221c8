"""One SSH login, opened by Fabric. Each of its waits has a deadline."""

import contextlib
import logging
import socket
import threading
from typing import Any

import fabric
import paramiko

from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.authentication import Authentication
from orchestrator.fleet.ssh.certificates import SUFFIX
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.host_keys import AUTHORITY, Entry, HostKeys
from orchestrator.fleet.targets.local import ProcessPipe

CONNECT_SECONDS, HANDSHAKE_SECONDS, CLOSE_SECONDS = 10, 20, 2

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or its thread prints tracebacks


class _PromptSocket(socket.socket):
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
    def __init__(self, login: Login, host_keys: HostKeys, through: "Session | None") -> None:
        self._login, self._host_keys, self._through = login, host_keys, through
        self._socket: socket.socket | None = None
        self._proxy: ProcessPipe | None = None
        self.connection: Any = None

    def open(self, authentication: Authentication) -> None:
        login = self._login
        try:
            self._recorded = self._host_keys.recorded(login)
            options = {"sock": self._dial(), "auth_strategy": authentication, "transport_factory": self._transport}
            # A config of its own, and empty: Fabric's is not safe to share, and misreads some ssh_config lines.
            config = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
            self.connection = fabric.Connection(
                login.host, login.user, login.port, config, connect_timeout=HANDSHAKE_SECONDS, connect_kwargs=options
            )
            self.connection.client.set_missing_host_key_policy(self)
            self.connection.open()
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

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        """The client is given no keys, so paramiko asks this about every host."""
        certificate = key.public_blob.key_blob if key.public_blob else None
        self._host_keys.verify(self._login, self._recorded, key.get_name(), key.asbytes(), certificate)

    @property
    def is_open(self) -> bool:
        return bool(self.connection and self.connection.is_connected)

    def close(self) -> None:
        """Ends any call that is blocked on it."""
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self.connection and self._through:
            # A jump host that takes no more bytes would hold up even this.
            last_resort = threading.Timer(CLOSE_SECONDS, self._through.close)
            last_resort.start()
            with contextlib.suppress(EOFError, OSError):
                self.connection.client.close()
            last_resort.cancel()
        elif self.connection:
            self.connection.client.close()
        if self._proxy:
            self._proxy.close()
        elif self._socket:
            self._socket.close()

    def _dial(self) -> Any:
        login, seconds = self._login, self._login.timeout or CONNECT_SECONDS
        if self._through:
            ends = (login.host, login.port), ("127.0.0.1", 0)
            return self._through.connection.transport.open_channel("direct-tcpip", *ends, timeout=seconds)
        if login.proxy:
            self._proxy = ProcessPipe(list(login.proxy), may_outlive=False)
            self._proxy.open()
            self._socket = self._proxy.socket
            return self._socket
        # IPv4 first: the address that a device sees itself reached at is the one its peers will dial.
        found = sorted(socket.getaddrinfo(login.host, login.port, type=socket.SOCK_STREAM), key=lambda each: each[0])
        for index, (family, *_, address) in enumerate(found := found[:3], 1):
            self._socket = _PromptSocket(family)
            self._socket.settimeout(seconds)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self._socket.connect(address)
                break
            except OSError:
                self._socket.close()
                if index == len(found):
                    raise
        return self._socket

    def _transport(self, sock: Any, **options: Any) -> Any:
        transport = _Transport(sock, **options)
        transport.recorded = self._recorded
        security = transport.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
        return transport

    def _explain(self, error: Exception) -> str:
        if isinstance(error, paramiko.ChannelException):
            return f"the jump host says: {error.text.lower()}"
        # When the key exchange times out, paramiko goes on and fails at its next step.
        transport = self.connection.client.get_transport() if self.connection else None
        is_stalled = transport and transport.is_active() and not transport.initial_kex_done
        if is_stalled or isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
            return "no answer while logging in"
        return getattr(error, "strerror", None) or str(error) or "it closed the connection"
