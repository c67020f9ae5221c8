"""What each device should hold and run."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.agent.commands import PYTHON
from orchestrator.agent.services import STARTER
from orchestrator.agent.status import JOB
from orchestrator.compiler.access import MAX_ADMITTED_DEVICES, AccessLists
from orchestrator.compiler.build import Checked
from orchestrator.compiler.commands import Commands
from orchestrator.compiler.files import File, gather, runtime_files
from orchestrator.compiler.keys import Keys
from orchestrator.compiler.platforms import Platform
from orchestrator.compiler.routes import Network
from orchestrator.domain.codec import to_json
from orchestrator.domain.configuration import link_configuration, own_configuration
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from orchestrator.errors import Cause, SpecError
from orchestrator.protocol.agent_calls import Command, UnitRecord
from orchestrator.protocol.filenames import CERTIFICATE_FILE, access_file, issuers_file, model_file
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.playbook import CUDA_CLIENT, READING_SOURCE, DeviceRecipe, Payload
from orchestrator.storage import json_bytes, short_hash
from orchestrator.templating import render

CERTIFICATE = "certificate"
DEVICE_PACKAGES = ("domain", "protocol", "nerlnet", "statistics", "runtime", "strategies")


@dataclass(frozen=True)
class Job:
    command: list[str]
    env: dict[str, str] = field(repr=False)  # it may hold secrets
    environments: list[str]

    def for_agent(self) -> Command:
        return {"command": self.command, "env": self.env, "environments": self.environments}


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

    def for_agent(self) -> UnitRecord:
        return {
            "name": self.name,
            "kind": self.kind,
            "ipv4": self.ipv4,
            "bind": self.bind,
            "port": self.port,
            "ready": self.ready,
            "links": self.links,
            "configuration": self.configuration,
            "command": self.job.command,
            "env": self.job.env,
            "environments": self.job.environments,
        }


@dataclass(frozen=True)
class Release:
    files: dict[str, File]
    environments: dict[str, Environment]
    units: dict[str, Unit]
    job: Unit | None  # what `run` starts
    when_ready: Job | None
    shortfalls: list[Cause]  # why the device's platform will not do
    authority: str
    expires: float | None = None  # when its certificate does
    service: str | None = None  # the systemd unit that starts it at boot

    @property
    def digest(self) -> str:
        return _digest(self.files)


class ReleaseBuilder:
    def __init__(self, checked: Checked, topology: Topology, keys: Keys, autostart: bool) -> None:
        self._autostart = autostart
        self._checked, self._topology, self._playbook, self._keys = checked, topology, checked.playbook, keys
        self._hosted = topology.by_device()
        self._commands = Commands(self._playbook.document, checked.cluster, topology)
        self._compiled = {name: File.of(content) for name, content in checked.files_for_devices(topology).items()}
        self._documents = {name: file for name, file in self._compiled.items() if name.endswith(".json")}
        self._compiled |= checked.torchscripts
        self._runtime = runtime_files(*DEVICE_PACKAGES) if self._playbook.spec.runtime else {}
        self._gathered: dict[str, dict[str, File]] = {}
        self._digests = {"runtime": _digest(self._runtime), "code": _digest(checked.code)}
        self._own = Payload(requirements=list(checked.cluster.code.requirements))

    def build(self, device: str, platform: Platform, has_gpu: bool) -> Release:
        spec, hosted = self._playbook.spec, self._hosted[device]
        release = Release(dict(self._documents), {}, {}, None, None, [], self._keys.fingerprint)
        if self._autostart and hosted and not spec.job:
            names = {"cluster": self._topology.name, "device": device, "python": PYTHON, "starter": STARTER}
            release = replace(release, service=render("autostart.service.j2", **names).decode())
        if spec.runtime and hosted:
            keys, expires = self._keys.device_files(device, self._topology.devices[device])
            release = replace(release, expires=expires)
            release.files.update(self._runtime | {name: File.of(content) for name, content in keys.items()})
        for entity in hosted:
            release.files.update(self._checked.stock_csv if entity.kind == "api_server" else {})
            release.files.update(self._checked.torchscripts if spec.stock and entity.kind == "main_server" else {})
            release.files.update(self._reader if entity.file and spec.runtime else {})
            if entity.kind == "router" and spec.runtime:
                self._add_admission(release, entity.name)
            for worker in entity.workers:
                release.files.update(self._model_files(worker.model.name))
        if spec.job:
            release = replace(release, job=self._unit(release, device, platform, None, "device"))
        for each in [] if spec.job else [None] if spec.per_device else hosted:
            unit = self._unit(release, device, platform, each, self._recipe_name(each, has_gpu))
            release.units[unit.name] = unit
        if not spec.when_ready or self._topology.entities[MAIN_SERVER].device != device:
            return release
        command = self._commands.command(spec.when_ready.command, ("when_ready", "command"), device, None)
        return replace(release, when_ready=Job(command, self._checked.cluster.code.env, list(release.environments)))

    @functools.cached_property
    def _reader(self) -> dict[str, File]:
        """What converts a source's own data file on its device."""
        return runtime_files("datasets", "cache.py", "errors.py", "locations.py", "storage.py")

    @functools.cached_property
    def _access_lists(self) -> AccessLists:
        return AccessLists(Network(self._topology))

    def _add_admission(self, release: Release, router: str) -> None:
        """These files are no part of the router's configuration, because it loads them again when they change."""
        access = self._access_lists.of(router)
        # Its own device is always there, since Zenoh does not start with nobody to trust.
        trusted = sorted({self._topology.entities[router].device, *(grant.device for grant in access.grants)})
        issuers = [self._keys.issuer_certificate(device, self._topology.devices[device]) for device in trusted]
        # A device that is left out gets no grant, but may connect. Its entities keep dialling, and each handshake that
        # a router refuses holds up everyone else's for 0.1 s.
        for device in self._checked.cluster.left_out:
            issuers += self._keys.stored_issuers(device)
        if len(issuers) > MAX_ADMITTED_DEVICES:
            cause = f"{len(issuers):,} devices dial {router}, and a router admits {MAX_ADMITTED_DEVICES:,} at most"
            release.shortfalls.append(Cause(cause, "placement", "Spread them over more routers."))
        release.files[access_file(router)] = File.of(json_bytes(to_json(access)))
        release.files[issuers_file(router)] = File.of(b"".join(issuers))

    def _recipe_name(self, entity: Entity | None, has_gpu: bool) -> str:
        special = entity and (CUDA_CLIENT if entity.cuda and has_gpu else READING_SOURCE if entity.file else None)
        return special if special and special in self._playbook.spec.entities else entity.kind if entity else "device"

    def _model_files(self, model: str) -> dict[str, File]:
        names = model_file(model), model_file(model, ".pt")
        return {name: self._compiled[name] for name in names if name in self._compiled}

    def _unit(self, release: Release, device: str, platform: Platform, entity: Entity | None, recipe_name: str) -> Unit:
        playbook, topology, address = self._playbook, self._topology, self._topology.devices[device]
        name, kind = (entity.name, entity.kind) if entity else (device, "device")
        recipe, place = playbook.recipe(recipe_name), functools.partial(playbook.place, recipe_name)
        job = Job(
            command=self._commands.command(recipe.command or [], place("command"), device, entity),
            env=self._commands.env(recipe.env, place("env"), device, entity),
            environments=[],
        )
        configuration = {}
        payloads: list[tuple[Payload, KeyPath]] = [(playbook.spec, ("check",)), (recipe, place("check"))]
        if kind in ("client", "device"):
            payloads.append((self._own, ()))
            release.files.update(self._checked.code)
            configuration["your code"] = self._digests["code"]
        installed: tuple[str, ...] = ()
        for payload, check_path in payloads:
            if shortfall := platform.shortfall(payload.needs):
                fix = f"Upgrade the device, or move {name} to another."
                release.shortfalls.append(Cause(f"{name} needs {shortfall}", shortfall.code, fix))
            for entry in payload.files:
                release.files.update(self._gather(entry))
                configuration[f"file {entry}"] = self._digests[f"file {entry}"]
            if pins := tuple(pin for pin in _pins(payload, platform) if pin not in installed):
                environment = short_hash([sorted(pins), platform.python[:2], platform.platform_tags()[0]])
                job.environments.insert(0, environment)
                check = payload.check and self._commands.command(payload.check, check_path, device, entity)
                check_job = Job(check, job.env, list(job.environments)) if check else None
                release.environments[environment] = Environment(environment, platform, pins, installed, check_job)
                installed += pins
        configuration |= self._configuration(release, job, recipe.ready, entity)
        port = recipe.port if isinstance(recipe, DeviceRecipe) else entity.port if entity else None
        routers_listen = playbook.recipe("router").ready == "port"
        links = topology.links(entity) if entity and recipe.ready != "health" and routers_listen else {}
        dialled = [(router, *where) for router, where in links.items()]
        ready = JOB if playbook.spec.job else recipe.ready
        return Unit(
            name, JOB if ready == JOB else kind, address.ipv4, address.bind, port, ready, job, dialled, configuration
        )

    def _configuration(self, release: Release, job: Job, ready: str, entity: Entity | None) -> dict[str, str]:
        parts: dict[str, Any] = own_configuration(self._topology, entity) if entity else {}
        parts |= {"command": [job.command, job.env, ready], "requirements": job.environments}
        for model in {worker.model.name for worker in entity.workers} if entity else ():
            parts[f"model {model}"] = parts[f"model {model}"], _digest(self._model_files(model))
        texts = [*job.command, *job.env.values()]
        for name, document in self._documents.items():
            if not entity or any(name in text for text in texts):
                parts[name] = document.version
        if not entity:
            parts["models"] = _digest(self._checked.torchscripts)
        if self._playbook.spec.runtime and entity:
            parts |= {"runtime": self._digests["runtime"], CERTIFICATE: release.files[CERTIFICATE_FILE].version}
            parts |= link_configuration(self._topology, entity)
        return {name: short_hash(value) for name, value in parts.items()}

    def _gather(self, entry: str) -> dict[str, File]:
        if entry not in self._gathered:
            document = self._playbook.document
            files = self._checked.bundle.result().get(entry) or gather(document.path.parent, entry)
            self._gathered[entry] = files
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
    from packaging.requirements import Requirement  # slow to import

    return platform.applies(Requirement(requirement))
