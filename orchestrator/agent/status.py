"""The state of one entity, as of now."""

from __future__ import annotations

import json
import os
import time

from .processes import is_alive, is_of_earlier_boot
from .records import UNIT, read_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from orchestrator.protocol.agent_calls import EntityReport, EntityState, UnitRecord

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
    folder = slot.path("entities", name)
    unit = UNIT.read(folder)
    if not unit:
        return None
    record = read_state(folder)
    running, supervised = is_alive(record.get("process")), is_alive(record.get("supervisor"))
    if not supervised:  # it may just have recorded a job's end
        record = read_state(folder)
    state: EntityState
    if "code" in record:
        state, detail = "failed" if record["code"] else "finished", f"it {record['exit']}"
    elif is_of_earlier_boot(record.get("supervisor")):
        state, detail = "dead", "the device has rebooted"
    elif not supervised:
        state, detail = "dead", "its supervisor is gone" if running else "it was killed, or the device restarted"
    elif running:
        state, detail = _readiness(folder, unit, record["started"])
        if state == "starting" and time.time() - record["started"] > STARTING_SECONDS:
            state = "unresponsive"
        if record.get("is_oom"):  # its restart is over in a moment, so the cause stays in view
            detail = "; ".join(filter(None, [detail, f"before its last restart it {record['exit']}"]))
    elif record.get("exit"):
        state, detail = "restarting", f"it {record['exit']}"
    else:
        state, detail = "starting", "it is being started"
    return {
        "name": unit["name"],
        "kind": unit["kind"],
        "ipv4": unit["ipv4"],
        "port": unit["port"],
        "configuration": unit["configuration"],
        "token": unit["token"],
        "state": state,
        "detail": detail,
        "pid": record["process"][0] if running and record["process"] else None,
        "restarts": record.get("restarts", 0),
    }


def _readiness(folder: str, unit: UnitRecord, started: float) -> tuple[EntityState, str]:
    if unit["ready"] == JOB:
        return "running", ""
    if unit["ready"] == "running":
        return ("ready", "") if abs(time.time() - started) >= 1 else ("starting", "it has run for under a second")
    if unit["ready"] == "port":
        failure = dial(unit["bind"], unit["port"] or 0)
        return ("starting", f"nothing answers on {unit['bind']}:{unit['port']}") if failure else ("ready", "")
    try:
        health = ask(folder, {"operation": "health"}, HEALTH_SECONDS)
    except (FileNotFoundError, ConnectionError):
        return "starting", "it has not finished loading"
    except OSError:
        return "unresponsive", f"it did not answer within {HEALTH_SECONDS} s"
    if health.get("stuck"):
        return "unresponsive", health["stuck"]
    if health.get("restarting"):
        return "restarting", health["restarting"]
    return ("waiting", health["waiting"]) if health.get("waiting") else ("ready", health.get("activity") or "")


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


def _connect(control: Any, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            control.connect("control.sock")
            return
        except BlockingIOError:  # many are asking at once, and its queue is full
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def ask(folder: str, question: dict[str, Any], seconds: float) -> Any:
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
