"""Render the files in templates/."""

import functools
import json

import jinja2

from orchestrator import locations


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(locations.bundled("templates")),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2"]),
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["quote"] = _compose_string
    return environment


def _compose_string(value: object) -> str:
    """A YAML string in which Compose expands nothing."""
    return json.dumps(str(value).replace("$", "$$"))


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode()
