"""What each device should hold and run."""

import functools
from dataclasses import asdict, dataclass, replace
from typing import Any

from packaging.requirements import Requirement

from orchestrator.compiler.commands import renderer
from orchestrator.compiler.files import File, gather, runtime_files
from orchestrator.compiler.keys import Keys
from orchestrator.compiler.platforms import Platform
from orchestrator.errors import SpecError
from orchestrator.formats.filenames import CERTIFICATE_FILE, model_file
from orchestrator.formats.topology import MAIN_SERVER, Entity, Topology
from orchestrator.spec.document import KeyPath
from orchestrator.spec.playbook import DeviceRecipe, Payload, Playbook
from orchestrator.storage import short_hash

CERTIFICATE = "certificate"


@dataclass(frozen=True)
class Job:
    command: list[str]
    env: dict[str, str]
    environments: list[str]


@dataclass(frozen=True)
class Environment:
    name: str
    platform: Platform
    requirements: tuple[str, ...]
    beside: tuple[str, ...]  # requirements that another environment of the same entity provides
    check: Job | None


@dataclass(frozen=True)
class Unit:
    """One supervised process."""

    name: str
    kind: str
    ipv4: str
    bind: str
    port: int | None
    ready: str
    job: Job
    links: list[tuple[str, str, int]]  # those that the agent must try, because the process does not report on them
    configuration: dict[str, str]  # a hash of each part; when one changes, the process restarts

    def for_agent(self) -> dict[str, Any]:
        fields = asdict(self)
        job: dict[str, Any] = fields.pop("job")
        return fields | job


@dataclass(frozen=True)
class Release:
    files: dict[str, File]
    environments: dict[str, Environment]
    units: dict[str, Unit]
    when_ready: Job | None
    shortfalls: list[str]  # why the device's platform will not do

    @property
    def digest(self) -> str:
        return _digest(self.files)


class ReleaseBuilder:
    def __init__(self, topology: Topology, compiled: dict[str, bytes], playbook: Playbook, keys: Keys) -> None:
        self._topology, self._playbook, self._keys = topology, playbook, keys
        self._hosted = topology.by_device()
        self._compiled = {name: File.of(content) for name, content in compiled.items()}
        self._documents = {name: file for name, file in self._compiled.items() if name.endswith(".json")}
        self._runtime = runtime_files() if playbook.spec.runtime else {}
        self._gathered: dict[str, dict[str, File]] = {}
        self._digests = {"runtime": _digest(self._runtime)}

    def build(self, device: str, platform: Platform) -> Release:
        spec, hosted = self._playbook.spec, self._hosted[device]
        release = Release(dict(self._documents), {}, {}, None, [])
        if spec.runtime and hosted:
            keys = self._keys.device_files(device, self._topology.devices[device].ipv4)
            release.files.update(self._runtime | {name: File.of(content) for name, content in keys.items()})
        for entity in hosted:
            for model in (model_file(worker.model.name) for worker in entity.workers):
                release.files[model] = self._compiled[model]
        for each in [None] if spec.per_device else hosted:
            unit = self._unit(release, device, platform, each)
            release.units[unit.name] = unit
        if not spec.when_ready or self._topology.entities[MAIN_SERVER].device != device:
            return release
        command = self._command(spec.when_ready.command, ("when_ready", "command"), device, None)
        return replace(release, when_ready=Job(command, {}, list(release.environments)))

    def _unit(self, release: Release, device: str, platform: Platform, entity: Entity | None) -> Unit:
        playbook, topology, address = self._playbook, self._topology, self._topology.devices[device]
        name, kind = (entity.name, entity.kind) if entity else (device, "device")
        recipe, render = playbook.recipe(kind), renderer(playbook.document, topology, device, entity)
        job = Job(
            command=self._command(recipe.command or [], playbook.place(kind, "command"), device, entity),
            env={key: render(text, (*playbook.place(kind, "env"), key)) for key, text in recipe.env.items()},
            environments=[],
        )
        configuration = {}
        installed: tuple[str, ...] = ()
        for payload, check_path in ((playbook.spec, ("check",)), (recipe, playbook.place(kind, "check"))):
            if shortfall := platform.shortfall(payload.needs):
                release.shortfalls.append(f"{name} needs {shortfall}. Upgrade the device, or move {name} to another.")
            for entry in payload.files:
                release.files.update(self._gather(entry))
                configuration[f"file {entry}"] = self._digests[f"file {entry}"]
            if pins := _pins(payload, platform):
                environment = short_hash([sorted(pins), platform.python[:2], platform.platform_tags()[0]])
                job.environments.insert(0, environment)
                check = payload.check and self._command(payload.check, check_path, device, entity)
                check_job = Job(check, job.env, list(job.environments)) if check else None
                release.environments[environment] = Environment(environment, platform, pins, installed, check_job)
                installed += pins
        configuration |= self._configuration(release, job, recipe.ready, entity)
        port = recipe.port if isinstance(recipe, DeviceRecipe) else entity.port if entity else None
        routers_listen = playbook.recipe("router").ready == "port"
        links = topology.links(entity) if entity and recipe.ready != "health" and routers_listen else {}
        dialled = [(router, *where) for router, where in links.items()]
        return Unit(name, kind, address.ipv4, address.bind, port, recipe.ready, job, dialled, configuration)

    def _configuration(self, release: Release, job: Job, ready: str, entity: Entity | None) -> dict[str, str]:
        parts: dict[str, Any] = self._topology.own_configuration(entity) if entity else {}
        parts |= {"command": [job.command, job.env, ready], "requirements": job.environments}
        for model in {worker.model.name for worker in entity.workers} if entity else ():
            parts[f"model {model}"] = parts[f"model {model}"], release.files[model_file(model)].version
        texts = [*job.command, *job.env.values()]
        for name, document in self._documents.items():
            if not entity or any(name in text for text in texts):
                parts[name] = document.version
        if self._playbook.spec.runtime and entity:
            parts |= {"runtime": self._digests["runtime"], CERTIFICATE: release.files[CERTIFICATE_FILE].version}
        return {name: short_hash(value) for name, value in parts.items()}

    def _command(self, templates: list[str], path: KeyPath, device: str, entity: Entity | None) -> list[str]:
        render = renderer(self._playbook.document, self._topology, device, entity)
        return [render(text, (*path, index)) for index, text in enumerate(templates)]

    def _gather(self, entry: str) -> dict[str, File]:
        if entry not in self._gathered:
            document = self._playbook.document
            files = self._gathered[entry] = gather(document.path.parent, entry)
            self._digests[f"file {entry}"] = _digest(files)
            if clash := next((name for name in files if name in self._compiled or name in self._runtime), None):
                document.report(("files",), f"deploy itself puts {clash} into the release", "rename yours")
                raise SpecError(document.problems)
        return self._gathered[entry]


def _digest(files: dict[str, File]) -> str:
    return short_hash({name: file.version for name, file in files.items()})


def _pins(payload: Payload, platform: Platform) -> tuple[str, ...]:
    return tuple(text.partition(";")[0].strip() for text in payload.requirements if _applies(text, platform))


@functools.lru_cache(maxsize=1024)
def _applies(requirement: str, platform: Platform) -> bool:
    return platform.applies(Requirement(requirement))
