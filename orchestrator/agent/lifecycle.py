"""Start and stop entities, each under a supervisor of its own."""

from __future__ import annotations

import os
import signal

from . import commands, machines, processes, releases, services
from .records import HISTORY, LAST_STEP, STATE, UNDO, UNIT, read_state
from .slot import Refusal, remove_file
from .status import JOB, describe
from .supervisor import RETIRE, Supervisor, await_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import UnitRecord

    from .processes import Identity
    from .request import Request
    from .slot import Slot


def start(request: Request, units: list[UnitRecord], release: str | None = None) -> None:
    """Switch to `release` if one is given, and start entities: from the current release, unless they name another."""
    slot = request.slot
    with slot.lock(request.pause):
        _stop(request, [unit["name"] for unit in units])
        if release:
            releases.switch(slot, release)
        _start_all(slot, [{"release": releases.current(slot), **unit} for unit in units])


def stop(request: Request, names: list[str] | None) -> list[str]:
    """Stop the named entities, or with None, take the slot down. Returns those that had been started."""
    slot = request.slot
    if not os.path.isdir(slot.root):
        return []
    try:
        lock = slot.lock(request.pause)
    except OSError:
        # A failing disk turns read-only. The records have to stay then, but the processes do not.
        names = slot.entity_names() if names is None else names
        started = _end_processes(request, names)
        machines.await_supervisors(list(map(slot.entity, names)), request.pause)
        return started
    with lock:
        stopped = _stop(request, slot.entity_names() if names is None else names)
        if names is None:
            services.configure(request, text=None)
            HISTORY.remove(slot.root)
            UNDO.remove(slot.root)
            LAST_STEP.remove(slot.root)  # it may hold a secret
        return stopped


def revive(request: Request) -> list[str]:
    """After a reboot, start again the entities that were running, as they were."""
    slot = request.slot
    with slot.lock(request.pause):
        dead: dict[str, UnitRecord] = {}
        for name in slot.entity_names():
            unit = UNIT.read(slot.entity(name))
            report = describe(slot, name)
            if not unit or not report or report["state"] != "dead" or unit["kind"] == JOB:
                continue
            # Machines that share a home share their systemd units too.
            if not report["runs_on"] and not machines.was_started_elsewhere(slot.entity(name)):
                dead[name] = unit
        _stop(request, list(dead))
        _start_all(slot, list(dead.values()))
    return list(dead)


def launch(slot: Slot, names: list[str]) -> None:
    """Give a supervisor to each of these entities, whose units are on disk, and wait until all are on record."""
    pipes = []
    for name in names:
        if unit := UNIT.read(slot.entity(name)):
            pipes.append(_supervise(slot, unit))
    await_records(pipes)


def _start_all(slot: Slot, units: list[UnitRecord]) -> None:
    for unit in units:
        folder = slot.entity(unit["name"])
        os.makedirs(folder, exist_ok=True)
        UNIT.write(folder, {**unit, "token": os.urandom(16).hex()})
    names = [unit["name"] for unit in units]
    if names and services.logout_kills():
        services.launch_outside_session(slot, names)
    else:
        launch(slot, names)


def _supervise(slot: Slot, unit: UnitRecord) -> int:
    if unit["release"] is None:
        raise Refusal(f"the device has no release to start {unit['name']} from. Run `deploy up` again.", "out_of_date")
    folder = slot.entity(unit["name"])
    arguments, environment = commands.prepare(slot, slot.path("releases", unit["release"]), unit)
    environment.update({processes.TOKEN: unit["token"], "DEPLOY_STATE": folder})
    return Supervisor(slot, folder, arguments, environment, is_job=unit["ready"] == JOB).detach()


def _stop(request: Request, names: list[str]) -> list[str]:
    started = _end_processes(request, names)
    folders = list(map(request.slot.entity, names))
    for folder in folders:
        UNIT.remove(folder)  # this ends a supervisor on another machine
    machines.await_supervisors(folders, request.pause)
    for folder in folders:
        STATE.remove(folder)
        remove_file(os.path.join(folder, machines.LOCK_FILE))
        remove_file(os.path.join(folder, "control.sock"))
    return started


def _end_processes(request: Request, names: list[str]) -> list[str]:
    """Those on this machine. Returns the entities that had been started."""
    started: list[str] = []
    supervisors: list[Identity] = []
    children: list[Identity] = []
    tokens: list[str] = []  # of the entities whose processes may have strayed from their supervisor
    for name in names:
        folder = request.slot.entity(name)
        state = read_state(folder)
        if supervisor := state.get("supervisor"):
            supervisors.append(supervisor)
        if process := state.get("process"):
            children.append(process)
        if unit := UNIT.read(folder):
            started.append(name)
            if not (state.get("adopts") and processes.is_alive(supervisor)):
                tokens.append(unit["token"])
    if not (started or supervisors or children):
        return []
    for supervisor in supervisors:
        processes.send(supervisor, RETIRE, signal.SIGCONT)
    survivors = processes.end(supervisors + children, tokens, request.pause, spared=supervisors)
    if survivors:
        pids = ", ".join(str(pid) for pid, _ in sorted(survivors))
        fix = "It may be stuck on a disk or belong to another user: check it."
        raise Refusal(f"process {pids} outlived SIGKILL. {fix}", "not_stopped")
    return started
