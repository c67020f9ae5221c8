"""What a device's home cannot do, in words."""

from dataclasses import dataclass

from orchestrator.agent import home
from orchestrator.errors import Cause
from orchestrator.fleet.connection import Connection
from orchestrator.protocol.agent_calls import HomeFailure

HOME_CODES = ("device_file_error", "disk_full")  # what the agent says when a file operation fails

# By the system's name for the error: what is wrong with the folder, and how to mend it.
_NOT_WRITABLE = "is not writable by the login", "Make the login its owner"
_WRITE_ERRORS = {
    "EROFS": ("is on a read-only file system", "Mount it for writing"),
    "EACCES": _NOT_WRITABLE,
    "EPERM": _NOT_WRITABLE,
    "ENOTDIR": ("is a file, where a folder is needed", "Move that file away"),
    "ENOENT": ("links to a folder that is not there", "Mend the link"),
    "ENOSPC": ("is on a full disk", "Make room"),
    "EDQUOT": ("has too little left of the login's disk quota", "Make room or have the quota raised"),
    "EFBIG": ("is under a limit on the size of files", "Raise `ulimit -f` for the login"),
}
_FULL = ("ENOSPC", "EDQUOT")
_LACKS = {
    "locks": ("cannot lock files", "Mount it with locking"),
    "symlinks": ("cannot hold symbolic links", "Mount a file system there that can"),
    "hard links": ("cannot hold hard links", "Mount a file system there that can"),
    "sockets": ("cannot hold Unix sockets", "Mount a file system there that can"),
    "programs": ("cannot run programs or compiled packages", "Mount it with `exec`"),
    "privacy": ("lets other users read the cluster's keys", "Mount it so that permissions hold"),
    "inodes": ("has run out of inodes", "Remove some files"),
}


@dataclass(frozen=True)
class HomeReport:
    path: str
    problems: dict[str, Cause]  # by the ability that it lacks


def try_home(connection: Connection) -> HomeReport:
    trial = connection.call(home.try_out)
    return HomeReport(trial["home"], {failure["ability"]: explain(failure) for failure in trial["failures"]})


def explain(failure: HomeFailure, otherwise: str = "give the device another `home`") -> Cause:
    """`otherwise` is the way out for those who cannot mend it."""
    if failure["ability"] == "temporary files":
        fix = "Make /tmp writable, or set TMPDIR for the login."
        return Cause(f"it cannot make a temporary file: {failure['text']}", "device_file_error", fix)
    if failure["ability"] in _LACKS and failure["error"] not in _FULL:
        lack, remedy = _LACKS[failure["ability"]]
        what = f"{lack}: {failure['text']}"
    else:
        what, remedy = _WRITE_ERRORS.get(failure["error"], (f"cannot be written: {failure['text']}", "Check its disk"))
    is_full = failure["error"] in _FULL or failure["ability"] == "inodes"
    fix = f"{remedy}, or {otherwise}."
    return Cause(f"{failure['path']} {what}", "disk_full" if is_full else "device_file_error", fix)
