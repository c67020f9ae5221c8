"""The runs in the API server's folder. They are read from there, so that they need no API server to be collected.

entities/apiServer/
    staged/<run>/        the inputs of a run that is about to start
    runs/<run>/          its inputs and results, each whole, and:
        .state.json      its number, and its record as last saved. Release 0.1.0 wrote none
        .writer          locked by the API server until the run is over
        .readers         locked, shared, by the agent of each follower
        .collected       there once an operator has a whole copy. Only such a run is pruned
"""

from __future__ import annotations

import fcntl
import os
import time

from .records import RecordFile
from .slot import Refusal, listing
from .status import ask
from .transfer import receive, remove_tree, sync

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO, Any, Literal, TypedDict

    from .request import Request
    from .slot import Slot

    class FilePart(TypedDict):
        # Only a file's first part can say `gone`, if it was replaced, or `same`, if it has the known hash.
        status: Literal["more", "end", "gone", "same"]
        content: bytes


API_SERVER = "apiServer"
STATE, WRITER, READERS, COLLECTED = ".state.json", ".writer", ".readers", ".collected"
_STATE_FILE: RecordFile[dict[str, Any]] = RecordFile(STATE)
KEPT_RUNS = 3
ASK_SECONDS, DYING_SECONDS = 10, 2
READ_BYTES = 4 << 20

_followed: dict[str, IO[str]] = {}  # the readers' lock of each run that this agent's operator follows
_opened: dict[str, IO[bytes]] = {}  # the file that is being sent, which stays readable even if it is replaced


def survey(request: Request) -> list[dict[str, Any]]:
    """Oldest first."""
    found = []
    for name in _names(request.slot):
        folder = _folder(request.slot, name)
        state = _STATE_FILE.read(folder) or {}
        is_collected = os.path.exists(os.path.join(folder, COLLECTED))
        run = {"name": name, "number": state.get("number", 0), "has_state": bool(state), "is_collected": is_collected}
        found.append({**run, "is_running": _is_locked(os.path.join(folder, WRITER), fcntl.LOCK_SH)})
    found.sort(key=lambda run: (run["number"], run["name"]))
    stateless = [run for run in found if not run["has_state"] and not run["is_collected"]]
    if stateless:
        try:
            latest = ask(_home(request.slot), {"operation": "latest"}, DYING_SECONDS) or {}
        except OSError:
            latest = {}
        for run in stateless:
            run["is_running"] = latest.get("run") == run["name"] and latest["running"]
    return found


def stage(request: Request, run: str, files: list[dict[str, Any]]) -> int:
    """Receive a new run's inputs, and make room for it. Returns its number."""
    slot, earlier = request.slot, survey(request)
    for old in earlier[: 1 - KEPT_RUNS]:
        folder = _folder(slot, old["name"])
        if old["is_collected"] and not _is_locked(os.path.join(folder, READERS), fcntl.LOCK_EX):
            # It is moved first, so that a power cut leaves no part of it to be taken for a run.
            os.makedirs(_home(slot, "staged"), exist_ok=True)
            os.rename(folder, _home(slot, "staged", old["name"]))
    remove_tree(_home(slot, "staged"))
    for file in files:
        path = _home(slot, "staged", run, file["name"])
        receive(request, path, file["size"], file["sha256"])
        sync(path)
        request.tick()
    for folder, _, _ in os.walk(_home(slot, "staged", run)):
        sync(folder)
    return 1 + int(earlier[-1]["number"] if earlier else 0)


def follow(request: Request, run: str, known: dict[str, Any]) -> dict[str, Any]:
    """The API server's news of the run, or all that is stored of it if the API server no longer has it."""
    folder = _folder(request.slot, run)
    if not os.path.isdir(folder):
        raise Refusal(
            f"its files are gone from {folder}. Look in runs/ of the checkout that took the cluster down.", "no_run"
        )
    _join_readers(folder)
    try:
        report = ask(_home(request.slot), {"operation": "follow", "run": run, **known}, ASK_SECONDS)
    except OSError as error:
        is_gone = isinstance(error, (FileNotFoundError, ConnectionError))
        has_lock = os.path.exists(os.path.join(folder, WRITER))
        if not (is_gone or has_lock) or not _await_end(request, folder):
            cause = error.strerror or error
            raise Refusal(
                f"{API_SERVER} does not answer ({cause}). See `deploy logs -e {API_SERVER}`.", "not_ready"
            ) from None
        report = None
    return {"live": report} if report else {"stored": _stored(folder)}


def read(request: Request, run: str, name: str, offset: int, known_hash: str | None) -> FilePart:
    path = os.path.join(_folder(request.slot, run), name)
    if not offset:
        while _opened:
            _opened.popitem()[1].close()
        try:
            _opened[path] = open(path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return {"status": "gone", "content": b""}
        if known_hash and _hash(request, _opened[path]) == known_hash:
            _opened.pop(path).close()
            return {"status": "same", "content": b""}
    _opened[path].seek(offset)
    content = _opened[path].read(READ_BYTES)
    if len(content) == READ_BYTES:
        return {"status": "more", "content": content}
    _opened.pop(path).close()
    return {"status": "end", "content": content}


def mark_collected(request: Request, run: str) -> None:
    folder = _folder(request.slot, run)
    if folder in _followed:
        _followed.pop(folder).close()
    with open(os.path.join(folder, COLLECTED), "w"):
        pass


def await_followers(request: Request, seconds: float) -> None:
    """Give other operators time to finish their copies, before the files are removed."""
    while _followed:
        _followed.popitem()[1].close()
    locks = [os.path.join(_folder(request.slot, name), READERS) for name in _names(request.slot)]
    _wait(request, lambda: not any(_is_locked(lock, fcntl.LOCK_EX) for lock in locks), seconds)


def _home(slot: Slot, *parts: str) -> str:
    return slot.path("entities", API_SERVER, *parts)


def _folder(slot: Slot, run: str) -> str:
    return _home(slot, "runs", run)


def _names(slot: Slot) -> list[str]:
    """Under another playbook, a user's program may keep something else in a folder of that name."""
    return [name for name in listing(_home(slot, "runs")) if os.path.exists(_home(slot, "runs", name, "spec.yaml"))]


def _is_locked(path: str, against: int) -> bool:
    try:
        with open(path, "r+") as file:
            fcntl.flock(file, against | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _join_readers(folder: str) -> None:
    if folder in _followed:
        return
    try:
        file = open(os.path.join(folder, READERS), "a+")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        _followed[folder] = file
    except OSError:
        pass  # a full disk must not keep the results from being collected


def _await_end(request: Request, folder: str) -> bool:
    """A process that dies closes its socket a moment before its lock."""
    return _wait(request, lambda: not _is_locked(os.path.join(folder, WRITER), fcntl.LOCK_SH), DYING_SECONDS)


def _wait(request: Request, condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        request.pause(0.02)
    return True


def _stored(folder: str) -> dict[str, Any]:
    state, files = _STATE_FILE.read(folder) or {}, []
    for place, _, names in os.walk(folder):
        inner = os.path.relpath(place, folder)
        for name in names:
            if name not in (STATE, WRITER, READERS, COLLECTED, ".draft"):
                files.append(os.path.normpath(os.path.join(inner, name)))
    return {"report": state.get("report"), "files": sorted(files), "overwritten": state.get("overwritten", [])}


def _hash(request: Request, file: IO[bytes]) -> str:
    import hashlib

    seen = hashlib.sha256()
    while chunk := file.read(READ_BYTES):
        seen.update(chunk)
        request.tick()
    return seen.hexdigest()
