"""The plain login, by Fabric: a host key that is on record, and a key that needs no question. It starts no process."""

import contextlib
import logging
import math
import socket
import time
from collections.abc import Callable
from typing import Self

import fabric
import paramiko

from orchestrator.fleet.ssh import config
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.host_keys import Entry
from orchestrator.fleet.targets.local import ProcessPipe

CONNECT_SECONDS = 10
MAX_ADDRESSES = 3  # that are tried, of a name that has several
_USUAL_SERVERS = ("SSH-2.0-OpenSSH", "SSH-2.0-dropbear")

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or its thread prints tracebacks


class NotPlain(Exception):
    """The host answers, and Fabric does not get in. OpenSSH may, or will say why not."""


class _QuickAckSocket(socket.socket):
    """Linux would hold an acknowledgement back for 40 ms, and sshd its next packet with it."""

    def recv(self, size: int, flags: int = 0) -> bytes:
        content = super().recv(size, flags)
        if option := getattr(socket, "TCP_QUICKACK", None):
            self.setsockopt(socket.IPPROTO_TCP, option, 1)
        return content


class Session:
    def __init__(self, login: Login, command: str, recorded: list[Entry], on_answer: Callable[[], None]) -> None:
        """`on_answer` is called when the host has shown its key."""
        self._login = login
        self._command = command
        self._recorded = recorded
        self._on_answer = on_answer
        self._opened = contextlib.ExitStack()
        self._channel: paramiko.Channel | None = None

    def open(self, keys: list[paramiko.PKey], tunnel: list[str] | None) -> Self:
        login = self._login
        self._keys = keys
        # A config of its own, and empty: Fabric's is not safe to share, and misreads some ssh_config lines.
        empty = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
        line = self._dial(tunnel)
        self._asked_at = time.monotonic()
        options = {"sock": line, "auth_strategy": self, "transport_factory": self._make_transport}
        self._connection = fabric.Connection(login.host, login.user, login.port, empty, connect_kwargs=options)
        self._connection.connect_timeout = config.LOGIN_SECONDS
        self._connection.client.set_missing_host_key_policy(self)
        self._opened.callback(self._connection.client.close)
        self._opened.callback(_shut_down, line)
        try:
            self._connection.open()
        except BaseException as error:
            self.close()
            if not isinstance(error, OSError | EOFError | UnicodeError | paramiko.SSHException):
                raise
            if self._is_silent():
                raise login.unreachable("no answer while logging in") from None
            raise NotPlain from None
        return self

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        """The client is given no keys, so paramiko asks this about every host."""
        self._on_answer()
        if not any(entry.key == key.asbytes() for entry in self._recorded):
            raise NotPlain

    def authenticate(self, transport: paramiko.Transport) -> None:
        # Go's servers hang up on paramiko's second key, and Tailscale's may wait for a browser.
        for key in self._keys if transport.remote_version.startswith(_USUAL_SERVERS) else ():
            self._asked_at = time.monotonic()
            with contextlib.suppress(paramiko.AuthenticationException):
                if transport.auth_publickey(self._login.user, key):
                    raise NotPlain  # it wants a second factor
                return
            if self._is_silent():
                raise TimeoutError
        raise NotPlain

    def sendall(self, content: bytes) -> None:
        try:
            if not self._channel:  # paramiko waits for this without a limit, so it happens under a call's deadline
                self._channel = self._connection.transport.open_session()
                self._channel.exec_command(self._command)
            self._channel.sendall(memoryview(content))  # or it copies the rest after each packet
        except paramiko.SSHException as error:
            raise ConnectionError(error) from None

    def recv(self, size: int) -> bytes:
        assert self._channel
        return bytes(self._channel.recv(size))

    def errors(self) -> str:
        if self._channel:
            self._channel.status_event.wait(1)
            if self._channel.recv_stderr_ready():
                return str(self._channel.recv_stderr(1 << 16).decode(errors="replace"))
        return ""

    def close(self) -> None:
        """Ends any call that is blocked on it."""
        self._opened.pop_all().close()

    def _is_silent(self) -> bool:
        """paramiko raises the same exceptions for silence as for a refusal."""
        return time.monotonic() - self._asked_at >= config.LOGIN_SECONDS

    def _dial(self, tunnel: list[str] | None) -> socket.socket:
        if tunnel:
            process = self._opened.enter_context(contextlib.closing(ProcessPipe(tunnel, may_outlive=False)))
            process.open()
            return process.socket
        for family, address in self._login.addresses()[:MAX_ADDRESSES]:
            try:
                line = self._opened.enter_context(_QuickAckSocket(family))
                line.settimeout(self._login.timeout or CONNECT_SECONDS)
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line.connect(address)
                return line
            except OSError as error:
                self.close()
                cause = error.strerror or str(error)
        raise self._login.unreachable(cause)

    def _make_transport(self, sock: socket.socket, **options: object) -> paramiko.Transport:
        transport = paramiko.Transport(sock, **options)
        transport.banner_timeout = transport.auth_timeout = config.LOGIN_SECONDS
        transport.clear_to_send_timeout = math.inf  # a new key exchange waits behind the data on a slow link
        security = transport.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
        # A kind of key that is on record comes first, or a host with several would seem to have changed.
        kinds = {entry.kind.replace("ssh-rsa", "rsa-sha2-512") for entry in self._recorded}
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in kinds)
        return transport


def _shut_down(line: socket.socket) -> None:
    with contextlib.suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)
