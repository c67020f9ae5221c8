"""Render a playbook's templates. Each result is one argument or one variable, and no shell ever reads it."""

import functools
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.agent.commands import PYTHON, RELEASE
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from orchestrator.errors import SpecError
from orchestrator.protocol.filenames import CODE_FOLDER, document_file
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.playbook import SCRIPT

_ENVIRONMENT = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
# Shell scripts are full of {# and %}, so only {{ }} is special.
_ENVIRONMENT.comment_start_string, _ENVIRONMENT.block_start_string = "\0#", "\0%"


@functools.lru_cache(maxsize=1024)
def _template(text: str) -> Template:
    return _ENVIRONMENT.from_string(text)


class Commands:
    def __init__(self, playbook: Document, cluster: Cluster, topology: Topology) -> None:
        self._playbook, self._cluster, self._topology = playbook, cluster, topology
        main = topology.entities[MAIN_SERVER]
        self._ranks = {name: rank for rank, name in enumerate(dict.fromkeys([main.device, *topology.devices]))}
        self._common: dict[str, Any] = {
            "cluster": topology.name,
            "release": RELEASE,
            "code": f"{RELEASE}/{CODE_FOLDER}",
            "python": PYTHON,
            "devices": str(len(topology.devices)),
            "main_server": {"ipv4": topology.devices[main.device].ipv4, "port": main.port},
            **{prefix: f"{RELEASE}/{document_file(prefix, topology.name)}" for prefix in ("dc", "conn", "exp")},
        }

    def command(self, templates: list[str], path: KeyPath, device: str, entity: Entity | None) -> list[str]:
        values, arguments = self._values(device, entity), list[str]()
        for index, text in enumerate(templates):
            arguments += self._cluster.code.script if text == SCRIPT else [self._render(text, (*path, index), values)]
        return arguments

    def env(self, templates: dict[str, str], path: KeyPath, device: str, entity: Entity | None) -> dict[str, str]:
        values = self._values(device, entity)
        return {
            key: self._render(text, (*path, key), values) for key, text in templates.items()
        } | self._cluster.code.env

    def _values(self, device: str, entity: Entity | None) -> dict[str, Any]:
        address = self._topology.devices[device]
        own = {"name": device, "ipv4": address.ipv4, "bind": address.bind}
        values = self._common | {
            "device": own | {"rank": self._ranks[device], "processes": self._cluster.devices[device].processes}
        }
        if entity:
            dialled = self._topology.links(entity).items()
            links = [{"name": name, "ipv4": ipv4, "port": port} for name, (ipv4, port) in dialled]
            values["entity"] = own | {"name": entity.name, "kind": entity.kind, "device": device}
            values["entity"] |= {"port": entity.port, "links": links}
        return values

    def _render(self, text: str, path: KeyPath, values: dict[str, Any]) -> str:
        try:
            return _template(text).render(values) if "{{" in text else text
        except (TemplateError, ArithmeticError, TypeError, ValueError) as error:
            parts = (f"{name}.{key}" for name, value in values.items() if isinstance(value, dict) for key in value)
            names = [name for name, value in values.items() if isinstance(value, str)]
            self._playbook.report(path, f"cannot render '{text}': {error}", f"use {', '.join([*names, *parts])}")
            raise SpecError(self._playbook.problems) from None
