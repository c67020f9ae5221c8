"""The runs in the API server's folder. They are read from there, so that they need no API server to be collected.

entities/apiServer/
    staged/<run>/        the inputs of a run that is about to start
    runs/<run>/          its inputs and results, each whole, and:
        .state.json      its number. Release 0.1.0 wrote none
        .events.jsonl    its events, one on each line. Release 0.1.0 wrote none
        .writer          locked by the API server until the run is over
        .readers         locked, shared, by the agent of each follower
        .collected       there once an operator has a whole copy. Only such a run is pruned
"""

from __future__ import annotations

import fcntl
import json
import os
import time

from .records import RecordFile
from .slot import Refusal, listing
from .status import ask
from .transfer import receive, remove_tree, sync

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO, TypeGuard

    from orchestrator.protocol.stored_runs import (
        FilePart,
        FirstReleaseReport,
        FollowReply,
        LatestRun,
        LiveNews,
        LogEntry,
        RunListing,
        RunStateFile,
        StagedFile,
    )

    from .request import Request
    from .slot import Slot

API_SERVER = "apiServer"
STATE: RecordFile[RunStateFile] = RecordFile(".state.json")
LOG = ".events.jsonl"
WRITER = ".writer"
READERS = ".readers"
COLLECTED = ".collected"
KEPT_RUNS = 3
ASK_SECONDS = 10
DYING_SECONDS = 2
READ_BYTES = 4 << 20

_followed: dict[str, IO[str]] = {}  # the readers' lock of each run that this agent's operator follows
_opened: dict[str, IO[bytes]] = {}  # the file that is being sent, which stays readable even if it is replaced


def survey(request: Request) -> list[RunListing]:
    """Oldest first."""
    found: list[RunListing] = []
    for name in _names(request.slot):
        folder = _folder(request.slot, name)
        state = STATE.read(folder)
        found.append(
            {
                "name": name,
                "number": state["number"] if state else 0,
                "has_state": state is not None,
                "is_collected": os.path.exists(os.path.join(folder, COLLECTED)),
                "is_running": _is_locked(os.path.join(folder, WRITER), fcntl.LOCK_SH),
            }
        )
    found.sort(key=lambda run: (run["number"], run["name"]))
    # Release 0.1.0 held no lock, so only its API server can say whether a run is in progress.
    stateless = [run for run in found if not run["has_state"] and not run["is_collected"]]
    latest = _latest(request.slot) if stateless else None
    for run in stateless:
        run["is_running"] = latest is not None and latest["run"] == run["name"] and latest["running"]
    return found


def stage(request: Request, run: str, files: list[StagedFile]) -> int:
    """Receive a new run's inputs, and make room for it. Returns its number."""
    slot = request.slot
    earlier = survey(request)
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
    return earlier[-1]["number"] + 1 if earlier else 1


def follow(request: Request, run: str, since: int, seconds: float) -> FollowReply:
    """The API server's events after number `since`, or all that is stored if the API server no longer has the run."""
    folder = _folder(request.slot, run)
    if not os.path.isdir(folder):
        gone = f"its files are gone from {folder}. Look in runs/ of the checkout that took the cluster down."
        raise Refusal(gone, "no_run")
    _join_readers(folder)
    if not os.path.exists(os.path.join(folder, LOG)):
        return _follow_first_release(request, run, seconds)
    question = {"operation": "follow", "run": run, "since": since, "seconds": seconds}
    try:
        news = ask(_home(request.slot), question, ASK_SECONDS)
    except OSError as error:
        if not _await_end(request, folder):
            raise _silence(error) from None
        news = None
    return {"live": news} if _is_news(news) else {"entries": _read_log(folder), "files": _files(folder)}


def read_from(request: Request, run: str, name: str, offset: int) -> FilePart:
    """A part of a file that only grows."""
    try:
        with open(os.path.join(_folder(request.slot, run), name), "rb") as file:
            file.seek(offset)
            content = file.read(READ_BYTES)
    except FileNotFoundError:
        return {"status": "gone", "content": b""}
    return {"status": "more" if len(content) == READ_BYTES else "end", "content": content}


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


def _latest(slot: Slot) -> LatestRun | None:
    try:
        latest = ask(_home(slot), {"operation": "latest"}, DYING_SECONDS)
    except OSError:
        return None
    return latest if _is_latest_run(latest) else None


def _is_latest_run(answer: object) -> TypeGuard[LatestRun]:
    return isinstance(answer, dict) and answer.keys() >= {"run", "running"}


def _is_news(answer: object) -> TypeGuard[LiveNews]:
    return isinstance(answer, dict) and answer.keys() >= {"entries", "age", "over"}


def _is_first_release_report(answer: object) -> TypeGuard[FirstReleaseReport]:
    return isinstance(answer, dict) and "record" in answer


def _follow_first_release(request: Request, run: str, seconds: float) -> FollowReply:
    """Such a run's record is only in the memory of its API server."""
    home = _home(request.slot)
    report: object = None
    try:
        latest = ask(home, {"operation": "latest"}, ASK_SECONDS)
        if _is_latest_run(latest) and latest["run"] == run:
            if latest["running"]:
                request.pause(seconds)
            question = {"operation": "follow", "run": run, "version": 0, "phases": -1, "files": 0, "events": 0}
            report = ask(home, {**question, "seconds": 0}, ASK_SECONDS)
    except (FileNotFoundError, ConnectionError):
        pass  # it is gone
    except OSError as error:
        raise _silence(error) from None
    files = _files(_folder(request.slot, run))
    return {"files": files, "first_release": report} if _is_first_release_report(report) else {"files": files}


def _silence(error: OSError) -> Refusal:
    cause = error.strerror or error
    return Refusal(f"{API_SERVER} does not answer ({cause}). See `deploy logs -e {API_SERVER}`.", "not_ready")


def _read_log(folder: str) -> list[LogEntry]:
    entries = []
    with open(os.path.join(folder, LOG), "rb") as file:
        for line in file:
            try:
                entries.append(json.loads(line))
            except ValueError:  # a power cut has torn its end
                break
    return entries


def _files(folder: str) -> list[str]:
    files = []
    for place, _, names in os.walk(folder):
        for name in names:
            if name not in (STATE.name, LOG, WRITER, READERS, COLLECTED, ".draft"):
                files.append(os.path.relpath(os.path.join(place, name), folder))
    return sorted(files)


def _hash(request: Request, file: IO[bytes]) -> str:
    import hashlib

    seen = hashlib.sha256()
    while chunk := file.read(READ_BYTES):
        seen.update(chunk)
        request.tick()
    return seen.hexdigest()
