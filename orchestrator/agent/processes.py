"""Find and end exactly the processes that an entity started.

A process is known by its id together with its start time, so a recycled id is never signalled. It belongs to an
entity if it descends from the entity's supervisor or carries the entity's random token in its environment.
"""

from __future__ import annotations

import os
import signal
import time

from .slot import listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Tuple

    Identity = Tuple[int, str]
    Row = Tuple[int, str, bytes]  # parent, start time, environment

TOKEN = "DEPLOY_UNIT"
GRACE_SECONDS = 5
_STATE, _PARENT, _THREADS, _STARTED = 0, 1, 17, 19  # the fields of /proc/PID/stat, counted from after the name
HAS_PROC = os.path.exists("/proc/self/stat")


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


_HAS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_BOOT = read("/proc/sys/kernel/random/boot_id").decode().strip()
# Containers on one kernel share the boot, but each counts its own process ids.
NAMESPACE = os.readlink("/proc/self/ns/pid") if os.path.islink("/proc/self/ns/pid") else ""


def _from_proc(only: int | None, with_environments: bool) -> dict[int, Row]:
    rows = {}
    for name in [str(only)] if only else filter(str.isdigit, os.listdir("/proc")):
        # The first thread's file says the same as the process's, which QEMU fakes on an emulated device.
        fields = read(f"/proc/{name}/task/{name}/stat").rpartition(b")")[2].split()
        if not fields:
            continue
        # A process whose first thread has ended shows as a zombie, yet its other threads still hold its ports.
        if fields[_STATE] not in b"ZX" or int(fields[_THREADS]) > 1:
            environment = read(f"/proc/{name}/environ") if with_environments else b""
            rows[int(name)] = int(fields[_PARENT]), f"{_BOOT}/{int(fields[_STARTED])}", environment
    return rows


def _from_ps(only: int | None) -> dict[int, Row]:
    import subprocess

    command = ["ps", *(["p", str(only)] if only else ["axeww"]), "-o", "pid=,ppid=,stat=,lstart=,command="]
    steady = {"PATH": "/bin:/usr/bin", "LC_ALL": "C", "TZ": "UTC"}
    lines = subprocess.run(command, capture_output=True, env=steady, timeout=20).stdout.splitlines()
    split = (line.split(None, 8) for line in lines)
    return {
        int(fields[0]): (int(fields[1]), b" ".join(fields[3:8]).decode(), fields[8])
        for fields in split
        if len(fields) == 9 and fields[0].isdigit() and not fields[2].startswith(b"Z")
    }


def table(only: int | None, with_environments: bool = False) -> dict[int, Row]:
    return _from_proc(only, with_environments) if HAS_PROC else _from_ps(only)


def identify(pid: int) -> Identity | None:
    row = table(pid).get(pid)
    return (pid, row[1]) if row else None


def is_alive(identity: Identity | None) -> bool:
    return identity is not None and identify(identity[0]) == tuple(identity)


def is_of_earlier_boot(identity: Identity | None) -> bool:
    return identity is not None and not identity[1].startswith(_BOOT)


def _descendants(roots: Iterable[Identity]) -> set[Identity]:
    found = set(filter(is_alive, roots))
    frontier = [pid for pid, _ in found]
    while frontier:
        tasks = f"/proc/{frontier.pop()}/task"
        children = (pid for task in listing(tasks) for pid in read(f"{tasks}/{task}/children").split())
        new = set(filter(None, map(identify, map(int, children)))) - found
        found |= new
        frontier += [pid for pid, _ in new]
    return found


def family(roots: Iterable[Identity], tokens: list[str]) -> set[Identity]:
    """The living among the `roots`, the processes that carry one of the `tokens`, and all their descendants."""
    if not tokens and HAS_PROC and _HAS_CHILDREN:  # which spares a look at every process
        return _descendants(roots)
    rows = table(only=None, with_environments=bool(tokens))
    wanted = {token.encode() for token in tokens}
    prefix = f"{TOKEN}=".encode()
    found = {pid for pid, started in roots if pid in rows and rows[pid][1] == started}
    children: dict[int, list[int]] = {}
    for pid, (parent, _, environment) in rows.items():
        children.setdefault(parent, []).append(pid)
        if environment.partition(prefix)[2][:32] in wanted:
            found.add(pid)
    frontier = list(found)
    while frontier:
        new = set(children.get(frontier.pop(), ())) - found
        found |= new
        frontier += new
    return {(pid, rows[pid][1]) for pid in found if pid != os.getpid()}


def send(identity: Identity, *signals: int) -> None:
    for number in signals:
        try:
            if is_alive(identity):
                os.kill(identity[0], number)
        except (ProcessLookupError, PermissionError):
            pass


def end(
    roots: list[Identity], tokens: list[str], pause: Callable[[float], None], spared: Iterable[Identity] = ()
) -> set[Identity]:
    """TERM, then KILL after a grace period. The `spared` get only the KILL. Returns those that outlived even that."""
    start = time.monotonic()
    warned = set(spared)
    known = set(roots)
    while True:
        living = family(known, tokens)
        known |= living  # a child stays known when its parent dies
        waited = time.monotonic() - start
        if not living or waited > 2 * GRACE_SECONDS:
            return living
        # Parents first: one that sees its child die may exit before its own handler runs.
        for identity in sorted(living, key=lambda each: (each not in roots, each)):
            if waited > GRACE_SECONDS:
                send(identity, signal.SIGKILL)
            elif identity not in warned:
                send(identity, signal.SIGTERM, signal.SIGCONT)
        warned |= living
        pause(min(0.1, 0.005 + waited / 4))
