"""An environment is a folder of unpacked wheels, named by their hash. It needs neither pip nor venv."""

from __future__ import annotations

import io
import os

from . import commands
from .records import MANIFEST
from .releases import environments_of
from .request import STALL_SECONDS
from .slot import Refusal, remove_file, take_lock
from .transfer import receive, remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

    from orchestrator.protocol.agent_calls import AttachedFile, Command

    from .request import Request

CHECK_SECONDS = 3600  # It only ends a hang: the first import of PyTorch compiles thousands of files.
_claims: dict[str, IO[str]] = {}


def claim(request: Request, name: str) -> bool:
    """Whether the caller should send it. Devices that share a disk install it once: the others wait here."""
    folder = request.slot.environment(name)
    lock = _await_lock(request, folder + ".lock")
    if os.path.isdir(folder):
        lock.close()
        return False
    _claims[name] = lock
    return True


def install(request: Request, name: str, wheels: list[AttachedFile], check: Command | None, release: str) -> None:
    """The wheels are attached. The environment gets its name only once it is whole and has passed its check."""
    folder = request.slot.environment(name)
    draft = folder + ".draft"
    with _claims.pop(name) as request.awaited_lock:
        try:
            remove_tree(draft)
            paths = [os.path.join(draft, wheel["name"]) for wheel in wheels]
            for path, wheel in zip(paths, wheels):
                receive(request, path, wheel["size"], wheel["sha256"])
            for path in paths:
                _unpack(request, path, draft)
                os.unlink(path)
            if check:
                drafted = [each + ".draft" if each == name else each for each in check["environments"]]
                place = request.slot.path("staged", release)
                commands.run(request, {**check, "environments": drafted}, place, "the playbook's check", CHECK_SECONDS)
            os.rename(draft, folder)
        finally:
            remove_tree(draft)


def remove_unused(request: Request, names: list[str]) -> None:
    """Remove those of the named environments that no release on this machine needs."""
    import glob

    slot = request.slot
    # Devices that share a disk come here at the same moment; whichever is last sees that nothing is in use.
    with _await_lock(request, os.path.join(slot.home, "purge.lock")) as request.awaited_lock:
        manifests = glob.glob(os.path.join(glob.escape(slot.home), "*", "*", "*", "*", "*", MANIFEST.name))
        used = {name for path in manifests for name in environments_of(os.path.dirname(path))}
        for name in names:
            if name not in used:
                _remove(request, slot.environment(name))


def _await_lock(request: Request, path: str) -> IO[str]:
    """It waits for as long as the holder makes progress."""
    touched = None
    while True:
        try:
            return take_lock(path, STALL_SECONDS / 2, request.pause)
        except Refusal:
            before, touched = touched, os.stat(path).st_mtime_ns
            if touched == before:
                raise


def _remove(request: Request, folder: str) -> None:
    draft = folder + ".draft"
    remove_tree(draft)
    if os.path.isdir(folder):
        os.rename(folder, draft)  # so that a half-removed one is never taken for a whole one
    for place, _, files in os.walk(draft):  # this takes long, so it ticks as it goes
        for file in files:
            os.unlink(os.path.join(place, file))
        request.tick()
    remove_tree(draft)
    remove_file(folder + ".lock")


class _Wheel(io.FileIO):
    """Each read is progress, since one library in it may take minutes to unpack."""

    def __init__(self, path: str, request: Request) -> None:
        super().__init__(path)
        self._request = request

    def read(self, size: int | None = -1, /) -> bytes:
        self._request.tick()
        return super().read(size)


def _unpack(request: Request, wheel: str, folder: str) -> None:
    import zipfile

    with _Wheel(wheel, request) as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            top, _, rest = member.filename.partition("/")
            if top.endswith(".data") and rest.startswith(("purelib/", "platlib/")):
                member.filename = rest.partition("/")[2]
            if member.filename and not member.is_dir():
                path = archive.extract(member, folder)
                unix_mode = member.external_attr >> 16
                if unix_mode & 0o100:
                    os.chmod(path, 0o700)
