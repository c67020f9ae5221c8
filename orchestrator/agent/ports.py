"""Whether ports are free, and who holds those that are not."""

from __future__ import annotations

import _socket as socket  # the module on top of it takes ten times as long to import
import errno
import os

from .processes import HAS_PROC, family
from .slot import listing
from .status import dial, running_tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import PortProblem

    from .request import Request

_LISTENING = "0A"
_stand_ins: list[socket.socket] = []


def check(request: Request, listeners: list[tuple[str, str, int]]) -> list[PortProblem]:
    """Each listener is an entity's name, address and port."""
    problems: list[PortProblem] = []
    for name, address, port in listeners:
        try:
            _bound(address, port).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                pid, holder = _holder(port)
                # An entity of ours may be between two lives, with its port held by either or just let go.
                ours = {member for member, _ in family(roots=[], tokens=running_tokens(request.slot))}
                if pid in ours or _is_free(address, port):
                    continue
                cause = f"it is taken by {holder}"
                fix = f"Stop that, or give {name} another `port`."
            elif error.errno == errno.EADDRNOTAVAIL:
                cause = f"the device has no address {address}"
                fix = "Correct its `ipv4`, or set `bind` if it is behind NAT."
            else:
                cause = str(error.strerror)
                fix = f"Give {name} another `port`."
            problems.append({"what": f"{name} cannot listen on {address}:{port}: {cause}", "fix": fix})
    return problems


def _bound(address: str, port: int) -> socket.socket:
    probe = socket.socket()
    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    probe.bind((address, port))
    return probe


def _is_free(address: str, port: int) -> bool:
    try:
        _bound(address, port).close()
    except OSError:
        return False
    return True


def stand_in(request: Request, listeners: list[tuple[str, int]]) -> None:
    """Listen on the free ports, until this agent ends, so that links can be tried before anything runs."""
    for address, port in listeners:
        try:
            _stand_ins.append(_bound(address, port))
            _stand_ins[-1].listen(4096)
        except OSError:
            pass  # `check` says why


def reach(request: Request, addresses: list[tuple[str, int]]) -> list[str | None]:
    """For each address, why it cannot be dialled, or None."""
    failures = []
    for host, port in addresses:
        request.tick()
        failures.append(dial(host, port))
    return failures


def _holder(port: int) -> tuple[int | None, str]:
    try:
        return _holder_from_proc(port) if HAS_PROC else _holder_from_lsof(port)
    except OSError:
        return None, "a process that could not be identified"


def _holder_from_proc(port: int) -> tuple[int | None, str]:
    sockets = {}
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as file:
            for fields in map(str.split, file):
                _, address, _, state, _, _, _, uid, _, inode, *_ = fields
                if address.endswith(f":{port:04X}") and state == _LISTENING:
                    sockets[f"socket:[{inode}]"] = int(uid)
    for pid in filter(str.isdigit, listing("/proc")):
        try:
            # realpath, unlike readlink, passes over a descriptor that closes meanwhile.
            held = (os.path.realpath(f"/proc/{pid}/fd/{fd}") for fd in listing(f"/proc/{pid}/fd"))
            if any(os.path.basename(target) in sockets for target in held):
                with open(f"/proc/{pid}/cmdline", errors="replace") as file:
                    return int(pid), "pid {} ({})".format(pid, " ".join(file.read().replace("\0", " ").split())[:200])
        except OSError:
            continue
    return None, f"a process of the user with uid {min(sockets.values())}" if sockets else "an outgoing connection"


def _holder_from_lsof(port: int) -> tuple[int | None, str]:
    import subprocess

    command = ["lsof", "-nP", "-S", "5", f"-iTCP:{port}", "-sTCP:LISTEN", "-Fpc"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    fields = {line[0]: line[1:] for line in output.split("\n") if line}
    if "p" not in fields:
        return None, "another user's process"
    return int(fields["p"]), f"pid {fields['p']} ({fields.get('c')})"
