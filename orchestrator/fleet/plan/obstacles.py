"""What would make `up` refuse, found before anything is changed. Each obstacle is a device and a cause."""

from collections import Counter
from dataclasses import dataclass
from ipaddress import IPv4Address

from orchestrator.agent import ports
from orchestrator.domain.topology import Topology
from orchestrator.errors import Cause
from orchestrator.events import Events
from orchestrator.fleet.api_server import device_with_run
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt
from orchestrator.fleet.plan.plan import Plan, changed_parts, is_broken
from orchestrator.fleet.strays import is_running
from orchestrator.protocol.live_files import workers_file
from orchestrator.wording import some

CLOCK_WARNING = 120  # seconds by which a device's clock differs from ours
CLOCK_REFUSAL = 86_400

Obstacles = list[tuple[str, Cause]]


@dataclass(frozen=True)
class Consent:
    take_over: bool = False  # to replace a cluster that has other keys
    force: bool = False  # to disturb a run in progress


def find_obstacles(plan: Plan, fleet: Fleet, consent: Consent, events: Events, *, uses_tls: bool) -> Obstacles:
    """It also warns of what is no obstacle, but likely not meant."""
    obstacles = [(name, cause) for name, device in plan.devices.items() for cause in device.release.shortfalls]
    if not fleet.unreachable:  # the address of an unreachable device may be unknown, and stand as loopback
        obstacles += _loopback_among_others(plan.topology)
    if not consent.take_over:
        obstacles += other_keys(plan, fleet)
    if not consent.force:
        obstacles += _run_in_progress(plan, fleet)
    _warn_of_missing_gpus(plan.topology, fleet, events)
    obstacles += _edited_under_only(fleet)
    obstacles += _missing_systemd(plan, fleet)
    obstacles += _clocks(fleet, uses_tls, events)
    return obstacles + _shared_ports(plan) + taken_ports(plan, fleet)


def _warn_of_missing_gpus(topology: Topology, fleet: Fleet, events: Events) -> None:
    for entity in topology.entities.values():
        seen = fleet.observations.get(entity.device)
        if entity.cuda and seen and not seen.has_gpu:
            events.warning(f"{entity.name} asks for CUDA, but {entity.device} has no NVIDIA GPU, so it uses the CPU")


def _edited_under_only(fleet: Fleet) -> Obstacles:
    obstacles = []
    for name, seen in fleet.observations.items():
        is_partly_chosen = fleet.only and fleet.only.get(name)
        if is_partly_chosen and seen.damaged:
            cause = Cause("files were edited there, so all its entities restart", "damaged_file", f"Use --only {name}.")
            obstacles.append((name, cause))
    return obstacles


def _missing_systemd(plan: Plan, fleet: Fleet) -> Obstacles:
    cause = Cause("`autostart` needs systemd, which is not running there", "systemd", "Remove the key.")
    wanting = (name for name, device in plan.devices.items() if device.release.service)
    return [(name, cause) for name in wanting if not fleet.observations[name].has_systemd]


def other_keys(plan: Plan, fleet: Fleet) -> Obstacles:
    slots = [(name, seen.authority, seen.entities) for name, seen in fleet.observations.items()]
    slots += [(stray.device, stray.authority, stray.entities) for stray in fleet.strays]
    cause = Cause(
        f"a cluster named {plan.topology.name} is running there with other keys, so it may be someone else's",
        "other_keys",
        "Copy its .deploy folder here, or change `name`. `deploy up --take-over` would re-key and restart it.",
    )
    return [
        (name, cause)
        for name, authority, entities in slots
        if authority not in (None, plan.authority) and any(map(is_running, entities.values()))
    ]


def _run_in_progress(plan: Plan, fleet: Fleet) -> Obstacles:
    """Mending what is broken is allowed during a run. Changing what works is not."""
    disturbed = [change.entity or change.device for change in plan.groundwork if change.action != "start"]
    for name, device in plan.devices.items():
        running = fleet.observations[name].entities
        disturbed += device.stop
        for unit in device.start:
            old = running.get(unit.name)
            if old and (changed_parts(unit, old) or not is_broken(old)):
                disturbed.append(unit.name)
        disturbed += [client for client in running if workers_file(client) in device.send]
    host = device_with_run(fleet) if disturbed else None
    if not host:
        return []
    what = f"a run is in progress, and this would disturb {some(dict.fromkeys(disturbed))}"
    return [(host, Cause(what, "run_in_progress", "Wait for it, or pass --force."))]


def _clocks(fleet: Fleet, uses_tls: bool, events: Events) -> Obstacles:
    obstacles = []
    for name, seen in fleet.observations.items():
        seconds = abs(seen.clock_ahead)
        span = f"{seconds / 86_400:.1f} days" if seconds > 86_400 else f"{seconds / 60:.0f} minutes"
        skew = f"its clock is {span} {'ahead of' if seen.clock_ahead > 0 else 'behind'} ours"
        if seconds > CLOCK_REFUSAL and uses_tls:
            fix = "Set it: `sudo timedatectl set-ntp true`."
            obstacles.append((name, Cause(f"{skew}, and certificates depend on it", "clock", fix)))
        elif seconds > CLOCK_WARNING:
            events.warning(f"{name}: {skew}, so its log times will mislead")
    return obstacles


def _shared_ports(plan: Plan) -> Obstacles:
    """A playbook's `per_device` port, on devices that are one machine. One listener would pass for all of them."""
    units = [
        (name, unit) for name, device in plan.devices.items() for unit in device.release.units.values() if unit.port
    ]
    uses = Counter((unit.ipv4, unit.port) for _, unit in units)
    obstacles = []
    for name, unit in units:
        if uses[unit.ipv4, unit.port] > 1:
            what = f"it would share {unit.ipv4}:{unit.port} with another device"
            obstacles.append((name, Cause(what, "port_unavailable", "Use --on docker, or real devices.")))
    return obstacles


def _loopback_among_others(topology: Topology) -> Obstacles:
    loopback = [name for name, address in topology.devices.items() if IPv4Address(address.ipv4).is_loopback]
    if len(loopback) == len(topology.devices):
        return []
    dialled = {router.device for router in topology.of_kind("router")}
    obstacles = []
    for name in loopback:
        if name in dialled:
            what = f"its address is {topology.devices[name].ipv4}, which other devices cannot dial"
            obstacles.append((name, Cause(what, "placement", "Give it an `ipv4`.")))
    return obstacles


def taken_ports(plan: Plan, fleet: Fleet) -> Obstacles:
    groups = [seen.entities for seen in fleet.observations.values()] + [stray.entities for stray in fleet.strays]
    ours = {(entity["ipv4"], entity["port"]) for group in groups for entity in group.values() if entity["pid"]}
    listeners = {}
    for name, device in plan.devices.items():
        held = {entity["port"] for entity in fleet.observations[name].entities.values() if entity["pid"]}
        new = (unit for unit in device.start if unit.port not in held and (unit.ipv4, unit.port) not in ours)
        listeners[name] = [(unit.name, unit.bind, unit.port) for unit in new if unit.port]
    found, failures = attempt(
        (name for name, each in listeners.items() if each and name in fleet.connections),
        lambda name: fleet.connections[name].call(ports.check, listeners=listeners[name]),
    )
    taken = [(name, Cause(x["what"], "port_unavailable", x["fix"])) for name, each in found.items() for x in each]
    return [*failures.items(), *taken]
