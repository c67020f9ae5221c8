"""Render a playbook's templates. Each result is one argument or one variable, and no shell ever reads it."""

import functools

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.agent.commands import RELEASE
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from orchestrator.errors import SpecError
from orchestrator.protocol.filenames import CODE_FOLDER, document_file
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.playbook import SCRIPT

_ENVIRONMENT = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
# Shell scripts are full of {# and %}, so only {{ }} is special.
_ENVIRONMENT.comment_start_string = "\0#"
_ENVIRONMENT.block_start_string = "\0%"


@functools.lru_cache(maxsize=1024)
def _template(text: str) -> Template:
    return _ENVIRONMENT.from_string(text)


class Commands:
    def __init__(self, playbook: Document, cluster: Cluster, topology: Topology) -> None:
        self._playbook = playbook
        self._cluster = cluster
        self._topology = topology
        main = topology.entities[MAIN_SERVER]
        main_device_first = dict.fromkeys([main.device, *topology.devices])
        self._ranks = {name: rank for rank, name in enumerate(main_device_first)}
        self._common: dict[str, object] = {
            "cluster": topology.name,
            "release": RELEASE,
            "code": f"{RELEASE}/{CODE_FOLDER}",
            "devices": str(len(topology.devices)),
            "main_server": {"ipv4": topology.devices[main.device].ipv4, "port": main.port},
            **{prefix: f"{RELEASE}/{document_file(prefix, topology.name)}" for prefix in ("dc", "conn", "exp")},
        }

    def command(
        self, templates: list[str], path: KeyPath, device: str, python: str, entity: Entity | None
    ) -> list[str]:
        variables = self._variables(device, python, entity)
        arguments: list[str] = []
        for index, text in enumerate(templates):
            if text == SCRIPT:
                arguments += self._cluster.code.script
            else:
                arguments.append(self._render(text, (*path, index), variables))
        return arguments

    def env(
        self, templates: dict[str, str], path: KeyPath, device: str, python: str, entity: Entity | None
    ) -> dict[str, str]:
        """The spec's own `env` overrides the playbook's."""
        variables = self._variables(device, python, entity)
        rendered = {key: self._render(text, (*path, key), variables) for key, text in templates.items()}
        return rendered | self._cluster.code.env

    def _variables(self, device: str, python: str, entity: Entity | None) -> dict[str, object]:
        """All that a template may name."""
        address = self._topology.devices[device]
        variables = dict(self._common)
        # With the path itself in a command, another Python restarts it, and `rollback` goes back to the earlier one.
        variables["python"] = python
        variables["device"] = {
            "name": device,
            "ipv4": address.ipv4,
            "bind": address.bind,
            "rank": self._ranks[device],
            "processes": self._cluster.devices[device].processes,
        }
        if entity:
            links = self._topology.links(entity)
            variables["entity"] = {
                "name": entity.name,
                "ipv4": address.ipv4,
                "bind": address.bind,
                "kind": entity.kind,
                "device": device,
                "port": entity.port,
                "links": [{"name": name, "ipv4": ipv4, "port": port} for name, (ipv4, port) in links.items()],
            }
        return variables

    def _render(self, text: str, path: KeyPath, variables: dict[str, object]) -> str:
        if "{{" not in text:
            return text
        try:
            return _template(text).render(variables)
        except (TemplateError, ArithmeticError, TypeError, ValueError) as error:
            self._playbook.report(path, f"cannot render '{text}': {error}", f"use {', '.join(_names(variables))}")
            raise SpecError(self._playbook.problems) from None


def _names(variables: dict[str, object]) -> list[str]:
    """As a template spells them: the plain ones, and then the dotted ones."""
    names = [name for name, value in variables.items() if isinstance(value, str)]
    for name, value in variables.items():
        if isinstance(value, dict):
            names += [f"{name}.{key}" for key in value]
    return names
