"""The state of one entity, as of now."""

from __future__ import annotations

import json
import os
import time

from .machines import supervising_machine
from .processes import is_alive, is_of_earlier_boot
from .records import UNIT, read_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from socket import socket as Socket
    from typing import TypeGuard

    from orchestrator.protocol.agent_calls import EntityReport, EntityState, UnitRecord, UnreadyWorker
    from orchestrator.protocol.health import Health

    from .records import ProcessState
    from .slot import Slot

HEALTH_SECONDS = 3
STARTING_SECONDS = 300
JOB = "job"  # in place of a readiness check, for a process that is meant to end


class Condition:
    def __init__(
        self, state: EntityState, detail: str, unready_workers: dict[str, UnreadyWorker] | None = None
    ) -> None:
        self.state = state
        self.detail = detail
        self.unready_workers = unready_workers or {}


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
    runs_on = None
    if is_alive(record.get("supervisor")):
        condition = _supervised_state(folder, unit, record, is_running=is_running)
    elif runs_on := supervising_machine(folder):
        condition = Condition("dead", f"it runs on {runs_on}, which shares this home")
    else:  # it may just have recorded a job's end, so the record is read again
        condition = _unsupervised_state(read_state(folder), is_running=is_running)
    return {
        "name": unit["name"],
        "kind": unit["kind"],
        "ipv4": unit["ipv4"],
        "port": unit["port"],
        "configuration": unit["configuration"],
        "token": unit["token"],
        "state": condition.state,
        "detail": condition.detail,
        "pid": process[0] if process and is_running else None,
        "runs_on": runs_on,
        "restarts": record.get("restarts", 0),
        "unready_workers": condition.unready_workers,
    }


def _job_outcome(record: ProcessState) -> Condition:
    return Condition("failed" if record["code"] else "finished", f"it {record['exit']}")


def _unsupervised_state(record: ProcessState, is_running: bool) -> Condition:
    if "code" in record:
        return _job_outcome(record)
    if "failure" in record:
        return Condition("dead", f"its supervisor has failed: {record['failure']}")
    if is_of_earlier_boot(record.get("supervisor")):
        return Condition("dead", "the device has rebooted")
    if is_running:
        return Condition("dead", "its supervisor is gone")
    return Condition("dead", "it was killed, or the device restarted")


def _supervised_state(folder: str, unit: UnitRecord, record: ProcessState, is_running: bool) -> Condition:
    if "code" in record:
        return _job_outcome(record)
    if not is_running:
        if record.get("exit"):
            return Condition("restarting", f"it {record['exit']}")
        return Condition("starting", "it is being started")
    condition = _readiness(folder, unit, record["started"])
    if condition.state == "starting" and time.time() - record["started"] > STARTING_SECONDS:
        condition.state = "unresponsive"
    if record.get("is_oom"):  # its restart is over in a moment, so the cause stays in view
        condition.detail = "; ".join(filter(None, [condition.detail, f"before its last restart it {record['exit']}"]))
    return condition


def _readiness(folder: str, unit: UnitRecord, started: float) -> Condition:
    if unit["ready"] == JOB:
        return Condition("running", "")
    if unit["ready"] == "running":
        if abs(time.time() - started) < 1:
            return Condition("starting", "it has run for under a second")
        return Condition("ready", "")
    if unit["ready"] == "port":
        if dial(unit["bind"], unit["port"] or 0):
            return Condition("starting", f"nothing answers on {unit['bind']}:{unit['port']}")
        return Condition("ready", "")
    return _state_by_health(folder)


def _state_by_health(folder: str) -> Condition:
    try:
        health = ask(folder, {"operation": "health"}, HEALTH_SECONDS)
    except (FileNotFoundError, ConnectionError):
        return Condition("starting", "it has not finished loading")
    except OSError:
        return Condition("unresponsive", f"it did not answer within {HEALTH_SECONDS} s")
    if not _is_health(health):
        return Condition("unresponsive", "its answer makes no sense")
    condition = _condition(health)
    for name, worker_health in health.get("workers", {}).items():
        worker = _condition(worker_health)
        condition.unready_workers[name] = {"state": worker.state, "detail": worker.detail}
    return condition


def _is_health(answer: object) -> TypeGuard[Health]:
    return isinstance(answer, dict)  # each of its keys may be missing


def _condition(health: Health) -> Condition:
    if cause := health.get("stuck"):
        return Condition("unresponsive", cause)
    if cause := health.get("restarting"):
        return Condition("restarting", cause)
    if cause := health.get("waiting"):
        return Condition("waiting", cause)
    return Condition("ready", health.get("activity") or "")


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


def ask(folder: str, question: Mapping[str, object], seconds: float) -> object:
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
