"""Start, await and stop entities. A unit is what the operator says about one: its command, port and configuration."""

from __future__ import annotations

import os
import select
import signal
import time

from . import commands, processes, releases, services
from .logs import tail
from .slot import HISTORY, UNDO, Refusal, Slot, read_record, remove_file, write_record
from .status import JOB, describe, dial
from .supervisor import RETIRE, Supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request


def apply(request: Request, release: str | None, start: list[dict[str, Any]]) -> None:
    """Switch to `release` if one is given, and start entities: from the current release, unless they name another."""
    slot = request.slot
    with slot.lock(request.pause):
        _stop(request, slot, [unit["name"] for unit in start])
        if release:
            releases.switch(slot, release)
        _start_all(slot, [{"release": releases.current(slot), **unit} for unit in start])


def stop(request: Request, names: list[str] | None) -> list[str]:
    """Stop the named entities, or take the slot down. Returns those that had been started."""
    slot = request.slot
    if not os.path.isdir(slot.root):
        return []
    with slot.lock(request.pause):
        if names is None:
            services.configure(request, None)
            remove_file(slot.path(HISTORY))
            remove_file(slot.path(UNDO))
        return _stop(request, slot, slot.entity_names() if names is None else names)


def revive(request: Request) -> list[str]:
    """After a reboot, start again the entities that were running, as they were."""
    slot = request.slot
    with slot.lock(request.pause):
        looks = (describe(slot, name) for name in slot.entity_names())
        dead = [look["name"] for look in looks if look and look["state"] == "dead" and look["kind"] != JOB]
        units = [read_record(slot.path("entities", name, "unit.json")) for name in dead]
        _stop(request, slot, dead)
        _start_all(slot, units)
    return dead


def start_unattended(place: list[str], names: list[str]) -> None:
    """What systemd runs: to launch the named entities, or at boot with none."""
    from .deployments import revert
    from .request import Request

    os.umask(0o077)
    if names:
        _launch(Slot(*place), names)
    else:
        revert(request := Request(Slot(*place), is_heard=False))  # if the power failed in the middle of an `up`
        revive(request)


def _start_all(slot: Slot, units: list[dict[str, Any]]) -> None:
    for unit in units:
        os.makedirs(slot.path("entities", unit["name"]), exist_ok=True)
        write_record(slot.path("entities", unit["name"], "unit.json"), {**unit, "token": os.urandom(16).hex()})
    launch = services.launch_outside_session if units and services.logout_kills() else _launch
    launch(slot, [unit["name"] for unit in units])


def _launch(slot: Slot, names: list[str]) -> None:
    for pipe in [_supervise(slot, slot.path("entities", name)) for name in names]:
        select.select([pipe], [], [], 10)
        os.close(pipe)


def _supervise(slot: Slot, folder: str) -> int:
    unit = read_record(os.path.join(folder, "unit.json"))
    arguments, environment = commands.prepare(slot, slot.path("releases", unit["release"]), unit)
    environment.update({processes.TOKEN: unit["token"], "DEPLOY_STATE": folder})
    return Supervisor(slot, folder, arguments, environment, unit["ready"] == JOB).detach()


def _stop(request: Request, slot: Slot, names: list[str]) -> list[str]:
    units = {name: read_record(slot.path("entities", name, "unit.json")) for name in names}
    states = [read_record(slot.path("entities", name, "state.json")) for name in names]
    started = [name for name, unit in units.items() if unit]
    supervisors = [tuple(state["supervisor"]) for state in states if state.get("supervisor")]
    roots = supervisors + [tuple(state["process"]) for state in states if state.get("process")]
    if not started and not roots:
        return []
    is_whole = {
        name: state.get("adopts") and processes.is_alive(state["supervisor"]) for name, state in zip(names, states)
    }
    for supervisor in supervisors:
        processes.send(supervisor, RETIRE, signal.SIGCONT)
    tokens = [units[name]["token"] for name in started if not is_whole[name]]  # of those that may have strayed
    survivors = processes.end(roots, tokens, request.pause, spared=supervisors)
    if survivors:
        pids = ", ".join(str(pid) for pid, _ in sorted(survivors))
        raise Refusal(
            f"process {pids} outlived SIGKILL. It may be stuck on a disk or belong to another user: check it.",
            "not_stopped",
        )
    for name in units:
        for file in ("unit.json", "state.json", "control.sock"):
            remove_file(slot.path("entities", name, file))
    return started


def wait(request: Request, links: dict[str, list[Any]], fresh: list[str], seconds: float) -> list[dict[str, Any]]:
    """Wait for the entities that `links` names, each with the links to try from here. Returns those not ready.

    It returns early when one has lost its supervisor, or one of the `fresh` has crashed at all.
    """
    start, pending = time.monotonic(), list(links)
    working: set[tuple[str, int]] = set()
    while True:
        looks = [_look(request, name, links[name], name in fresh, working) for name in pending]
        unready = [look for look in looks if look["state"] != "ready"]
        pending, waited = [look["name"] for look in unready], time.monotonic() - start
        if not unready or waited >= seconds or any(look["crashed"] for look in unready):
            return [{**look, "log": tail(request.slot.path("entities", look["name"]), 20)[0]} for look in unready]
        request.pause(min(0.05, 0.003 + waited / 5))


def _look(request: Request, name: str, links: list[Any], fresh: bool, working: set[tuple[str, int]]) -> dict[str, Any]:
    request.tick()
    look = describe(request.slot, name) or {"name": name, "state": "dead", "detail": "another command stopped it"}
    if fresh and look.get("restarts"):
        ending = read_record(request.slot.path("entities", name, "state.json")).get("exit")
        look.update(state="restarting", detail=f"it {ending}")
    for router, host, port in links if look["state"] == "ready" else ():
        if failure := (host, port) not in working and dial(host, port):
            look.update(state="waiting", detail=f"its link to {router} at {host}:{port} is down: {failure}")
            break
        working.add((host, port))
    return {**look, "crashed": look["state"] == "dead" or (fresh and look["state"] == "restarting")}
