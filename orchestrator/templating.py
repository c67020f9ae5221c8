"""Render the files in templates/."""

import functools
from typing import Any

import jinja2

from orchestrator import locations


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(locations.bundled("templates")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> bytes:
    return _environment().get_template(template).render(values).encode()
