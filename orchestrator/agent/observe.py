"""What a device is, and what it holds and runs."""

from __future__ import annotations

import os
import sys
import time

from . import locks
from .processes import read
from .slot import HISTORY, listing, read_record
from .status import damaged_files, describe, manifest, running_tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request
    from .slot import Slot

_GPU_NODES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")  # cards, Jetsons, and WSL


def observe(request: Request, lock: dict[str, Any] | None) -> dict[str, Any]:
    """With `lock`, it takes the device's lock first if it can."""
    slot, held_by = request.slot, lock and locks.take(request, **lock)
    service, history = read_record(slot.path("service.json")), read_record(slot.path(HISTORY))
    siblings = (slot.sibling(name) for name in listing(os.path.dirname(slot.root)) if name != slot.device)
    return {
        "held_by": held_by,
        "facts": facts(slot.home),
        "deployment": history.get("number"),
        "up_since": history.get("up_since"),
        "party": history.get("party", []),
        "service": service["text"] if service and os.path.exists(service["link"]) else None,
        "release": _release(slot),
        "environments": [name for name in listing(slot.environment("")) if "." not in name],
        "entities": [entity for entity in (describe(slot, name) for name in slot.entity_names()) if entity],
        "siblings": {each.device: running_tokens(each) for each in siblings},
    }


def _release(slot: Slot) -> dict[str, Any] | None:
    """The current release, with only those files that are still as they were pushed."""
    record = manifest(slot.path("current"))
    if not record:
        return None
    damaged = damaged_files(slot.path("current"))
    intact = {name: version for name, (version, *_) in record["files"].items() if name not in damaged}
    return {**record, "files": intact, "damaged": damaged}


def facts(home: str) -> dict[str, Any]:
    while not os.path.exists(home):
        home = os.path.dirname(home)
    disk, system = os.statvfs(home), os.uname()
    connection = os.environ.get("SSH_CONNECTION", "").split()
    return {
        "python": list(sys.version_info[:3]),
        "system": sys.platform,
        "machine": system.machine,
        "kernel": system.release,
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "glibc": _glibc(),
        "free_bytes": disk.f_bavail * disk.f_frsize,
        "memory": _memory(),
        "has_systemd": os.path.isdir("/run/systemd/system"),
        "has_gpu": any(map(os.path.exists, _GPU_NODES)),
        "clock": time.time(),
        "ssh_address": connection[2] if len(connection) == 4 else None,
    }


def _memory() -> int:
    limits = (read(f"/sys/fs/cgroup/{name}").strip() for name in ("memory.max", "memory/memory.limit_in_bytes"))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(bytes.isdigit, limits))])


def _glibc() -> list[int] | None:
    try:
        return [int(part) for part in str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1].split(".")[:2]]
    except (OSError, ValueError, IndexError):
        return None
