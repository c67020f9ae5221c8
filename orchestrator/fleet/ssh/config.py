"""Resolve a destination with `ssh -G`, so that it means here exactly what it means to OpenSSH."""

import os
import re
import shlex
import socket
import subprocess
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.fleet.connection import Unreachable

Settings = dict[str, list[str]]  # what `ssh -G` prints. A keyword may have several values.

LOGIN_SECONDS = 20  # of silence, after which a login is given up
MAX_JUMPS = 8
_RESOLVING = threading.Semaphore(8)  # each takes a process and three pipes
# Fabric would pass over these, and they decide how a host is reached or whether it is trusted.
_NOT_PLAIN = ("proxycommand", "bindaddress", "bindinterface", "knownhostscommand", "revokedhostkeys", "certificatefile")


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...]  # how the user would log in by hand
    host: str
    port: int
    user: str
    key_name: str  # the host's name in known_hosts
    known_hosts: tuple[Path, ...]
    strictness: str  # true, ask, accept-new or false
    identities: tuple[Path, ...]
    identities_only: bool
    agent: str | None = field(repr=False)  # its socket, which is another in each of the user's sessions
    may_ask: bool
    jump: "Login | None"
    has_proxy: bool
    family: str  # any, inet or inet6
    is_plain: bool  # whether the settings leave it to a key, and ask for nothing that only OpenSSH does
    control: Path | None  # the socket of a shared OpenSSH connection
    timeout: float | None

    @property
    def name(self) -> str:
        return f"{self.user}@{self.host}"

    @property
    def by_hand(self) -> str:
        return shlex.join(self.command)

    def addresses(self) -> list[tuple[socket.AddressFamily, tuple[object, ...]]]:
        """IPv4 first: the address that a device sees itself reached at is the one its peers will dial."""
        wanted = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(self.family, socket.AF_UNSPEC)
        try:
            found = socket.getaddrinfo(self.host, self.port, wanted, socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise self.unreachable(getattr(error, "strerror", None) or str(error)) from None
        return sorted(((each[0], each[4]) for each in found), key=lambda each: each[0] != socket.AF_INET)

    def unreachable(self, cause: str) -> Unreachable:
        fix = f"Check that `{self.by_hand}` works."
        return Unreachable(f"cannot reach {self.host} port {self.port}: {cause}", "unreachable", fix)


def split_destination(destination: str) -> tuple[str, str, str]:
    """User, host and port, each empty if not given."""
    user, _, address = destination.rpartition("@")
    host, _, port = address.partition(":")
    return user, host, port


def resolve(
    destination: str, config: Path | None, seen: dict[tuple[str, ...], Settings], options: tuple[str, ...] = ()
) -> Login:
    """`seen` keeps OpenSSH's answers, so that it is asked once about a jump host. `options` are as for `ssh -o`."""
    user, alias, port = split_destination(destination)
    ssh = ("ssh", *_option("-F", config))

    def follow(arguments: tuple[str, ...], depth: int) -> Login:
        if depth > MAX_JUMPS:
            fix = "Check ProxyJump in ssh_config for a loop."
            raise Unreachable(f"it is behind over {MAX_JUMPS} jump hosts", "ssh_config", fix)
        command = (*ssh, *arguments)
        with _RESOLVING:
            is_known_jump_host = depth > 0 and command in seen
            if not is_known_jump_host:
                seen[command] = _ask_openssh(command)
        settings = seen[command]
        login = _login(command, settings)
        if "proxyjump" not in settings:
            return login
        earlier_hops, _, last_hop = _expand(settings["proxyjump"][0], login).rpartition(",")
        hop = *_option("-o", earlier_hops and f"ProxyJump={earlier_hops}"), f"ssh://{last_hop.removeprefix('ssh://')}"
        return replace(login, jump=follow(hop, depth + 1))

    own_options = (f"-o{option}" for option in options)
    return follow((*_option("-l", user), *_option("-p", port), *own_options, alias), depth=0)


def _option(flag: str, value: str | Path | None) -> tuple[str, ...]:
    return (flag, str(value)) if value else ()


def _ask_openssh(command: tuple[str, ...]) -> Settings:
    try:
        done = subprocess.run(["ssh", "-G", "-T", *command[1:]], capture_output=True, timeout=20, input=b"")
    except FileNotFoundError:
        cause = "there is no `ssh` command to read the SSH settings"
        raise Unreachable(cause, "ssh_config", "Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        cause = f"`ssh -G {command[-1]}` did not finish in 20 s"
        raise Unreachable(cause, "ssh_config", "Check the `Match exec` lines in ssh_config.") from None
    if done.returncode:
        cause = f"OpenSSH cannot read its settings: {os.fsdecode(done.stderr).strip()}\n"
        raise Unreachable(cause, "ssh_config", "Correct that file.")
    settings: Settings = {}
    for key, _, value in (line.partition(" ") for line in os.fsdecode(done.stdout).splitlines()):
        settings.setdefault(key, []).append(value)
    return settings


def _login(command: tuple[str, ...], settings: Settings) -> Login:
    first = {key: values[0] for key, values in settings.items()}
    host, port = first["hostname"], int(first["port"])
    agent = first.get("identityagent", "SSH_AUTH_SOCK")
    # ssh -G joins these paths with spaces, and a path may hold some.
    lists = (first.get(key, "none") for key in ("userknownhostsfile", "globalknownhostsfile"))
    files = [os.devnull if file == "none" else file for text in lists for file in re.split(r" (?=[/~])", text)]
    takes_keys = first["pubkeyauthentication"] not in ("no", "false")
    prefers_keys = first.get("preferredauthentications", "publickey").startswith("publickey")
    return Login(
        command=command,
        host=host,
        port=port,
        user=first["user"],
        key_name=first.get("hostkeyalias", host if port == 22 else f"[{host}]:{port}"),
        known_hosts=tuple(Path(os.path.expanduser(file)) for file in files),
        strictness=first["stricthostkeychecking"],
        identities=tuple(Path(os.path.expanduser(file)) for file in settings.get("identityfile", [])),
        identities_only=first["identitiesonly"] == "yes",
        agent=os.environ.get(agent) if agent == "SSH_AUTH_SOCK" else agent,
        may_ask=first["batchmode"] != "yes",
        jump=None,
        has_proxy="proxycommand" in first,
        family=first["addressfamily"],
        is_plain=takes_keys and prefers_keys and all(first.get(key, "none") == "none" for key in _NOT_PLAIN),
        control=Path(first["controlpath"]) if "controlpath" in first else None,
        timeout=float(first["connecttimeout"]) if first["connecttimeout"].isdigit() else None,
    )


def _expand(text: str, login: Login) -> str:
    """Fill in the % tokens of ProxyJump."""
    alias = split_destination(login.command[-1].removeprefix("ssh://"))[1]
    tokens = {"h": login.host, "p": login.port, "r": login.user, "n": alias, "%": "%"}
    return re.sub(r"%(.)", lambda match: str(tokens.get(match[1], match[0])), text)
