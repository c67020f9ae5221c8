"""Check the operator's machine and every device, and say how to mend what is wrong."""

import platform
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from orchestrator import locations
from orchestrator.agent import ports
from orchestrator.api.open_ports import open_port_problems
from orchestrator.api.selection import Selection
from orchestrator.compiler import RENEWAL
from orchestrator.compiler.build import check
from orchestrator.compiler.platforms import dotted
from orchestrator.errors import Cause, DeployError, SpecError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet, Observation
from orchestrator.fleet.parallel import attempt
from orchestrator.fleet.plan.obstacles import CLOCK_REFUSAL, CLOCK_WARNING, other_keys, taken_ports
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.plan.planner import make_plan
from orchestrator.tabular import Tabular
from orchestrator.wording import count, size

HERE = "(here)"
OK, WARNING, FAILED = "ok", "warning", "failed"
# What deploy's own runtime takes, with small models.
_PYTORCH_DISK, _PACKAGE_DISK, _SPARE_DISK = 1_100_000_000, 60_000_000, 20_000_000
_ENTITY_MEMORY, _PYTORCH_MEMORY = 25_000_000, 220_000_000


@dataclass(frozen=True)
class Finding:
    device: str
    check: str
    result: str
    found: str
    fix: str = ""


@dataclass(frozen=True)
class Diagnosis(Tabular):
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.result != FAILED for finding in self.findings)

    def rows(self) -> tuple[str, list[dict[str, Any]]]:
        failed = sum(finding.result == FAILED for finding in self.findings)
        return f"{failed or 'None'} of {count(len(self.findings), 'check')} failed", [*map(asdict, self.findings)]


def diagnose(chosen: Selection, events: Events) -> Diagnosis:
    findings = list(_operator(chosen))
    chosen.cluster.document.problems += open_port_problems(chosen)
    try:
        checked = check(chosen.cluster, needs_models=True)
        findings.append(Finding(HERE, "spec", OK, count(len(chosen.cluster.entities), "entity", "entities")))
    except SpecError as error:
        checked = None
        findings += [Finding(HERE, "spec", FAILED, f"{x.file}:{x.line}: {x.cause}", x.fix) for x in error.problems]
    try:
        with chosen.fleet() as fleet:
            plan = make_plan(checked, chosen.place(fleet, events), fleet, chosen.keys()) if checked else None
            found = list(_devices(fleet, plan, bool(checked and checked.playbook.spec.runtime)))
    except SpecError:
        found = []
    except DeployError as error:
        found = [_failure(HERE, chosen.target.name, error.cause)]
    order = {name: index for index, name in enumerate(chosen.cluster.devices)}
    return Diagnosis(findings + sorted(found, key=lambda finding: order.get(finding.device, -1)))


def _failure(device: str, subject: str, cause: Cause) -> Finding:
    return Finding(device, subject, FAILED, " ".join(cause.what.split()), cause.fix)


def _judge(device: str, subject: str, is_well: bool, found: str, fix: str, otherwise: str = FAILED) -> Finding:
    return Finding(device, subject, OK if is_well else otherwise, found, "" if is_well else fix)


