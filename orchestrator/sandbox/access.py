"""How the operator logs in to containers: a throwaway key, and host keys pinned through the engine, not the network."""

import contextlib
import io
import socket
import tarfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from orchestrator.fleet.connection import Unreachable
from orchestrator.sandbox.containers import Container
from orchestrator.sandbox.engine import Engine
from orchestrator.storage import write_private

USER = "device"
BOOT_SECONDS = 60


class Access:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.ssh_config = folder / "ssh_config"

    def public_key(self) -> str:
        """Empty until `make_key`."""
        path = self._folder / "login.pub"
        return path.read_text() if path.exists() else ""

    def make_key(self) -> None:
        if not self.public_key():
            key = Ed25519PrivateKey.generate()
            write_private(
                self._folder / "login", key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
            )
            write_private(
                self._folder / "login.pub", key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
            )

    def write_config(self, containers: dict[str, Container]) -> None:
        """Published ports change whenever a container starts, so this is written from what the engine says now."""
        text = "".join(
            f"Host {device}\n  Port {each.ssh_port}\n  HostKeyAlias {each.id[:12]}\n"
            f"  UserKnownHostsFile {_quoted(self._pin_file(each))}\n"
            for device, each in containers.items()
            if each.ssh_port
        )
        text += f"Host *\n  HostName 127.0.0.1\n  User {USER}\n  IdentityFile {_quoted(self._folder / 'login')}\n"
        text += "  IdentitiesOnly yes\n  StrictHostKeyChecking yes\n  GlobalKnownHostsFile /dev/null\n"
        if not self.ssh_config.exists() or self.ssh_config.read_text() != text:
            write_private(self.ssh_config, text.encode())

    def await_and_pin(self, engine: Engine, container: Container) -> None:
        deadline = time.monotonic() + BOOT_SECONDS
        while not _greets(container.ssh_port):
            with engine.api("inspect a container") as api:
                if time.monotonic() > deadline or not api.inspect_container(container.id)["State"]["Running"]:
                    log = api.logs(container.id, tail=10).decode(errors="replace").strip().replace("\n", "\n    ")
                    raise Unreachable(
                        f"its container's sshd did not start:\n    {log}",
                        "docker_failed",
                        "Mend that, then run `deploy up`.",
                    )
            time.sleep(0.03)
        if not self._pin_file(container).exists():
            with engine.api("read a container's host key") as api:
                chunks, _ = api.get_archive(container.id, "/etc/ssh/ssh_host_ed25519_key.pub")
                archive = b"".join(chunks)
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                member = tar.extractfile(tar.getmembers()[0])
                assert member
                write_private(self._pin_file(container), container.id[:12].encode() + b" " + member.read())

    def is_pinned(self, container: Container) -> bool:
        return self._pin_file(container).exists()

    def _pin_file(self, container: Container) -> Path:
        return self._folder / "known_hosts" / container.id[:12]


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path.absolute()).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%"))


def _greets(port: int | None) -> bool:
    """Docker's proxy accepts connections before sshd does, so only a banner counts."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port or 0), 2) as probe:
        return probe.recv(4) == b"SSH-"
    return False
