"""Resolve a destination with `ssh -G`, so that it means here exactly what it means to OpenSSH."""

import getpass
import os
import re
import shlex
import socket
import subprocess
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.fleet.connection import Unreachable

Settings = dict[str, list[str]]  # what `ssh -G` prints. A keyword may have several values.

MAX_JUMPS = 8
_RESOLVING = threading.Semaphore(8)  # each takes a process and three pipes


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...]  # how the user would log in by hand
    host: str
    port: int
    user: str
    key_alias: str | None
    known_hosts: tuple[Path, ...]
    strictness: str  # true, ask, accept-new or false
    identities: tuple[Path, ...]
    certificates: tuple[Path, ...]
    identities_only: bool
    agent: str | None  # its socket
    methods: frozenset[str]
    may_ask: bool
    jump: "Login | None"
    proxy: tuple[str, ...] | None
    control: Path | None  # the socket of a shared OpenSSH connection
    timeout: float | None

    @property
    def key_name(self) -> str:
        """The host's name in known_hosts."""
        return self.key_alias or (self.host if self.port == 22 else f"[{self.host}]:{self.port}")

    @property
    def by_hand(self) -> str:
        return shlex.join(self.command)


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
        hop = *_option("-J", earlier_hops), f"ssh://{last_hop.removeprefix('ssh://')}"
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
    login = Login(
        command=command,
        host=first["hostname"],
        port=int(first["port"]),
        user=first["user"],
        key_alias=first.get("hostkeyalias"),
        known_hosts=(),
        strictness=first["stricthostkeychecking"],
        identities=(),
        certificates=(),
        identities_only=first["identitiesonly"] == "yes",
        agent=None,
        methods=_methods(first),
        may_ask=first["batchmode"] != "yes",
        jump=None,
        proxy=None,
        control=Path(first["controlpath"]) if "controlpath" in first else None,
        timeout=float(first["connecttimeout"]) if first["connecttimeout"].isdigit() else None,
    )

    def paths(texts: list[str]) -> tuple[Path, ...]:
        return tuple(Path(os.path.expanduser(os.path.expandvars(_expand(text, login)))) for text in texts)

    agent = first.get("identityagent", "SSH_AUTH_SOCK")
    agent = os.environ.get(agent, "") if agent == "SSH_AUTH_SOCK" else agent
    # ssh -G joins these paths with spaces, and a path may hold some.
    lists = (first.get(key, "none") for key in ("userknownhostsfile", "globalknownhostsfile"))
    files = [os.devnull if file == "none" else file for text in lists for file in re.split(r" (?=[/~])", text)]
    proxy = first.get("proxycommand")
    return replace(
        login,
        known_hosts=paths(files),
        identities=paths(settings.get("identityfile", [])),
        certificates=paths(settings.get("certificatefile", [])),
        agent=None if agent in ("none", "") else str(paths([agent])[0]),
        proxy=("/bin/sh", "-c", f"exec {_expand(proxy, login)}") if proxy else None,
    )


def _methods(settings: dict[str, str]) -> frozenset[str]:
    """The ways to log in that the settings allow."""
    switches = {
        "publickey": "pubkeyauthentication",
        "password": "passwordauthentication",
        "keyboard-interactive": "kbdinteractiveauthentication",
    }
    preferred = settings.get("preferredauthentications", ",".join(switches)).split(",")
    switched_off = {method for method, switch in switches.items() if settings.get(switch) in ("no", "false")}
    return frozenset(preferred) - switched_off


def _expand(text: str, login: Login) -> str:
    """Fill in the % tokens of ssh_config."""
    alias = login.command[-1].removeprefix("ssh://")
    here = socket.gethostname()
    tokens = {"h": login.host, "p": login.port, "r": login.user, "n": split_destination(alias)[1], "%": "%"}
    tokens |= {"d": Path.home(), "u": getpass.getuser(), "i": os.getuid(), "l": here, "L": here.partition(".")[0]}
    tokens["k"] = login.key_alias or tokens["n"]
    return re.sub(r"%(.)", lambda match: str(tokens.get(match[1], match[0])), text)
