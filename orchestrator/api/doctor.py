"""Check the operator's machine and every device, and say how to mend what is wrong."""

import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Literal

from orchestrator import locations
from orchestrator.agent import home, ports, services
from orchestrator.api.checks import report_missing_secrets
from orchestrator.api.open_ports import open_port_problems
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import check
from orchestrator.compiler.release.platforms import dotted
from orchestrator.compiler.release.renewal import RENEWAL
from orchestrator.domain.topology import Entity
from orchestrator.errors import Cause, Code, DeployError, SpecError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet, Observation
from orchestrator.fleet.homes import HOME_CODES, HomeReport, explain, try_home
from orchestrator.fleet.parallel import attempt
from orchestrator.fleet.plan.needs import PYTORCH_DISK, disk_needed, files_needed, is_essential
from orchestrator.fleet.plan.obstacles import CLOCK_REFUSAL, CLOCK_WARNING, other_keys, taken_ports
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.plan.planner import make_plan
from orchestrator.tabular import Tabular
from orchestrator.wording import count, size

HERE = "(here)"
Result = Literal["ok", "warning", "failed"]
OK: Result = "ok"
WARNING: Result = "warning"
FAILED: Result = "failed"
_RESERVING_SECONDS = 10  # for all devices together
# What deploy's own runtime takes, with small models.
_ENTITY_MEMORY = 25_000_000
_PYTORCH_MEMORY = 220_000_000
_BYTES_PER_PARAMETER = 16  # the weight, its gradient and Adam's two moments


@dataclass(frozen=True)
class Finding:
    device: str
    check: str
    result: Result
    found: str
    fix: str = ""
    code: Code | None = None  # of the error that another command would give for this


@dataclass(frozen=True)
class Diagnosis(Tabular):
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.result != FAILED for finding in self.findings)

    def rows(self) -> tuple[str, list[dict[str, object]]]:
        failed = sum(finding.result == FAILED for finding in self.findings)
        return f"{failed or 'None'} of {count(len(self.findings), 'check')} failed", [*map(asdict, self.findings)]


def diagnose(chosen: Selection, events: Events) -> Diagnosis:
    findings = list(_operator(chosen))
    chosen.cluster.document.problems += open_port_problems(chosen)
    report_missing_secrets(chosen.cluster)
    try:
        checked = check(chosen.cluster, needs_models=True)
        findings.append(Finding(HERE, "spec", OK, count(len(chosen.cluster.entities), "entity", "entities")))
    except SpecError as error:
        checked = None
        for problem in error.problems:
            mistake = f"{problem.file}:{problem.line}: {problem.cause}"
            findings.append(Finding(HERE, "spec", FAILED, mistake, problem.fix, error.code))
    try:
        with chosen.fleet() as fleet:
            plan = make_plan(checked, chosen.place(fleet, events), fleet, chosen.keys(), events) if checked else None
            found = list(_devices(fleet, plan, is_native=bool(checked and checked.playbook.spec.runtime)))
    except SpecError:
        found = []
    except DeployError as error:
        found = [_failure(HERE, chosen.target.name, error.cause)]
    order = {name: index for index, name in enumerate(chosen.cluster.devices)}
    return Diagnosis(findings + sorted(found, key=lambda finding: order.get(finding.device, -1)))


def _failure(device: str, subject: str, cause: Cause) -> Finding:
    return Finding(device, subject, FAILED, " ".join(cause.what.split()), cause.fix, cause.code)


def _judge(device: str, subject: str, found: str, *, is_well: bool, fix: str, severity: Result = FAILED) -> Finding:
    if is_well:
        return Finding(device, subject, OK, found)
    return Finding(device, subject, severity, found, fix)


