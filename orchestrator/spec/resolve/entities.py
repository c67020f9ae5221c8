"""Expand the spec's routers, sources, clients and groups into entities and workers."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.domain.model import Model
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Entity, Worker
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.devices import Devices
from orchestrator.spec.resolve.groups import Groups
from orchestrator.spec.resolve.links import has_all_links, link_entities
from orchestrator.spec.resolve.models import resolve_model
from orchestrator.spec.resolve.names import Namespace
from orchestrator.spec.schema.cluster import EntitySpec, RouterSpec, Spec
from orchestrator.spec.schema.model import ModelSpec

MAX_NAMES = 50_000


class Entities:
    """Mistakes are added to the document's."""

    def __init__(self, document: Document, spec: Spec, devices: Devices) -> None:
        self.names = Namespace(document)
        self.entities: dict[str, Entity] = {}
        self.origins: dict[str, KeyPath] = {}  # where each entity is defined
        self.workers: dict[str, Worker] = {}
        self.models: dict[str, Model] = {}
        self.written_models: dict[str, ModelSpec] = {}
        self.members: dict[str, list[str]] = {}  # of each group
        self._document = document
        self._spec = spec
        self._devices = devices
        self._hosts: dict[str, str] = {}  # the client of each worker
        self._model_names = Namespace(document)

        self._note_broken()
        self._place_servers()
        self._place("router", spec.routers)
        self._place_sources()
        self._resolve_models()
        self._place_clients()
        groups = Groups(document, self.names, self.workers, self._hosts, spec.network == "trusted")
        for name, group in spec.groups.items():
            self.members[name] = groups.form(name, group)
        self.has_all_groups = groups.are_whole
        self.entities = link_entities(document, spec, self.names, self.entities, self.origins)
        self.has_all_links = has_all_links(document, spec, self.names, self.origins)
        self._give_workers_to_clients()

    def _note_broken(self) -> None:
        """Validation has dropped some definitions, and reported them. To use their names is no further mistake."""
        for path in self._document.dropped:
            match path:
                case ("models", name):
                    self._model_names.define_broken(str(name))
                case ("routers" | "sources" | "clients" | "groups" as section, name):
                    self._mark_broken(section, str(name))
                case ("clients", _, _, worker):
                    self.names.define_broken(str(worker))

    def _mark_broken(self, section: str, key: str) -> None:
        """A client's workers are broken with it."""
        self.names.define_broken(key)
        clients = self._document.root.get("clients")
        if section != "clients" or not isinstance(clients, dict) or not isinstance(clients.get(key), dict):
            return
        workers = clients[key].get("workers") or []
        if isinstance(workers, str):
            workers = [workers]
        for worker in workers:
            self.names.define_broken(str(worker))

    def _place_servers(self) -> None:
        main = self._spec.main_server
        api = self._spec.api_server
        device_names = self._devices.names
        first_device = next(iter(self._devices.devices), "")
        main_device = device_names.expand_one(main.device or first_device, ("main_server", "device"), "device")
        if not self._spec.routers and main_device:
            self._spec.routers = {"router": RouterSpec(device=main_device)}
        api_device = main_device
        if api.device:
            api_device = device_names.expand_one(api.device, ("api_server", "device"), "device")
        self._place_server(MAIN_SERVER, "main_server", main_device, main.port)
        self._place_server(API_SERVER, "api_server", api_device, api.port)

    def _place_server(self, name: str, kind: str, device: str | None, port: int | None) -> None:
        noun = kind.replace("_", " ")
        self.names.reserve(name, noun, f"the {noun}")
        self.entities[name] = Entity(name, kind, device or "", port or 0, routers=())
        self.origins[name] = (kind,)

    def _place(self, kind: str, specs: Mapping[str, EntitySpec]) -> dict[str, dict[str, str]]:
        """Create one entity on each device that a spec names. Returns their names, by key and then by suffix."""
        placed: dict[str, dict[str, str]] = {}
        for key, spec in specs.items():
            path = (f"{kind}s", key)
            devices = self._devices.names.expand(spec.device, (*path, "device"), "device")
            suffixes = self._devices.suffixes.get(spec.device, [""]) if devices else [""]
            if not devices or self._devices.names.is_broken(spec.device):
                self._mark_broken(*path)
            if not self._check_room(len(suffixes), path):
                self._mark_broken(*path)
                continue
            names = self.names.define(key, kind, path, suffixes)
            if not names:
                self._mark_broken(*path)
            for name, device, suffix in zip(names, devices or [""], suffixes, strict=False):
                self.entities[name] = Entity(name, kind, device, spec.port or 0, routers=())
                self.origins[name] = path
                placed.setdefault(key, {})[suffix] = name
        return placed

    def _check_room(self, more: int, path: KeyPath) -> bool:
        """Whether the cluster can take so many more entities or workers."""
        has_room = len(self.entities) + len(self._hosts) + more <= MAX_NAMES
        if not has_room:
            self._document.report(path[:1], f"a cluster has at most {MAX_NAMES:,} entities and workers", "use fewer")
        return has_room

    def _place_sources(self) -> None:
        for key, sources in self._place("source", self._spec.sources).items():
            spec = self._spec.sources[key]
            for name in sources.values():
                self.entities[name] = replace(
                    self.entities[name],
                    policy=spec.policy,
                    frequency=spec.frequency,
                    epochs=spec.epochs,
                    file=spec.file,
                )

    def _resolve_models(self) -> None:
        for name, spec in self._spec.models.items():
            if not (resolved := resolve_model(self._document, name, spec)):
                self._model_names.define_broken(name)
            elif self._model_names.define(name, "model", ("models", name), [""]):
                self.models[name], self.written_models[name] = resolved

    def _place_clients(self) -> None:
        for key, clients in self._place("client", self._spec.clients).items():
            spec = self._spec.clients[key]
            for name in clients.values():
                self.entities[name] = replace(self.entities[name], threads=spec.threads, cuda=spec.cuda)
            for worker, model in spec.workers.items():
                self._place_workers(("clients", key, "workers", worker), worker, model, clients)

    def _place_workers(self, path: KeyPath, key: str, model: str, clients: dict[str, str]) -> None:
        """Create one worker on each of the `clients`, which are given by their suffixes."""
        is_model_known = bool(self._model_names.expand(model, path, "model"))
        if not self._check_room(len(clients), path):
            self.names.define_broken(key)
            return
        names = self.names.define(key, "worker", path, list(clients))
        for name, client in zip(names, clients.values(), strict=False):
            self._hosts[name] = client
            if is_model_known:
                self.workers[name] = Worker(name, self.models[model])

    def _give_workers_to_clients(self) -> None:
        hosted: dict[str, list[Worker]] = {}
        for worker in self.workers.values():
            hosted.setdefault(self._hosts[worker.name], []).append(worker)
        for client, workers in hosted.items():
            self.entities[client] = replace(self.entities[client], workers=tuple(workers))
        if self._document.problems:  # A client may then be empty only because of those.
            return
        for name, entity in self.entities.items():
            if entity.kind == "client" and not entity.workers:
                place = (*self.origins[name], "workers")
                self._document.report(place, f"{name} hosts nothing", "add `workers: {NAME: MODEL}`")
