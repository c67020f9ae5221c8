"""The values of `env` that come from the operator's own environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.spec.schema.env import SecretSpec


@dataclass(frozen=True)
class Secret:
    variable: str
    value: str | None = field(repr=False)  # most commands do not need it, so a missing one is no mistake yet


def written_values(env: Mapping[str, str | SecretSpec]) -> dict[str, str]:
    return {name: value for name, value in env.items() if isinstance(value, str)}


def read_secrets(env: Mapping[str, str | SecretSpec]) -> dict[str, Secret]:
    """An empty variable counts as missing, since that is what CI makes of a secret that it does not have."""
    variables = {name: value.from_env for name, value in env.items() if isinstance(value, SecretSpec)}
    return {name: Secret(variable, os.environ.get(variable) or None) for name, variable in variables.items()}
