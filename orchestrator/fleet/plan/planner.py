"""Compile for the devices as they were found."""

import functools
from dataclasses import replace

from orchestrator.compiler.build import Checked
from orchestrator.compiler.experiment.share_sizes import share_sizes
from orchestrator.compiler.exposure import find_exposures
from orchestrator.compiler.release.builder import ReleaseBuilder
from orchestrator.compiler.release.keys import Keys
from orchestrator.compiler.release.release import Release
from orchestrator.domain.topology import Topology
from orchestrator.events import Events
from orchestrator.fleet.api_server import device_with_run
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.packages.locked import LockedPackages
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.plan.fitness import shortfalls
from orchestrator.fleet.plan.plan import DevicePlan, Plan, plan_device


def build_releases(
    checked: Checked, topology: Topology, fleet: Fleet, keys: Keys, events: Events
) -> dict[str, Release]:
    autostart = checked.cluster.autostart and fleet.target.name == "ssh"
    builder = ReleaseBuilder(checked, topology, keys, LockedPackages(checked, events).pins, autostart=autostart)
    releases = {}
    for name, seen in fleet.observations.items():
        release = builder.build(name, seen.platform, python=seen.python, has_gpu=seen.has_gpu)
        causes = shortfalls(checked.cluster, name, seen, release, checked.playbook.spec)
        releases[name] = replace(release, shortfalls=causes)
    return releases


def make_plan(checked: Checked, topology: Topology, fleet: Fleet, keys: Keys, events: Events) -> Plan:
    # A device that holds nothing may stand in for a lost one, whose certificate must not come back to life. With
    # --only it keeps that certificate, since the routers might not hear of a new one.
    if not fleet.only:
        keys.replace(name for name, seen in fleet.observations.items() if seen.files is None)
    releases = build_releases(checked, topology, fleet, keys, events)

    def plan_all(restart_all: str | None, sends_live_files: bool) -> dict[str, DevicePlan]:
        return {
            name: plan_device(
                name,
                release,
                fleet.observations[name],
                functools.partial(fleet.includes, name),
                restart_all=restart_all,
                sends_live_files=sends_live_files,
            )
            for name, release in releases.items()
        }

    devices = plan_all(restart_all=None, sends_live_files=False)
    restart_all = _reason_to_restart_all(devices, fleet) if checked.playbook.spec.restart_together else None
    sends_live_files = _sends_live_files(devices, fleet)
    if restart_all or sends_live_files:
        devices = plan_all(restart_all, sends_live_files)
    strays = [
        Change(stray.device, name, "stop", _whereabouts(stray.device, fleet))
        for stray in fleet.strays
        for name in stray.entities
    ]
    groundwork = fleet.target.changes() + strays
    exposures = find_exposures(topology, checked.experiment)
    files, shares = checked.files(topology), share_sizes(checked)
    return Plan(topology, files, keys.fingerprint, devices, groundwork, fleet.unreachable, exposures, shares=shares)


def _whereabouts(device: str, fleet: Fleet) -> str:
    host = fleet.everyone.get(device)
    return f"its device moves to {host.where}" if host else "its device has left the spec"


def _reason_to_restart_all(devices: dict[str, DevicePlan], fleet: Fleet) -> str | None:
    fresh = [unit.name for device in devices.values() for unit in device.start]
    for seen in fleet.observations.values():
        fresh += [name for name, entity in seen.entities.items() if entity["restarts"]]
    return f"all start together, and {fresh[0]} starts afresh" if fresh else None


def _sends_live_files(devices: dict[str, DevicePlan], fleet: Fleet) -> bool:
    """An `up` that has anything to do brings them along, unless it only mends a cluster during a run.

    With --only it does not, since a client's workers have to stay in step with its router's access list.
    """
    # A device that a run could not reach may be out of step, and then its entities wait.
    is_waiting = any(
        each["state"] == "waiting" for seen in fleet.observations.values() for each in seen.entities.values()
    )
    if fleet.only or not (is_waiting or any(device.changes for device in devices.values())):
        return False
    if not any(device.release.live_changes(fleet.observations[name].files or {}) for name, device in devices.items()):
        return False
    return not all(device.is_repair for device in devices.values()) or not device_with_run(fleet)