def _operator(chosen: Selection) -> Iterator[Finding]:
    yield Finding(HERE, "python", OK, f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    if (encoding := sys.getfilesystemencoding()) != "utf-8":
        fix = "If your files' names are in UTF-8, set PYTHONUTF8=1."
        yield Finding(HERE, "locale", WARNING, f"file names are read as {encoding}", fix)
    cache = locations.cache("data").absolute()
    for folder, otherwise in ((chosen.local_state.keys.parent, "move the project"), (cache, "set DEPLOY_CACHE")):
        if failure := home.try_writing(str(folder)):
            yield replace(_failure(HERE, "files", explain(failure, otherwise)), code="file_error")
    free = shutil.disk_usage(next(folder for folder in cache.parents if folder.exists())).free
    fix = "Make room, or set DEPLOY_CACHE."
    yield _judge(HERE, "disk", f"{size(free)} free", is_well=free > PYTORCH_DISK, fix=fix, severity=WARNING)
    if chosen.target.name != "local":
        version = _ssh_version()
        yield _judge(HERE, "ssh", version or "there is none", is_well=bool(version), fix="Install the OpenSSH client.")


def _ssh_version() -> str | None:
    if not shutil.which("ssh"):
        return None
    said = subprocess.run(["ssh", "-V"], capture_output=True, text=True, timeout=20).stderr
    return said.partition(",")[0]


def _devices(fleet: Fleet, plan: Plan | None, is_native: bool) -> Iterator[Finding]:
    """There is no `plan` when the spec has mistakes."""
    homes, untried = attempt(fleet.connections, lambda name: try_home(fleet.connections[name]))
    services_found, _ = attempt(homes, lambda name: list(_systemd(name, fleet, plan)))
    data_found, _ = attempt(homes, lambda name: list(_own_files(name, fleet)))
    for name, host in fleet.hosts.items():
        if name in fleet.unreachable:
            cause = fleet.unreachable[name]
            subject = "home" if cause.code in HOME_CODES else "login"
            yield _failure(name, "python" if cause.code == "no_python" else subject, cause)
        elif name not in fleet.connections:
            yield Finding(name, "login", WARNING, "it has no container yet", "`deploy up` makes one.")
        else:
            seen = fleet.observations[name]
            yield Finding(name, "login", OK, host.ssh or fleet.target.name)
            yield from _platform(name, seen, plan.devices[name].release.shortfalls if plan else [])
            yield from _home(name, homes[name], plan) if name in homes else [_failure(name, "home", untried[name])]
            yield _disk(name, fleet, plan)  # one device at a time, since they may share a disk
            yield _memory(name, seen, plan, is_native)
            yield from _dates(name, seen, uses_certificates=is_native)
            yield from services_found.get(name, [])
            yield from data_found.get(name, [])
    if plan:
        for name, cause in other_keys(plan, fleet):
            yield _failure(name, "keys", cause)
        yield from _ports(fleet, plan)
        yield from _links(fleet, plan)


def _platform(name: str, seen: Observation, shortfalls: list[Cause]) -> Iterator[Finding]:
    failures = {"python" if cause.code == "no_python" else "platform": cause for cause in shortfalls}
    system = str(seen.platform).partition(" on ")[2]
    for subject, found in (("python", f"{dotted(seen.platform.python)} at {seen.python}"), ("platform", system)):
        if subject in failures:
            yield _failure(name, subject, failures[subject])
        else:
            yield Finding(name, subject, OK, found)


def _home(name: str, report: HomeReport, plan: Plan | None) -> Iterator[Finding]:
    for ability, cause in report.problems.items():
        finding = _failure(name, "home", cause)
        is_fatal = is_essential(ability, plan.devices[name].release) if plan else ability == "write"
        yield finding if is_fatal else replace(finding, result=WARNING, code=None)
    if not report.problems:
        yield Finding(name, "home", OK, report.path)


def _disk(name: str, fleet: Fleet, plan: Plan | None) -> Finding:
    free = fleet.observations[name].free_bytes
    needed = disk_needed(plan.devices[name]) if plan else 0
    advice = f"It needs about {size(needed)}."
    if free <= needed:
        return Finding(name, "disk", FAILED, f"{size(free)} free", f"{advice} Make room.", "disk_full")
    if plan:
        seconds = _RESERVING_SECONDS / len(fleet.connections)
        try:
            failure = fleet.connections[name].call(home.try_room, needed, files_needed(plan.devices[name]), seconds)
        except DeployError as error:
            return _failure(name, "disk", error.cause)
        if failure:
            cause = explain(failure)
            return Finding(name, "disk", FAILED, cause.what, f"{advice} {cause.fix}", cause.code)
    return Finding(name, "disk", OK, f"{size(free)} free")


def _memory(name: str, seen: Observation, plan: Plan | None, is_native: bool) -> Finding:
    memory = sum(map(_memory_needed, plan.topology.by_device()[name])) if plan and is_native else 0
    fix = f"Its entities need about {size(memory)}. Move some to another device."
    return _judge(name, "memory", size(seen.memory), is_well=seen.memory > memory, fix=fix)


def _memory_needed(entity: Entity) -> int:
    if not entity.workers:
        return _ENTITY_MEMORY
    workers = sum(_ENTITY_MEMORY + _BYTES_PER_PARAMETER * worker.model.parameters for worker in entity.workers)
    return _ENTITY_MEMORY + _PYTORCH_MEMORY + workers


def _dates(name: str, seen: Observation, uses_certificates: bool) -> Iterator[Finding]:
    skew = abs(seen.clock_ahead)
    severity = FAILED if skew > CLOCK_REFUSAL and uses_certificates else WARNING
    fix = "Run `sudo timedatectl set-ntp true` there."
    yield _judge(name, "clock", f"{skew:,.0f} s off", is_well=skew <= CLOCK_WARNING, fix=fix, severity=severity)
    if seen.expires:
        days = (seen.expires - time.time()) / 86_400
        fix = "`deploy up` renews it."
        if days <= 0:
            yield Finding(name, "certificate", FAILED, "it has expired", fix)
        else:
            found = f"{days:.0f} days left"
            yield _judge(name, "certificate", found, is_well=days > RENEWAL.days, fix=fix, severity=WARNING)


def _systemd(name: str, fleet: Fleet, plan: Plan | None) -> Iterator[Finding]:
    connection = fleet.connections[name]
    has_systemd = fleet.observations[name].has_systemd
    autostart = bool(plan and plan.devices[name].release.service)
    if autostart and (failure := connection.call(home.try_service_folder)):
        yield _failure(name, "autostart", explain(failure, otherwise="remove `autostart`"))
    elif autostart:
        found = "systemd runs" if has_systemd else "there is no systemd"
        yield _judge(name, "autostart", found, is_well=has_systemd, fix="Remove `autostart`.")
    if has_systemd and (user := connection.call(services.linger_needed, autostart)):
        found = "entities need the login to linger, which `up` turns on only if logind lets it"
        yield Finding(name, "linger", WARNING, found, f"Run `sudo loginctl enable-linger {user}` there.")


def _own_files(name: str, fleet: Fleet) -> Iterator[Finding]:
    cluster = fleet.target.cluster
    streamed = {stream.source for phase in cluster.phases for stream in phase.streams}
    for source in cluster.hosted(name):
        if source.file:
            problem = fleet.connections[name].call(home.try_reading, source.file)
            found = f"{source.file}: {problem}" if problem else source.file
            fix = f"Put it on {name}, where the login can read it, or correct the source's `file`."
            severity = FAILED if source.name in streamed else WARNING
            yield _judge(name, f"file of {source.name}", found, is_well=not problem, fix=fix, severity=severity)


def _ports(fleet: Fleet, plan: Plan) -> Iterator[Finding]:
    taken = taken_ports(plan, fleet)
    for name, cause in taken:
        yield _failure(name, "ports", cause)
    for name in fleet.connections.keys() - dict(taken):
        used = [unit.port for unit in plan.devices[name].release.units.values() if unit.port]
        yield Finding(name, "ports", OK, f"{count(len(used), 'port')}, free or ours")


def _links(fleet: Fleet, plan: Plan) -> Iterator[Finding]:
    """Each is dialled from its own device. The agent listens in place of a router that is not running."""
    topology = plan.topology
    hosted = topology.by_device()

    def listen(name: str) -> None:
        own = [(topology.devices[name].bind, entity.port) for entity in hosted[name] if entity.kind == "router"]
        fleet.connections[name].call(ports.stand_in, listeners=own)

    def dial(name: str) -> list[Finding]:
        findings = []
        links = {router: address for entity in hosted[name] for router, address in topology.links(entity).items()}
        for router in list(links):
            other = topology.entities[router].device
            if other not in listening:
                del links[router]
                if other in fleet.hosts:
                    found, fix = "not checked, as its device was not reached", "Reach that one too."
                else:
                    found, fix = f"not checked, as --only leaves out {other}", f"Add --only {other}."
                findings.append(Finding(name, f"link to {router}", WARNING, found, fix))
        failures = fleet.connections[name].call(ports.reach, addresses=list(links.values()))
        for (router, (ipv4, port)), failure in zip(links.items(), failures, strict=True):
            found = f"{ipv4}:{port}: {failure}" if failure else f"{ipv4}:{port}"
            other = topology.entities[router].device
            fix = f"Let {name} through the firewall of {other}, or correct that one's `ipv4`."
            findings.append(_judge(name, f"link to {router}", found, is_well=not failure, fix=fix))
        return findings

    listening, not_listening = attempt(fleet.connections, listen)
    dialled, not_dialled = attempt(listening, dial)
    for findings in dialled.values():
        yield from findings
    for name, cause in (not_listening | not_dialled).items():
        yield _failure(name, "links", cause)
