"""Carry out a plan: stage everywhere, and only then switch anywhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

from orchestrator.agent import environments, releases, services
from orchestrator.compiler.release.release import Environment
from orchestrator.events import Events
from orchestrator.fleet.apply.switchover import STEP_SECONDS, Move, Switchover
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, on_each
from orchestrator.fleet.plan.plan import DevicePlan, Plan
from orchestrator.protocol.agent_calls import AttachedFile, ReleaseFile
from orchestrator.spec.schema.playbook import PlaybookSpec
from orchestrator.wording import size

if TYPE_CHECKING:
    from orchestrator.fleet.packages.wheels import Wheel

SPARE_BYTES = 20 << 20  # for logs and compiled bytecode


def apply(
    plan: Plan, fleet: Fleet, playbook: PlaybookSpec, events: Events, *, timeout: float, rolls_back: bool
) -> None:
    changing = {name: device for name, device in plan.devices.items() if device.changes}
    wanted = {each.name: each for device in changing.values() for each in device.install}
    wheels = _fetch(wanted, playbook, events) if wanted else {}
    _check_disks(changing, fleet, wheels)

    def stage(name: str) -> str | None:
        connection = fleet.connections[name]
        device = changing[name]
        if device.release.service != fleet.observations[name].service:
            connection.call(services.configure, text=device.release.service)
        return _stage(connection, device, wheels, events)

    staged = on_each(changing, stage, "the new release could not be staged everywhere, so no device was switched to it")
    moves = {
        name: Move(
            release=staged.get(name),
            stop=device.stop,
            start=[unit.for_agent() for unit in device.start],
            links=device.links,
            step=device.release.when_ready.for_agent() if device.release.when_ready else None,
            is_repair=device.is_repair,
        )
        for name, device in plan.devices.items()
    }
    step_seconds = playbook.when_ready.timeout if playbook.when_ready else STEP_SECONDS
    Switchover(fleet, moves, timeout, step_seconds, events).perform(fleet.strays, rolls_back=rolls_back)


def _fetch(wanted: dict[str, Environment], playbook: PlaybookSpec, events: Events) -> dict[str, list[Wheel]]:
    from orchestrator.fleet.packages.wheels import Wheels  # slow to import

    source = Wheels(playbook.indexes, events)
    return {name: source.fetch(environment) for name, environment in wanted.items()}


def _check_disks(changing: dict[str, DevicePlan], fleet: Fleet, wheels: dict[str, list[Wheel]]) -> None:
    short = []
    for name, device in changing.items():
        needed = SPARE_BYTES + sum(device.release.files[file].size for file in device.send)
        needed += sum(wheel.file.size + wheel.unpacked_bytes for each in device.install for wheel in wheels[each.name])
        if needed > (free := fleet.observations[name].free_bytes):
            short.append((name, f"it needs {size(needed)} and has {size(free)} free. Make room on its disk."))
    if short:
        raise DeviceErrors("not every device has room, so nothing was changed", short, "disk_full")


def _stage(connection: Connection, device: DevicePlan, wheels: dict[str, list[Wheel]], events: Events) -> str | None:
    """Returns the name of the new release, if there is one."""
    release = device.release
    sent = set(device.send)
    if not device.pushes and not device.install:
        return None
    listing: list[ReleaseFile] = [
        {
            "name": name,
            "size": file.size if name in sent else None,
            "version": file.version,
            "sha256": file.sha256,
            "executable": file.executable,
        }
        for name, file in release.files.items()
    ]
    attached = [file for name, file in release.files.items() if name in sent]
    staged = send(
        connection,
        events,
        "release",
        releases.stage,
        attached,
        digest=release.digest,
        files=listing,
        authority=release.authority,
        expires=release.expires,
        environments=list(release.environments),
    )
    for environment in device.install:
        _install(connection, environment, wheels[environment.name], staged, events)
    return staged


def _install(
    connection: Connection, environment: Environment, wheels: list[Wheel], release: str, events: Events
) -> None:
    if connection.call(environments.claim, name=environment.name):
        label = environment.requirements[0].partition("=")[0]
        what = f"{label} and the rest" if len(wheels) > 1 else label
        events.step(f"Installing {what} on {connection.device}")
        listing: list[AttachedFile] = [
            {"name": wheel.name, "size": wheel.file.size, "sha256": wheel.file.sha256} for wheel in wheels
        ]
        check = environment.check.for_agent() if environment.check else None
        files = [wheel.file for wheel in wheels]
        send(connection, events, label, environments.install, files, environment.name, listing, check, release)
