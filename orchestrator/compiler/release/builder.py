"""Work out each device's release from the spec and its playbook."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from orchestrator.agent.commands import PYTHON
from orchestrator.agent.services import STARTER
from orchestrator.agent.status import JOB
from orchestrator.compiler.build import Checked
from orchestrator.compiler.output.files import File, gather, runtime_files
from orchestrator.compiler.release.access import MAX_ADMITTED_DEVICES, AccessLists
from orchestrator.compiler.release.commands import Commands
from orchestrator.compiler.release.keys import Keys
from orchestrator.compiler.release.platforms import Platform
from orchestrator.compiler.release.release import (
    CERTIFICATE,
    SECRET,
    Environment,
    Job,
    OwnRequirements,
    Release,
    Unit,
    digest_of,
)
from orchestrator.compiler.routes import Network
from orchestrator.domain.codec import to_json
from orchestrator.domain.configuration import layout, link_configuration, own_configuration, worker_configuration
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology, Worker
from orchestrator.errors import Cause, SpecError
from orchestrator.protocol.agent_calls import Link
from orchestrator.protocol.filenames import CERTIFICATE_FILE, access_file, issuers_file, model_file
from orchestrator.protocol.live_files import LAYOUT_FILE, workers_file
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.playbook import DeviceRecipe, Payload
from orchestrator.storage import json_bytes, short_hash
from orchestrator.templating import render

DEVICE_PACKAGES = ("domain", "protocol", "nerlnet", "statistics", "runtime", "strategies")
Resolve = Callable[[OwnRequirements], tuple[str, ...]]  # gives the pins that go in front of the playbook's


def with_checksums(topology: Topology, torchscripts: Mapping[str, File]) -> Topology:
    """Each TorchScript model names its file's hash, so that a worker can tell a run's model from an older one."""

    def pinned(worker: Worker) -> Worker:
        model = worker.model
        file = torchscripts.get(model_file(model.name, ".pt"))
        if not file or not model.foreign:
            return worker
        return replace(worker, model=replace(model, foreign=replace(model.foreign, checksum=file.sha256)))

    if not torchscripts:
        return topology
    entities = {
        name: replace(each, workers=tuple(map(pinned, each.workers))) for name, each in topology.entities.items()
    }
    return replace(topology, entities=entities)


class ReleaseBuilder:
    def __init__(self, checked: Checked, topology: Topology, keys: Keys, resolve: Resolve, *, autostart: bool) -> None:
        self._resolve = resolve
        self._checked = checked
        self._playbook = checked.playbook
        self._has_runtime = checked.playbook.spec.runtime
        if self._has_runtime:
            topology = with_checksums(topology, checked.torchscripts)
        self._topology = topology
        self._keys = keys
        self._autostart = autostart
        self._hosted = topology.by_device()
        self._commands = Commands(self._playbook.document, checked.cluster, topology)
        self._compiled = {name: File.of(content) for name, content in checked.files_for_devices(topology).items()}
        self._documents = {name: file for name, file in self._compiled.items() if name.endswith(".json")}
        self._compiled |= checked.torchscripts
        self._runtime = runtime_files(*DEVICE_PACKAGES) if self._has_runtime else {}
        self._gathered: dict[str, dict[str, File]] = {}
        self._digests = {"runtime": digest_of(self._runtime), "code": digest_of(checked.code)}
        secrets = checked.cluster.code.secrets
        self._secrets = {name: secret.value for name, secret in secrets.items() if secret.value}

    def build(self, device: str, platform: Platform, *, python: str, has_gpu: bool) -> Release:
        spec = self._playbook.spec
        hosted = self._hosted[device]
        release = Release(
            files=dict(self._documents),
            environments={},
            units={},
            job=None,
            when_ready=None,
            shortfalls=[],
            authority=self._keys.fingerprint,
        )
        if self._autostart and hosted and not spec.job:
            names = {"cluster": self._topology.name, "device": device, "python": PYTHON, "starter": STARTER}
            release = replace(release, service=render("autostart.service.j2", **names).decode())
        if self._has_runtime:
            release = replace(release, live_cluster=self._topology.name)
            release.files[LAYOUT_FILE] = self._layout
        if self._has_runtime and hosted:
            keys, expires = self._keys.device_files(device, self._topology.devices[device])
            release = replace(release, expires=expires)
            release.files.update(self._runtime | {name: File.of(content) for name, content in keys.items()})
        for entity in hosted:
            self._add_files(release, entity)
        if spec.job:
            release = replace(release, job=self._unit(release, device, platform, python, None, "device"))
        elif spec.per_device:
            release.units[device] = self._unit(release, device, platform, python, None, "device")
        else:
            for entity in hosted:
                recipe = self._playbook.recipe_name(entity, has_gpu)
                release.units[entity.name] = self._unit(release, device, platform, python, entity, recipe)
        if spec.when_ready and self._topology.entities[MAIN_SERVER].device == device:
            command = self._commands.command(spec.when_ready.command, ("when_ready", "command"), device, python, None)
            step = Job(command, self._checked.cluster.code.env, list(release.environments), self._secrets)
            release = replace(release, when_ready=step)
        return release

    @functools.cached_property
    def _layout(self) -> File:
        return File.of(short_hash(layout(self._topology)).encode())

    @functools.cached_property
    def _reader(self) -> dict[str, File]:
        """What converts a source's own data file on its device."""
        return runtime_files("datasets", "cache.py", "errors.py", "locations.py", "storage.py")

    @functools.cached_property
    def _access_lists(self) -> AccessLists:
        return AccessLists(Network(self._topology))

    def _add_files(self, release: Release, entity: Entity) -> None:
        if entity.kind == "api_server":
            release.files.update(self._checked.stock_csv)
        if entity.kind == "main_server" and self._playbook.spec.stock:
            release.files.update(self._checked.torchscripts)
        for worker in entity.workers:
            release.files.update(self._model_files(worker.model.name))
        if not self._has_runtime:
            return
        if entity.file:
            release.files.update(self._reader)
        if entity.kind == "router":
            self._add_admission(release, entity.name)
        if entity.kind == "client":
            release.files[workers_file(entity.name)] = File.of(short_hash(self._worker_parts(entity)).encode())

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

    def _model_files(self, model: str) -> dict[str, File]:
        names = model_file(model), model_file(model, ".pt")
        return {name: self._compiled[name] for name in names if name in self._compiled}

    def _unit(
        self, release: Release, device: str, platform: Platform, python: str, entity: Entity | None, recipe_name: str
    ) -> Unit:
        """Without an `entity`, the device's one process. Its files and packages are added to `release`."""
        name = entity.name if entity else device
        kind = entity.kind if entity else "device"
        recipe = self._playbook.recipe(recipe_name)
        place = functools.partial(self._playbook.place, recipe_name)
        job = Job(
            command=self._commands.command(recipe.command or [], place("command"), device, python, entity),
            env=self._commands.env(recipe.env, place("env"), device, python, entity),
            environments=[],
            secrets=self._secrets,
        )
        configuration = {}
        payloads: list[tuple[Payload, KeyPath]] = [(self._playbook.spec, ("check",)), (recipe, place("check"))]
        runs_own_code = kind in ("client", "device")
        if runs_own_code:
            release.files.update(self._checked.code)
            configuration["your code"] = self._digests["code"]
        installed: tuple[str, ...] = ()
        provided = (*self._playbook.spec.provided, *recipe.provided)

        def install(pins: tuple[str, ...], payload: Payload, check_path: KeyPath) -> None:
            name = short_hash([sorted(pins), *platform.wheel_key])
            job.environments.insert(0, name)
            check = None
            if payload.check:
                command = self._commands.command(payload.check, check_path, device, python, entity)
                check = Job(command, job.env, list(job.environments), self._secrets)
            release.environments[name] = Environment(name, platform, pins, installed, check, provided)

        named_python = self._checked.cluster.devices[device].python
        for payload, check_path in payloads:
            if shortfall := platform.shortfall(payload.needs, name, named_python or "python3"):
                release.shortfalls.append(shortfall)
            for entry in payload.files:
                release.files.update(self._gather(entry))
                configuration[f"file {entry}"] = self._digests[f"file {entry}"]
            if pins := tuple(pin for pin in _applying(payload.requirements, platform) if pin not in installed):
                install(pins, payload, check_path)
                installed += pins
        own = _applying(self._checked.cluster.code.requirements, platform) if runs_own_code else ()
        if (
            own
            and not release.shortfalls
            and (pins := self._resolve(OwnRequirements(platform, own, installed, provided)))
        ):
            # They may replace some of the playbook's packages, so the entity's check runs again.
            install(pins, recipe, place("check"))
        configuration |= self._configuration(release, job, recipe.ready, entity)
        port = entity.port if entity else None
        if isinstance(recipe, DeviceRecipe):
            port = recipe.port
        is_job = self._playbook.spec.job is not None
        address = self._topology.devices[device]
        return Unit(
            name=name,
            kind=JOB if is_job else kind,
            ipv4=address.ipv4,
            bind=address.bind,
            port=port,
            ready=JOB if is_job else recipe.ready,
            job=job,
            links=self._links_to_try(entity, recipe.ready) if entity else [],
            configuration=configuration,
        )

    def _links_to_try(self, entity: Entity, ready: str) -> list[Link]:
        routers_listen = self._playbook.recipe("router").ready == "port"
        if ready == "health" or not routers_listen:
            return []
        return [(router, ipv4, port) for router, (ipv4, port) in self._topology.links(entity).items()]

    def _configuration(self, release: Release, job: Job, ready: str, entity: Entity | None) -> dict[str, str]:
        parts: dict[str, object] = {}
        if entity:
            parts |= own_configuration(self._topology, entity)
            # Only our runtime follows the live files, and only by its health can a run tell when it has done so.
            if not (self._has_runtime and ready == "health"):
                parts |= self._worker_parts(entity)
        parts |= {"command": [job.command, job.env, ready], "requirements": job.environments}
        for name, secret in self._checked.cluster.code.secrets.items():
            parts[SECRET + name] = [self._topology.name, name, secret.value]
        texts = [*job.command, *job.env.values()]
        for name, document in self._documents.items():
            if not entity or any(name in text for text in texts):
                parts[name] = document.version
        if not entity:
            parts["models"] = digest_of(self._checked.torchscripts)
        elif self._has_runtime:
            parts |= {"runtime": self._digests["runtime"], CERTIFICATE: release.files[CERTIFICATE_FILE].version}
            parts |= link_configuration(self._topology, entity)
        return {name: short_hash(value) for name, value in parts.items()}

    def _worker_parts(self, entity: Entity) -> dict[str, object]:
        parts = worker_configuration(entity)
        for model in {worker.model.name for worker in entity.workers}:
            parts[f"model {model}"] = parts[f"model {model}"], digest_of(self._model_files(model))
        return parts

    def _gather(self, entry: str) -> dict[str, File]:
        if entry not in self._gathered:
            document = self._playbook.document
            files = self._checked.bundle.result().get(entry) or gather(document.path.parent, entry)
            self._gathered[entry] = files
            self._digests[f"file {entry}"] = digest_of(files)
            if clash := next((name for name in files if name in self._compiled or name in self._runtime), None):
                document.report(("files",), f"deploy itself puts {clash} into the release", "rename yours")
                raise SpecError(document.problems)
        return self._gathered[entry]


def _applying(requirements: Sequence[str], platform: Platform) -> tuple[str, ...]:
    """Without their markers."""
    return tuple(text.partition(";")[0].strip() for text in requirements if _applies(text, platform))


@functools.lru_cache(maxsize=1024)
def _applies(requirement: str, platform: Platform) -> bool:
    from packaging.requirements import Requirement  # slow to import

    return platform.applies(Requirement(requirement))
