"""Try on a device's home what `up` and `run` will do there. Nothing is left behind."""

from __future__ import annotations

import errno
import fcntl
import os
import time

from .services import UNITS_FOLDER
from .transfer import remove_tree, sync

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import HomeFailure, HomeTrial

    from .request import Request

_RESERVED_AT_ONCE = 16 << 20


def try_out(request: Request) -> HomeTrial:
    slot = request.slot
    for path in (slot.root, slot.environment(""), os.path.join(slot.home, "locks")):
        if failure := try_writing(path):
            return {"home": slot.home, "failures": [failure]}
    failures: list[HomeFailure] = []
    folder = _scratch_path(_nearest(slot.home))
    os.mkdir(folder)
    try:
        file = os.path.join(folder, "file")
        with open(file, "w") as written:
            written.write("#!/bin/sh\n")
        for ability, trial in _TRIALS.items():
            try:
                trial(file)
            except OSError as error:
                failures.append(_failure(ability, slot.home, error))
    finally:
        remove_tree(folder)
    return {"home": slot.home, "failures": failures}


def try_writing(folder: str) -> HomeFailure | None:
    folder = _nearest(folder)
    path = _scratch_path(folder)
    try:
        file = open(path, "xb", buffering=0)  # noqa: SIM115
        try:
            with file:
                file.write(os.urandom(8192))
            sync(path)  # a file server reports a quota only now
        finally:
            os.unlink(path)
    except OSError as error:
        return _failure("write", folder, error)
    return None


def try_service_folder(request: Request) -> HomeFailure | None:
    """systemd's folder is in the login's own home, wherever the device's `home` is."""
    return try_writing(os.path.expanduser(UNITS_FOLDER))


def try_reading(request: Request, path: str) -> str | None:
    """Why a source's own file or folder cannot be read. Nothing of its content is looked at."""
    path = os.path.expanduser(path)
    try:
        os.stat(path)
    except OSError as error:
        return error.strerror or str(error)
    return None if os.access(path, os.R_OK) else os.strerror(errno.EACCES)


def try_room(request: Request, size: int, files: int, seconds: float) -> HomeFailure | None:
    """A quota does not show in the free space, so the room is really taken, for as long as `seconds` allow."""
    import tempfile

    home = _nearest(request.slot.home)
    disk = os.statvfs(home)
    if disk.f_files and disk.f_favail < files:  # some file systems count none
        return {
            "ability": "inodes",
            "path": home,
            "error": "",
            "text": f"{disk.f_favail:,} are left of the {files:,} needed",
        }
    if not hasattr(os, "posix_fallocate"):  # macOS
        return None
    deadline = time.monotonic() + seconds
    try:
        with tempfile.TemporaryFile(dir=home) as file:
            for start in range(0, size, _RESERVED_AT_ONCE):
                os.posix_fallocate(file.fileno(), start, min(_RESERVED_AT_ONCE, size - start))
                request.tick()
                if time.monotonic() > deadline:
                    break
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _failure("write", home, error)
    return None


def _failure(ability: str, path: str, error: OSError) -> HomeFailure:
    name = errno.errorcode.get(error.errno or 0, "")
    return {"ability": ability, "path": path, "error": name, "text": error.strerror or str(error)}


def _nearest(path: str) -> str:
    """What exists of the path. `up` would make the rest."""
    path = os.path.normpath(path)
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _scratch_path(folder: str) -> str:
    return os.path.join(folder, f".deploy-trial.{os.urandom(4).hex()}")


def _lock(file: str) -> None:
    with open(file, "a") as first, open(file, "a") as second:
        fcntl.flock(first, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
    raise OSError("a lock keeps nobody out")


def _symlink(file: str) -> None:
    os.symlink("file", file + ".symlink")
    os.stat(file + ".symlink")


def _hard_link(file: str) -> None:
    os.link(file, file + ".link")


def _execute(file: str) -> None:
    """Where a file cannot be run, a compiled package cannot be loaded either."""
    os.chmod(file, 0o700)
    if not os.access(file, os.X_OK):
        raise OSError("it is mounted noexec")


def _listen(file: str) -> None:
    import socket

    os.chdir(os.path.dirname(file))  # a socket's path may be only about 100 bytes long
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("socket")
    finally:
        os.chdir("/")


def _keep_private(file: str) -> None:
    mode = os.stat(file).st_mode & 0o777
    if mode & 0o077:
        raise OSError(f"a file that is made private has the mode {mode:o}")


def _make_temporary_file(file: str) -> None:
    import tempfile

    tempfile.TemporaryFile().close()


_TRIALS = {
    "privacy": _keep_private,
    "locks": _lock,
    "symlinks": _symlink,
    "hard links": _hard_link,
    "programs": _execute,
    "sockets": _listen,
    "temporary files": _make_temporary_file,
}
