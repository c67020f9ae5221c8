"""A value of the spec's `env`: text, or the name of a variable on the operator's machine that holds a secret."""

import re
from typing import Annotated

from pydantic import PlainValidator

from orchestrator.spec.schema.fields import Section, mistake


class SecretSpec(Section):
    from_env: str
    """The variable on your machine that holds the value."""


def _env_value(value: object) -> str | SecretSpec:
    """A union would report each mistake twice. No message quotes the value, which may be the secret itself."""
    if isinstance(value, str):
        if "\0" in value:
            raise mistake("the text holds a NUL character", "remove it")
        return str(value)
    if not isinstance(value, dict) or list(value) != ["from_env"]:
        raise mistake("expected a single value, or where to find one", "write the value, or {from_env: VARIABLE}")
    variable = value["from_env"]
    if not isinstance(variable, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
        raise mistake("`from_env` is not a variable's name", "write only the name, without $: {from_env: HF_TOKEN}")
    return SecretSpec(from_env=variable)


EnvValue = Annotated[str | SecretSpec, PlainValidator(_env_value, json_schema_input_type=str | SecretSpec)]
