"""The difference between what devices should hold and what they do. A pure value: `up` applies exactly this."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from orchestrator.agent.status import JOB
from orchestrator.compiler.experiment.share_sizes import ShareSizes
from orchestrator.compiler.exposure import Exposure
from orchestrator.compiler.release.release import CERTIFICATE, Environment, Release, Unit
from orchestrator.compiler.routes import Network, WeakPoint
from orchestrator.domain.topology import Topology
from orchestrator.errors import Cause
from orchestrator.fleet.fleet import Observation
from orchestrator.fleet.parallel import failures_to_json
from orchestrator.fleet.plan.change import Change
from orchestrator.protocol.agent_calls import EntityReport, Link
from orchestrator.protocol.filenames import access_file, issuers_file
from orchestrator.protocol.live_files import LAYOUT_FILE
from orchestrator.protocol.privacy import Forecast
from orchestrator.storage import short_hash
from orchestrator.tabular import Tabular
from orchestrator.wording import count, size, some

_EDITED = "it may have read an edited file"
# What a plan calls the files of a release, by the first part of their names.
_TITLES = {
    "orchestrator": "the runtime",
    "tls": "certificates",
    "code": "your code",
    "access": "access lists",
    "workers": "workers",
    LAYOUT_FILE: "the layout",
}


@dataclass(frozen=True)
class DevicePlan:
    release: Release
    pushes: bool
    send: list[str]  # the files that the device lacks
    install: list[Environment]
    start: list[Unit]  # includes those that restart
    stop: list[str]
    changes: list[Change]
    links: dict[str, list[Link]]  # the entities that must become ready, each with the links to try
    is_repair: bool  # whether it only restores what was deployed
    found: str  # a hash of what the device holds and runs

    @property
    def wanted(self) -> str:
        """A hash of what is to be done. Keys that `up` has yet to make are left out."""
        files = {name: file.version for name, file in self.release.files.items() if not name.startswith("tls/")}
        units = {name: unit.public_configuration | {CERTIFICATE: ""} for name, unit in self.release.units.items()}
        return short_hash([files, units, self.release.service, [(each.entity, each.action) for each in self.changes]])


@dataclass(frozen=True)
class Plan(Tabular):
    topology: Topology
    files: dict[str, bytes] = field(repr=False)  # the compiled result
    authority: str
    devices: dict[str, DevicePlan] = field(repr=False)
    groundwork: list[Change]  # containers, and entities on devices that left the spec
    unreachable: dict[str, Cause]
    exposures: list[Exposure]  # where the spec sends a source's own rows off its device
    obstacles: list[tuple[str, Cause]] = field(default_factory=list)  # a device, and why `up` would be refused there
    shares: list[ShareSizes] = field(default_factory=list)
    privacy: dict[str, Forecast] = field(default_factory=dict)  # by group. Only `plan` works it out

    @property
    def changes(self) -> list[Change]:
        return [*self.groundwork, *(change for device in self.devices.values() for change in device.changes)]

    def rows(self) -> tuple[str, list[dict[str, object]]]:
        refusals = [
            Change(device, None, "refuse", cause) for device, cause in (*self.unreachable.items(), *self.obstacles)
        ]
        warnings = [Change(each.device, each.source, "warn", each.describe()) for each in self.exposures]
        title = f"{self.topology.name}: {count(len(self.changes), 'change')}"
        return title, [*map(asdict, refusals + warnings + self.changes)]

    def weak_points(self) -> list[WeakPoint]:
        is_routed = not any(device.release.job for device in self.devices.values())
        return Network(self.topology).weak_points() if is_routed else []

    def to_json(self) -> dict[str, object]:
        return {
            "ok": not self.unreachable and not self.obstacles,
            "code": "refused" if self.unreachable or self.obstacles else None,
            "changes": [asdict(change) for change in self.changes],
            "entities": [
                {"name": each.name, "kind": each.kind, "device": each.device}
                | {"ipv4": self.topology.devices[each.device].ipv4, "port": each.port}
                for each in self.topology.entities.values()
            ],
            "files": list(self.files),
            "weak_points": [asdict(point) for point in self.weak_points()],
            "exposures": [asdict(exposure) for exposure in self.exposures],
            "shares": [asdict(each) for each in self.shares],
            "groups": {name: asdict(forecast) for name, forecast in self.privacy.items()},
            "unreachable": failures_to_json(self.unreachable.items()),
            "obstacles": failures_to_json(self.obstacles),
        }


def plan_device(
    device: str,
    release: Release,
    seen: Observation,
    includes: Callable[[str], bool],
    *,
    restart_all: str | None,
    sends_live_files: bool,
) -> DevicePlan:
    """`restart_all` is a reason to restart even what is in order.

    Live files that differ are a reason to push only if it `sends_live_files`.
    """
    held = seen.files or {}
    send = [name for name, file in release.files.items() if held.get(name) != file.version]
    removed = [name for name in held if name not in release.files]
    altered = [name for name in (*send, *removed) if not release.is_live(name) and name not in seen.damaged]
    must_push = bool(altered or seen.damaged) or seen.authority != release.authority
    install = [each for name, each in release.environments.items() if name not in seen.environments]
    # Packages are checked in a staged release, which has to be whole.
    pushes = must_push or bool((sends_live_files or install) and (send or removed))
    if not pushes:
        send = []

    units = {name: unit for name, unit in release.units.items() if includes(name)}
    if seen.damaged and not restart_all:
        restart_all = _EDITED
    starts = _starts(device, units, seen, restart_all)
    start = [units[name] for name in starts]
    stop = [name for name in _unwanted(release, seen) if includes(name)]

    changes = []
    if pushes:
        reason = _push_reason(release, seen, send, removed)
        if reloading := _reloading(seen, send, start, stop):
            reason += f"; {some(reloading)} will reload whom to admit"
        changes.append(Change(device, None, "push", reason))
    changes += [Change(device, None, "push", f"packages: {_packages(each)}") for each in install]
    if release.service != seen.service:
        fate = "a systemd unit starts its entities at boot" if release.service else "its systemd unit is removed"
        changes.append(Change(device, None, "push", fate))
    changes += [Change(device, name, "stop", "the spec no longer puts it here") for name in stop]
    changes += starts.values()

    reconfigures = any(changed_parts(unit, seen.entities[unit.name]) for unit in start if unit.name in seen.entities)
    return DevicePlan(
        release=release,
        pushes=pushes,
        send=send,
        install=install,
        start=start,
        stop=stop,
        changes=changes,
        links={name: unit.links for name, unit in units.items()},
        is_repair=not (reconfigures or stop or altered),
        found=_state_hash(release, seen),
    )


def _state_hash(release: Release, seen: Observation) -> str:
    """It leaves out the live files, so that a run makes no saved plan stale."""
    files = {name: version for name, version in (seen.files or {}).items() if not release.is_live(name)}
    tokens = {name: entity["token"] for name, entity in seen.entities.items()}
    return short_hash([files, seen.authority, tokens])


def _unwanted(release: Release, seen: Observation) -> list[str]:
    """A job is no unit of a release, since `run` starts it."""
    others = (name for name in seen.entities if name not in release.units)
    return [name for name in others if not (release.job and seen.entities[name]["kind"] == JOB)]


def _starts(device: str, units: dict[str, Unit], seen: Observation, restart_all: str | None) -> dict[str, Change]:
    starts = {}
    for name, unit in units.items():
        running = seen.entities.get(name)
        if running is None:
            starts[name] = Change(device, name, "start", "it is not running")
        elif running["state"] == "dead" and not running["pid"]:
            starts[name] = Change(device, name, "start", running["detail"])
        elif parts := changed_parts(unit, running):
            starts[name] = Change(device, name, "restart", f"changed: {some(parts)}")
        elif is_broken(running):
            starts[name] = Change(device, name, "restart", running["detail"])
        elif restart_all:
            starts[name] = Change(device, name, "restart", restart_all)
    return starts


def is_broken(entity: EntityReport) -> bool:
    """Any other mends itself: it needs time, or its router, or it is a client that is restarting a worker."""
    if entity["state"] == "restarting":
        return not entity["unready_workers"]
    return entity["state"] in ("dead", "unresponsive")


def changed_parts(unit: Unit, running: EntityReport) -> list[str]:
    old, new = running["configuration"], unit.configuration
    return [part for part in new | old if new.get(part) != old.get(part)]


def _reloading(seen: Observation, send: list[str], start: list[Unit], stop: list[str]) -> list[str]:
    """The routers that keep running, and drop their links for a moment to admit others than before."""
    ending = {*stop, *(unit.name for unit in start)}
    staying = (name for name in seen.entities if name not in ending)
    return [name for name in staying if access_file(name) in send or issuers_file(name) in send]


def _push_reason(release: Release, seen: Observation, send: list[str], removed: list[str]) -> str:
    amount = f"{count(len(send), 'file')}, {size(sum(release.files[name].size for name in send))}"
    if seen.files is None:
        return f"first release ({amount})"
    new = [name for name in send if name not in seen.damaged]
    parts = [f"{some(seen.damaged)} was edited or removed on the device"] if seen.damaged else []
    parts += [f"{_summarise(new)} changed ({amount})"] if new else []
    parts += [f"{_summarise(removed)} no longer needed"] if removed else []
    return "; ".join(parts) or "the cluster's keys changed"


def _summarise(names: list[str]) -> str:
    return some(dict.fromkeys(_TITLES.get(name.partition("/")[0], name) for name in names))


def _packages(environment: Environment) -> str:
    return some((pin.replace("==", " ") for pin in environment.requirements), shown=2)
