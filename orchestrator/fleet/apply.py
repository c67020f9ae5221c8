"""Carry out a plan: stage everywhere, and only then switch anywhere."""

from dataclasses import asdict

from orchestrator.compiler.release import Environment
from orchestrator.events import Events
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, on_each
from orchestrator.fleet.plan import DevicePlan, Plan
from orchestrator.fleet.readiness import await_ready
from orchestrator.fleet.transfer import send
from orchestrator.fleet.wheels import Wheel, Wheels
from orchestrator.spec.playbook import PlaybookSpec
from orchestrator.wording import count, size

SPARE_BYTES = 20 << 20  # for logs and compiled bytecode


def apply(plan: Plan, fleet: Fleet, playbook: PlaybookSpec, timeout: float, events: Events) -> None:
    changing = {name: device for name, device in plan.devices.items() if device.changes}
    source = Wheels(playbook.indexes, events)
    environments = {each.name: each for device in changing.values() for each in device.install}
    wheels = {name: source.fetch(environment) for name, environment in environments.items()}
    _check_disks(changing, fleet, wheels)

    staged = on_each(
        changing,
        lambda name: _stage(fleet.connections[name], changing[name], plan.authority, wheels, events),
        "the new release could not be staged everywhere, so no device was switched to it",
    )
    _stop_leavers(changing, fleet)
    started = [unit.name for device in changing.values() for unit in device.start]
    if started:
        events.step(f"Starting {count(len(started), 'entity', 'entities')}")
    on_each(
        changing,
        lambda name: fleet.connections[name].request(
            "units.apply", release=staged[name], start=[unit.for_agent() for unit in changing[name].start]
        ),
        "not every device switched to the new release. Run `deploy up` again once this is mended",
    )
    await_ready(plan, fleet, timeout, fresh=started)

    steps = {name: device.release.when_ready for name, device in plan.devices.items() if device.release.when_ready}
    if playbook.when_ready:
        seconds = playbook.when_ready.timeout
        on_each(
            steps,
            lambda name: fleet.connections[name].request(
                "commands.run_step", job=asdict(steps[name]), seconds=seconds, again=bool(started)
            ),
            "every entity is ready, but the playbook's last step failed",
        )


def _check_disks(changing: dict[str, DevicePlan], fleet: Fleet, wheels: dict[str, list[Wheel]]) -> None:
    short = []
    for name, device in changing.items():
        needed = SPARE_BYTES + sum(device.release.files[file].size for file in device.send)
        needed += sum(wheel.file.size + wheel.unpacked_bytes for each in device.install for wheel in wheels[each.name])
        if needed > (free := fleet.observations[name].free_bytes):
            short.append((name, f"it needs {size(needed)} and has {size(free)} free. Make room on its disk."))
    if short:
        raise DeviceErrors("not every device has room, so nothing was changed", short)


def _stage(
    connection: Connection, device: DevicePlan, authority: str, wheels: dict[str, list[Wheel]], events: Events
) -> str | None:
    """Returns the name of the new release, if there is one."""
    release, sent = device.release, set(device.send)
    if not device.pushes and not device.install:
        return None
    listing = [
        {"name": name, "size": file.size if name in sent else None, "version": file.version}
        | {"sha256": file.sha256, "executable": file.executable}
        for name, file in release.files.items()
    ]
    attached = [file for name, file in release.files.items() if name in sent]
    details = {"digest": release.digest, "authority": authority, "environments": list(release.environments)}
    staged: str = send(connection, events, "release", "releases.stage", attached, files=listing, **details)
    for environment in device.install:
        _install(connection, environment, wheels[environment.name], staged, events)
    return staged


def _install(
    connection: Connection, environment: Environment, wheels: list[Wheel], release: str, events: Events
) -> None:
    if connection.request("environments.claim", name=environment.name):
        label = environment.requirements[0].partition("=")[0]
        events.step(f"Installing {label}{' and the rest' * (len(wheels) > 1)} on {connection.device}")
        listing = [{"name": wheel.name, "size": wheel.file.size, "sha256": wheel.file.sha256} for wheel in wheels]
        check = asdict(environment.check) if environment.check else None
        details = {"name": environment.name, "wheels": listing, "check": check, "release": release}
        send(connection, events, label, "environments.install", [wheel.file for wheel in wheels], **details)


def _stop_leavers(changing: dict[str, DevicePlan], fleet: Fleet) -> None:
    """Everything that stops does so before anything starts, since a port may pass between devices on one machine."""
    for stray in fleet.strays:
        stray.connection.request("units.stop", on_device=stray.device, names=list(stray.entities))
    leaving = {
        name: [*device.stop, *(unit.name for unit in device.start if unit.name in fleet.observations[name].entities)]
        for name, device in changing.items()
    }
    on_each(
        (name for name, names in leaving.items() if names),
        lambda name: fleet.connections[name].request("units.stop", names=leaving[name]),
        "not every old entity stopped, so no device was switched. Run `deploy up` again once this is mended",
    )
