"""Compile for the devices as they were found."""

import functools

from orchestrator.compiler.build import Checked
from orchestrator.compiler.exposure import find_exposures
from orchestrator.compiler.keys import Keys
from orchestrator.compiler.release import ReleaseBuilder
from orchestrator.domain.topology import Topology
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.plan.plan import DevicePlan, Plan, plan_device


def make_plan(checked: Checked, topology: Topology, fleet: Fleet, keys: Keys) -> Plan:
    if not fleet.only:  # or the routers might not hear of it
        # A device that holds nothing may stand in for a lost one, whose certificate must not come back to life.
        keys.replace(name for name, seen in fleet.observations.items() if seen.files is None)
    builder = ReleaseBuilder(checked, topology, keys, checked.cluster.autostart and fleet.target.name == "ssh")
    releases = {name: builder.build(name, seen.platform, seen.has_gpu) for name, seen in fleet.observations.items()}

    def plan_all(reason: str | None) -> dict[str, DevicePlan]:
        return {
            name: plan_device(name, release, fleet.observations[name], reason, functools.partial(fleet.includes, name))
            for name, release in releases.items()
        }

    devices = plan_all(None)
    running = (entity for seen in fleet.observations.values() for entity in seen.entities.values())
    fresh = [unit.name for device in devices.values() for unit in device.start]
    fresh += [entity["name"] for entity in running if entity["restarts"]]
    if fresh and checked.playbook.spec.restart_together:
        devices = plan_all(f"all start together, and {fresh[0]} starts afresh")
    strays = [
        Change(stray.device, name, "stop", "its device has left the spec, or moved")
        for stray in fleet.strays
        for name in stray.entities
    ]
    groundwork = fleet.target.changes() + strays
    exposures = find_exposures(topology, checked.experiment)
    return Plan(topology, checked.files(topology), keys.fingerprint, devices, groundwork, fleet.unreachable, exposures)
