"""What a device is, and what it holds and runs."""

from __future__ import annotations

import os
import sys
import time

from . import locks, services
from .interpreter import PROBLEM
from .processes import read
from .records import HISTORY, MANIFEST
from .releases import damaged_files
from .slot import listing
from .status import describe, running_tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import DeviceReport, LockRequest, ReleaseReport
    from orchestrator.protocol.facts import Facts

    from .request import Request
    from .slot import Slot

_GPU_NODES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")  # cards, Jetsons, and WSL


def observe(request: Request, lock: LockRequest | None) -> DeviceReport:
    """With `lock`, it takes the device's lock first if it can."""
    slot = request.slot
    held_by = locks.take(request, **lock) if lock else None
    history = HISTORY.read(slot.root) or {}
    reports = [describe(slot, name) for name in slot.entity_names()]
    siblings = [slot.sibling(name) for name in listing(os.path.dirname(slot.root)) if name != slot.device]
    return {
        "held_by": held_by,
        "facts": facts(slot.home),
        "deployment": history.get("number"),
        "up_since": history.get("up_since"),
        "party": history.get("party", []),
        "service": services.installed(slot),
        "release": _release(slot),
        "environments": [name for name in listing(slot.environment("")) if "." not in name],
        "entities": [report for report in reports if report],
        "siblings": {sibling.device: running_tokens(sibling) for sibling in siblings},
    }


def _release(slot: Slot) -> ReleaseReport | None:
    manifest = MANIFEST.read(slot.path("current"))
    if manifest is None:
        return None
    damaged = damaged_files(slot.path("current"))
    return {
        "files": {name: version for name, (version, *_) in manifest["files"].items() if name not in damaged},
        "damaged": damaged,
        "authority": manifest["authority"],
        "expires": manifest.get("expires"),
    }


def facts(home: str) -> Facts:
    while not os.path.exists(home):
        home = os.path.dirname(home)
    disk = os.statvfs(home)
    system = os.uname()
    connection = os.environ.get("SSH_CONNECTION", "").split()
    return {
        "python": list(sys.version_info[:3]),
        "executable": sys.executable,
        "python_problem": os.environ.get(PROBLEM),
        "is_free_threaded": "t" in sys.abiflags,
        "system": sys.platform,
        "machine": system.machine,
        "kernel": system.release,
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "glibc": _glibc(),
        "free_bytes": disk.f_bavail * disk.f_frsize,
        "memory": _memory(),
        "has_systemd": os.path.isdir("/run/systemd/system"),
        "has_gpu": has_gpu(),
        "clock": time.time(),
        "ssh_address": connection[2] if len(connection) == 4 else None,
    }


def has_gpu() -> bool:
    return any(map(os.path.exists, _GPU_NODES))


def _memory() -> int:
    limits = (read(f"/sys/fs/cgroup/{name}").strip() for name in ("memory.max", "memory/memory.limit_in_bytes"))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(bytes.isdigit, limits))])


def _glibc() -> list[int] | None:
    try:
        return [int(part) for part in str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1].split(".")[:2]]
    except (OSError, ValueError, IndexError):
        return None
