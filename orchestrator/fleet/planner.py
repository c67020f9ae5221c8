"""Compile for the devices as they were found."""

from orchestrator.compiler.build import Checked
from orchestrator.compiler.keys import Keys
from orchestrator.compiler.release import ReleaseBuilder
from orchestrator.fleet.change import Change
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.plan import Plan, plan_device
from orchestrator.formats.topology import Topology


def make_plan(checked: Checked, topology: Topology, fleet: Fleet, keys: Keys) -> Plan:
    builder = ReleaseBuilder(topology, checked.files_for_devices(topology), checked.playbook, keys)
    devices = {
        name: plan_device(name, builder.build(name, seen.platform), seen, keys.fingerprint)
        for name, seen in fleet.observations.items()
    }
    strays = [
        Change(stray.device, name, "stop", "its device has left the spec, or moved")
        for stray in fleet.strays
        for name in stray.entities
    ]
    return Plan(
        topology, checked.files(topology), keys.fingerprint, devices, fleet.target.changes() + strays, fleet.unreachable
    )
