"""Resolve a destination with `ssh -G`, so that it means here exactly what it means to OpenSSH."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from orchestrator.fleet.connection import Unreachable


@dataclass(frozen=True)
class Login:
    command: str  # how the user would log in by hand
    host: str
    port: int
    user: str
    key_name: str  # the host's name in known_hosts
    known_hosts: tuple[Path, ...]
    accepts_new_keys: bool
    identities: tuple[Path, ...]
    identities_only: bool
    agent: str | None  # its socket
    proxy: list[str] | None
    timeout: float | None


def split_destination(destination: str) -> tuple[str, str, str]:
    """User, host and port, each empty if not given."""
    user, _, address = destination.rpartition("@")
    host, _, port = address.partition(":")
    return user, host, port


def resolve(destination: str, config: Path | None) -> Login:
    user, alias, port = split_destination(destination)
    ssh = ["ssh", *(["-F", str(config)] if config else [])]
    arguments = [*(["-l", user] if user else []), *(["-p", port] if port else []), alias]
    try:
        done = subprocess.run([*ssh, "-G", "-T", *arguments], capture_output=True, text=True, timeout=20, input="")
    except FileNotFoundError:
        raise Unreachable("there is no `ssh` command to read the SSH settings. Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(
            f"`ssh -G {alias}` did not finish in 20 s. Check the `Match exec` lines in ssh_config."
        ) from None
    if done.returncode:
        raise Unreachable(f"OpenSSH cannot read its settings: {done.stderr.strip()}\n  Correct that file.")
    pairs = [line.partition(" ")[::2] for line in done.stdout.splitlines()]
    settings = dict(pairs)
    host, number = settings["hostname"], int(settings["port"])
    tokens = {"h": host, "p": str(number), "r": settings["user"], "n": alias, "d": str(Path.home()), "%": "%"}

    def expand(text: str) -> str:
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(text: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(expand(text))))

    agent = settings.get("identityagent", "SSH_AUTH_SOCK")
    agent = os.environ.get(agent, "") if agent == "SSH_AUTH_SOCK" else agent
    proxy = None
    if jumps := settings.get("proxyjump"):
        *earlier, last = jumps.split(",")
        through = ["-J", ",".join(earlier)] if earlier else []
        proxy = [*ssh, "-o", "BatchMode=yes", *through, "-W", f"[{host}]:{number}", f"ssh://{last}"]
    elif command := settings.get("proxycommand"):
        proxy = ["/bin/sh", "-c", f"exec {expand(command)}"]
    files = f"{settings['userknownhostsfile']} {settings['globalknownhostsfile']}"
    return Login(
        command=shlex.join([*ssh, *arguments]),
        host=host,
        port=number,
        user=settings["user"],
        key_name=settings.get("hostkeyalias") or (host if number == 22 else f"[{host}]:{number}"),
        # ssh -G joins the paths with spaces, and a path may hold some.
        known_hosts=tuple(map(path, re.split(r" (?=[/~])", files))),
        accepts_new_keys=settings["stricthostkeychecking"] in ("accept-new", "false"),
        identities=tuple(path(value) for key, value in pairs if key == "identityfile"),
        identities_only=settings["identitiesonly"] == "yes",
        agent=None if agent in ("none", "") else str(path(agent)),
        proxy=proxy,
        timeout=float(settings["connecttimeout"]) if settings["connecttimeout"].isdigit() else None,
    )
