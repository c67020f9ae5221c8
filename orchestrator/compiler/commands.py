"""Render a playbook's templates. Each result is one argument or one variable, and no shell ever reads it."""

import functools
from collections.abc import Callable
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from orchestrator.agent.commands import PYTHON, RELEASE
from orchestrator.errors import SpecError
from orchestrator.formats.filenames import document_file
from orchestrator.formats.topology import Entity, Topology
from orchestrator.spec.document import Document, KeyPath

_ENVIRONMENT = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
# Shell scripts are full of {# and %}, so only {{ }} is special.
_ENVIRONMENT.comment_start_string, _ENVIRONMENT.block_start_string = "\0#", "\0%"


@functools.lru_cache(maxsize=1024)
def _template(text: str) -> Template:
    return _ENVIRONMENT.from_string(text)


def renderer(
    playbook: Document, topology: Topology, device: str, entity: Entity | None
) -> Callable[[str, KeyPath], str]:
    address = topology.devices[device]
    values: dict[str, Any] = {
        "cluster": topology.name,
        "release": RELEASE,
        "python": PYTHON,
        "device": {"name": device, "ipv4": address.ipv4, "bind": address.bind},
        **{prefix: f"{RELEASE}/{document_file(prefix, topology.name)}" for prefix in ("dc", "conn", "exp")},
    }
    if entity:
        links = [{"name": name, "ipv4": ipv4, "port": port} for name, (ipv4, port) in topology.links(entity).items()]
        own = {"name": entity.name, "kind": entity.kind, "device": device, "port": entity.port, "links": links}
        values["entity"] = values["device"] | own

    def render(text: str, path: KeyPath) -> str:
        try:
            return _template(text).render(values) if "{{" in text else text
        except (TemplateError, ArithmeticError, TypeError, ValueError) as error:
            parts = (f"{name}.{key}" for name in ("device", "entity") for key in values.get(name, ()))
            names = [name for name, value in values.items() if isinstance(value, str)]
            playbook.report(path, f"cannot render '{text}': {error}", f"use {', '.join([*names, *parts])}")
            raise SpecError(playbook.problems) from None

    return render
