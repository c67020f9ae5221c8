"""Compile for the devices as they were found, and check that each can take its part."""

from ipaddress import IPv4Address

from orchestrator.compiler.build import Checked
from orchestrator.compiler.keys import Keys
from orchestrator.compiler.release import ReleaseBuilder
from orchestrator.events import Events
from orchestrator.fleet.change import Change
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt
from orchestrator.fleet.plan import Plan, plan_device
from orchestrator.formats.topology import Topology

CLOCK_WARNING, CLOCK_REFUSAL = 120, 86_400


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


def find_obstacles(
    plan: Plan, checked: Checked, fleet: Fleet, take_over: bool, events: Events
) -> list[tuple[str, str]]:
    obstacles = [] if fleet.unreachable else _loopback_among_others(plan.topology)
    for name, device in plan.devices.items():
        seen = fleet.observations[name]
        obstacles += [(name, shortfall) for shortfall in device.release.shortfalls]
        is_running = any(entity["state"] != "dead" or entity["pid"] for entity in seen.entities.values())
        if is_running and seen.authority not in (None, plan.authority) and not take_over:
            cause = (
                f"a cluster named {plan.topology.name} is running there with other keys, so it may be someone else's."
            )
            obstacles.append((name, f"{cause} Change `name`, or replace it with `deploy up --take-over`."))
        skew = f"its clock is {_span(abs(seen.clock_ahead))} {'ahead of' if seen.clock_ahead > 0 else 'behind'} ours"
        if abs(seen.clock_ahead) > CLOCK_REFUSAL and checked.playbook.spec.runtime:
            obstacles.append((name, f"{skew}, and certificates depend on it. Set it: `sudo timedatectl set-ntp true`."))
        elif abs(seen.clock_ahead) > CLOCK_WARNING:
            events.warning(f"{name}: {skew}, so its log times will mislead")
    return obstacles + _taken_ports(plan, fleet)


def _span(seconds: float) -> str:
    return f"{seconds / 86_400:.1f} days" if seconds > 86_400 else f"{seconds / 60:.0f} minutes"


def _loopback_among_others(topology: Topology) -> list[tuple[str, str]]:
    loopback = [name for name, address in topology.devices.items() if IPv4Address(address.ipv4).is_loopback]
    dialled = {router.device for router in topology.of_kind("router")}
    if len(loopback) == len(topology.devices):
        return []
    return [
        (name, f"its address is {topology.devices[name].ipv4}, which other devices cannot dial. Give it an `ipv4`.")
        for name in loopback
        if name in dialled
    ]


def _taken_ports(plan: Plan, fleet: Fleet) -> list[tuple[str, str]]:
    groups = [seen.entities for seen in fleet.observations.values()] + [stray.entities for stray in fleet.strays]
    ours = {(entity["ipv4"], entity["port"]) for group in groups for entity in group.values() if entity["pid"]}
    listeners = {
        name: [
            (unit.name, unit.bind, unit.port)
            for unit in device.start
            if unit.port and (unit.ipv4, unit.port) not in ours
        ]
        for name, device in plan.devices.items()
    }
    found, failures = attempt(
        (name for name, each in listeners.items() if each and name in fleet.connections),
        lambda name: fleet.connections[name].request("ports.check", listeners=listeners[name]),
    )
    return [*failures.items(), *((name, problem) for name, problems in found.items() for problem in problems)]
