"""Expand the spec's routers, sources, clients and groups into entities and workers."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.domain.model import Model
from orchestrator.domain.topology import API_SERVER, MAIN_SERVER, Entity, Worker
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.devices import Devices
from orchestrator.spec.resolve.groups import Groups
from orchestrator.spec.resolve.models import resolve_model
from orchestrator.spec.resolve.names import Names
from orchestrator.spec.schema.cluster import AttachedSpec, EntitySpec, RouterSpec, Spec
from orchestrator.spec.schema.model import ModelSpec

MAX_NAMES = 50_000


class Entities:
    def __init__(self, document: Document, spec: Spec, devices: Devices) -> None:
        self.names = Names(document)
        self.entities: dict[str, Entity] = {}
        self.origins: dict[str, KeyPath] = {}
        self.workers: dict[str, Worker] = {}
        self.models: dict[str, Model] = {}
        self.written_models: dict[str, ModelSpec] = {}
        self.members: dict[str, list[str]] = {}
        self.has_all_links = not any(path[0] == "routers" and "port" not in path for path in document.dropped)
        self._document, self._spec, self._devices = document, spec, devices
        self._hosts: dict[str, str] = {}
        self._model_names = Names(document)

        self._note_broken()
        self._place_servers()
        self._place("router", spec.routers)
        for key, name, _ in self._place("source", spec.sources):
            self._update(name, **spec.sources[key].model_dump(include={"policy", "frequency", "epochs", "file"}))
        self._resolve_models()
        self._place_clients()
        groups = Groups(document, self.names, self.workers, self._hosts, spec.network == "trusted")
        for name, group in spec.groups.items():
            self.members[name] = groups.form(name, group)
        self._link()
        hosted: dict[str, list[Worker]] = {}
        for worker in self.workers.values():
            hosted.setdefault(self._hosts[worker.name], []).append(worker)
        for client, workers in hosted.items():
            self._update(client, workers=tuple(workers))
        for name, entity in self.entities.items() if not document.problems else ():
            if entity.kind == "client" and not entity.workers:
                document.report(
                    (*self.origins[name], "workers"), f"{name} hosts nothing", "add `workers: {NAME: MODEL}`"
                )

    def _update(self, name: str, **changes: object) -> None:
        self.entities[name] = replace(self.entities[name], **changes)  # type: ignore[arg-type]

    def _note_broken(self) -> None:
        for section, *rest in self._document.dropped:
            if section == "models" and len(rest) == 1:
                self._model_names.define_broken(str(rest[0]))
            elif section in ("routers", "sources", "clients", "groups") and len(rest) == 1:
                self._give_up_on(str(section), str(rest[0]))
            elif section == "clients" and len(rest) == 3:
                self.names.define_broken(str(rest[2]))

    def _give_up_on(self, section: str, key: str) -> None:
        self.names.define_broken(key)
        clients = self._document.root.get("clients")
        written = clients.get(key) if section == "clients" and isinstance(clients, dict) else None
        if isinstance(written, dict):
            workers = written.get("workers") or []
            for worker in [workers] if isinstance(workers, str) else workers:
                self.names.define_broken(str(worker))

    def _place_servers(self) -> None:
        main, api = self._spec.main_server, self._spec.api_server
        expand = self._devices.names.expand_one
        main_device = expand(main.device or next(iter(self._devices.devices), ""), ("main_server", "device"), "device")
        if not self._spec.routers and main_device:
            self._spec.routers = {"router": RouterSpec(device=main_device)}
        api_device = expand(api.device, ("api_server", "device"), "device") if api.device else main_device
        servers = (MAIN_SERVER, "main_server", main_device, main.port), (API_SERVER, "api_server", api_device, api.port)
        for name, kind, device, port in servers:
            self.names.reserve(name, kind.replace("_", " "), f"the {kind.replace('_', ' ')}")
            self.entities[name] = Entity(name, kind, device or "", port or 0, ())
            self.origins[name] = (kind,)

    def _place(self, kind: str, specs: Mapping[str, EntitySpec]) -> list[tuple[str, str, str]]:
        """Create one entity on each device that a spec names. Returns each one's key, name and number."""
        placed = []
        for key, spec in specs.items():
            path = (f"{kind}s", key)
            devices = self._devices.names.expand(spec.device, (*path, "device"), "device")
            suffixes = self._devices.suffixes.get(spec.device, [""]) if devices else [""]
            if not devices or self._devices.names.is_broken(spec.device):
                self._give_up_on(*path)
            if self._too_many(len(suffixes), path):
                self._give_up_on(*path)
                continue
            members = self.names.define(key, kind, path, suffixes)
            if not members:
                self._give_up_on(*path)
            for name, device, suffix in zip(members, devices or [""], suffixes, strict=False):
                self.entities[name] = Entity(name, kind, device, spec.port or 0, ())
                self.origins[name] = path
                placed.append((key, name, suffix))
        return placed

    def _too_many(self, more: int, path: KeyPath) -> bool:
        if over := len(self.entities) + len(self._hosts) + more > MAX_NAMES:
            self._document.report(path[:1], f"a cluster has at most {MAX_NAMES:,} entities and workers", "use fewer")
        return over

    def _resolve_models(self) -> None:
        for name, spec in self._spec.models.items():
            if not (resolved := resolve_model(self._document, name, spec)):
                self._model_names.define_broken(name)
            elif self._model_names.define(name, "model", ("models", name), [""]):
                self.models[name], self.written_models[name] = resolved

    def _place_clients(self) -> None:
        placed: dict[str, dict[str, str]] = {}
        for key, name, suffix in self._place("client", self._spec.clients):
            self._update(name, threads=self._spec.clients[key].threads, cuda=self._spec.clients[key].cuda)
            placed.setdefault(key, {})[suffix] = name
        for key, clients in placed.items():
            for family, model in self._spec.clients[key].workers.items():
                path = ("clients", key, "workers", family)
                known = self._model_names.expand(model, path, "model")
                if self._too_many(len(clients), path):
                    self.names.define_broken(family)
                    continue
                names = self.names.define(family, "worker", path, list(clients))
                for name, client in zip(names, clients.values(), strict=False):
                    self._hosts[name] = client
                    if known:
                        self.workers[name] = Worker(name, self.models[model])

    def _link(self) -> None:
        routers = [name for name, entity in self.entities.items() if entity.kind == "router"]
        choices: dict[KeyPath, list[str]] = {}
        for name, entity in self.entities.items():
            origin = ("main_server",) if name == API_SERVER else self.origins[name]
            spec = getattr(self._spec, str(origin[0]))
            spec = spec[origin[1]] if len(origin) > 1 else spec
            if origin not in choices and entity.kind == "router":
                choices[origin] = self.names.expand_all(spec.links, (*origin, "links"), "router")
                self.has_all_links &= all(link in self.names for link in spec.links)
            elif origin not in choices:
                choices[origin] = self._attachment(spec, origin, routers)
            chosen = [router for router in choices[origin] if router != name]
            if entity.kind == "router" and origin[1] == name and name in spec.links:
                self._document.report((*origin, "links"), f"{name} links to itself", "name another router")
            elif entity.kind != "router" and len(spec.router or []) == 1:
                # One name for several routers sets no order, so the one on the entity's own device goes first.
                chosen.sort(key=lambda router: self.entities[router].device != entity.device)
            self._update(name, routers=tuple(chosen))

    def _attachment(self, spec: AttachedSpec, path: KeyPath, routers: list[str]) -> list[str]:
        if spec.router:
            return self.names.expand_all(spec.router, (*path, "router"), "router")
        if len(routers) > 1:
            cause = f"no router reaches {path[-1]}, because it names none"
            self._document.report((*path, "router"), cause, f"add `router: {routers[0]}`, or another router")
            return []
        return routers
