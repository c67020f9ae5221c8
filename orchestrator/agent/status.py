"""The state of one entity, as of now."""

from __future__ import annotations

import json
import os
import time

from .processes import is_alive, is_of_earlier_boot
from .records import UNIT, read_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from socket import socket as Socket
    from typing import Any

    from orchestrator.protocol.agent_calls import EntityReport, EntityState, UnitRecord
    from orchestrator.protocol.health import Health

    from .records import ProcessState
    from .slot import Slot

HEALTH_SECONDS = 3
STARTING_SECONDS = 300
JOB = "job"  # in place of a readiness check, for a process that is meant to end


def running_tokens(slot: Slot) -> list[str]:
    """The tokens of the slot's entities that have a process on this machine; a shared disk also shows others'."""
    tokens = []
    for name in slot.entity_names():
        record = read_state(slot.entity(name))
        if is_alive(record.get("supervisor")) or is_alive(record.get("process")):
            unit = UNIT.read(slot.entity(name))
            tokens.append(unit["token"] if unit else "")
    return tokens


def describe(slot: Slot, name: str) -> EntityReport | None:
    """None if the entity was stopped on purpose, or never started."""
    folder = slot.entity(name)
    unit = UNIT.read(folder)
    if not unit:
        return None
    record = read_state(folder)
    process = record.get("process")
    is_running = is_alive(process)
    if is_alive(record.get("supervisor")):
        state, detail = _supervised_state(folder, unit, record, is_running=is_running)
    else:  # it may just have recorded a job's end, so the record is read again
        state, detail = _unsupervised_state(read_state(folder), is_running=is_running)
    return {
        "name": unit["name"],
        "kind": unit["kind"],
        "ipv4": unit["ipv4"],
        "port": unit["port"],
        "configuration": unit["configuration"],
        "token": unit["token"],
        "state": state,
        "detail": detail,
        "pid": process[0] if process and is_running else None,
        "restarts": record.get("restarts", 0),
    }


def _job_outcome(record: ProcessState) -> tuple[EntityState, str]:
    return "failed" if record["code"] else "finished", f"it {record['exit']}"


def _unsupervised_state(record: ProcessState, is_running: bool) -> tuple[EntityState, str]:
    if "code" in record:
        return _job_outcome(record)
    if is_of_earlier_boot(record.get("supervisor")):
        return "dead", "the device has rebooted"
    if is_running:
        return "dead", "its supervisor is gone"
    return "dead", "it was killed, or the device restarted"


def _supervised_state(folder: str, unit: UnitRecord, record: ProcessState, is_running: bool) -> tuple[EntityState, str]:
    if "code" in record:
        return _job_outcome(record)
    if not is_running:
        if record.get("exit"):
            return "restarting", f"it {record['exit']}"
        return "starting", "it is being started"
    state, detail = _readiness(folder, unit, record["started"])
    if state == "starting" and time.time() - record["started"] > STARTING_SECONDS:
        state = "unresponsive"
    if record.get("is_oom"):  # its restart is over in a moment, so the cause stays in view
        detail = "; ".join(filter(None, [detail, f"before its last restart it {record['exit']}"]))
    return state, detail


def _readiness(folder: str, unit: UnitRecord, started: float) -> tuple[EntityState, str]:
    if unit["ready"] == JOB:
        return "running", ""
    if unit["ready"] == "running":
        if abs(time.time() - started) < 1:
            return "starting", "it has run for under a second"
        return "ready", ""
    if unit["ready"] == "port":
        if dial(unit["bind"], unit["port"] or 0):
            return "starting", f"nothing answers on {unit['bind']}:{unit['port']}"
        return "ready", ""
    return _state_by_health(folder)


def _state_by_health(folder: str) -> tuple[EntityState, str]:
    try:
        health: Health = ask(folder, {"operation": "health"}, HEALTH_SECONDS)
    except (FileNotFoundError, ConnectionError):
        return "starting", "it has not finished loading"
    except OSError:
        return "unresponsive", f"it did not answer within {HEALTH_SECONDS} s"
    if cause := health.get("stuck"):
        return "unresponsive", cause
    if cause := health.get("restarting"):
        return "restarting", cause
    if cause := health.get("waiting"):
        return "waiting", cause
    return "ready", health.get("activity") or ""


def dial(host: str, port: int) -> str | None:
    """Why a TCP connection fails, or None if it works."""
    import _socket  # the module on top of it takes ten times as long to import

    for seconds in (0.1, 1.5):  # after a full queue, the kernel would wait a second to try again
        probe = _socket.socket()
        probe.settimeout(seconds)
        try:
            probe.connect(("127.0.0.1" if host == "0.0.0.0" else host, port))
            return None
        except _socket.timeout:
            continue
        except OSError as error:
            return str(error.strerror or error).lower()
        finally:
            probe.close()
    return "timed out"


def _connect(control: Socket, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            control.connect("control.sock")
            return
        except BlockingIOError:  # many are asking at once, and its queue is full
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def ask(folder: str, question: Mapping[str, object], seconds: float) -> Any:
    """Put a question to the entity's control socket."""
    import socket

    os.chdir(folder)  # a socket's path may be only about 100 bytes long
    try:
        with socket.socket(socket.AF_UNIX) as control:
            control.settimeout(seconds)
            _connect(control, seconds)
            control.sendall(json.dumps(question).encode() + b"\n")
            answer = control.makefile("rb").readline()
    finally:
        os.chdir("/")
    if not answer.endswith(b"\n"):
        raise ConnectionResetError("it closed the connection")
    return json.loads(answer)