def _operator(chosen: Selection) -> Iterator[Finding]:
    yield Finding(HERE, "python", OK, f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    free = shutil.disk_usage(next(each for each in locations.cache("x").absolute().parents if each.exists())).free
    yield _judge(HERE, "disk", free > _PYTORCH_DISK, f"{size(free)} free", "Make room, or set DEPLOY_CACHE.", WARNING)
    if chosen.target.name != "local":
        said = shutil.which("ssh") and subprocess.run(["ssh", "-V"], capture_output=True, text=True, timeout=20).stderr
        yield _judge(HERE, "ssh", bool(said), (said or "there is none").split(",")[0], "Install the OpenSSH client.")


def _devices(fleet: Fleet, plan: Plan | None, is_native: bool) -> Iterator[Finding]:
    for name, host in fleet.hosts.items():
        if name in fleet.unreachable:
            cause = fleet.unreachable[name]
            yield _failure(name, "python" if cause.code == "no_python" else "login", cause)
        elif name not in fleet.connections:
            yield Finding(name, "login", WARNING, "it has no container yet", "`deploy up` makes one.")
        else:
            yield Finding(name, "login", OK, host.ssh or fleet.target.name)
            yield from _machine(name, fleet.observations[name], plan, is_native)
    if plan:
        yield from (_failure(name, "keys", cause) for name, cause in other_keys(plan, fleet))
        taken = taken_ports(plan, fleet)
        yield from (_failure(name, "ports", cause) for name, cause in taken)
        for name in fleet.connections.keys() - dict(taken):
            ports = [str(unit.port) for unit in plan.devices[name].release.units.values() if unit.port]
            yield Finding(name, "ports", OK, f"{count(len(ports), 'port')}, free or ours")
        yield from _links(fleet, plan)


def _machine(name: str, seen: Observation, plan: Plan | None, is_native: bool) -> Iterator[Finding]:
    system, device = seen.platform, plan.devices[name] if plan else None
    shortfalls = (
        {"python" if x.code == "no_python" else "platform": x for x in device.release.shortfalls} if device else {}
    )
    for subject, found in (("python", dotted(system.python)), ("platform", str(system).partition(" on ")[2])):
        yield (
            _failure(name, subject, shortfalls[subject]) if subject in shortfalls else Finding(name, subject, OK, found)
        )
    disk = memory = 0
    if device and plan:
        disk = _SPARE_DISK + sum(device.release.files[file].size for file in device.send)
        disk += sum(_PYTORCH_DISK if "torch==" in str(x.requirements) else _PACKAGE_DISK for x in device.install)
        for entity in plan.topology.by_device()[name] if is_native else ():
            memory += _ENTITY_MEMORY + _PYTORCH_MEMORY * bool(entity.workers)
            memory += sum(_ENTITY_MEMORY + 16 * worker.model.parameters for worker in entity.workers)
    yield _judge(
        name,
        "disk",
        seen.free_bytes > disk,
        f"{size(seen.free_bytes)} free",
        f"It needs about {size(disk)}. Make room.",
    )
    fix = f"Its entities need about {size(memory)}. Move some to another device."
    yield _judge(name, "memory", seen.memory > memory, size(seen.memory), fix)
    skew, fix = abs(seen.clock_ahead), "Run `sudo timedatectl set-ntp true` there."
    grade = FAILED if skew > CLOCK_REFUSAL and is_native else WARNING
    yield _judge(name, "clock", skew <= CLOCK_WARNING, f"{skew:,.0f} s off", fix, grade)
    if seen.expires:
        days = (seen.expires - time.time()) / 86_400
        found = f"{days:.0f} days left" if days > 0 else "it has expired"
        yield _judge(
            name, "certificate", days > RENEWAL.days, found, "`deploy up` renews it.", WARNING if days > 0 else FAILED
        )
    if device and device.release.service:
        found = "systemd runs" if seen.has_systemd else "there is no systemd"
        yield _judge(name, "autostart", seen.has_systemd, found, "Remove `autostart`.")


def _links(fleet: Fleet, plan: Plan) -> Iterator[Finding]:
    """Each is dialled from its own device. The agent listens in place of a router that is not running."""
    topology, hosted = plan.topology, plan.topology.by_device()

    def listen(name: str) -> None:
        own = [(topology.devices[name].bind, each.port) for each in hosted[name] if each.kind == "router"]
        fleet.connections[name].call(ports.stand_in, listeners=own)

    def dial(name: str) -> list[Finding]:
        links = {router: where for each in hosted[name] for router, where in topology.links(each).items()}
        skipped = [router for router in links if topology.entities[router].device not in listening]
        links = {router: where for router, where in links.items() if router not in skipped}
        failures = fleet.connections[name].call(ports.reach, addresses=list(links.values()))
        unchecked = "not checked, as its device was not reached", "Reach that one too."
        return [Finding(name, f"link to {router}", WARNING, *unchecked) for router in skipped] + [
            _judge(
                name,
                f"link to {router}",
                not failure,
                f"{ipv4}:{port}" + f": {failure}" * bool(failure),
                f"Let {name} through the firewall of {topology.entities[router].device}, or correct that one's `ipv4`.",
            )
            for (router, (ipv4, port)), failure in zip(links.items(), failures, strict=True)
        ]

    listening, deaf = attempt(fleet.connections, listen)
    found, lost = attempt(listening, dial)
    yield from (finding for each in found.values() for finding in each)
    yield from (_failure(name, "links", cause) for name, cause in (deaf | lost).items())
