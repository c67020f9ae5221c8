"""Keep this process's secrets out of the text that it passes on."""

import functools
import os

from orchestrator.protocol import env_values

# A copy, since the user's code may take a secret out of the environment once it has read it.
_ENVIRONMENT = dict(os.environ)
_SECRETS = {name: _ENVIRONMENT.get(name, "") for name in _ENVIRONMENT.get("DEPLOY_SECRETS", "").split()}


def shortened(text: str, limit: int) -> str:
    """The log and the API server hide only whole values, so no cut goes through one."""
    return env_values.shortened(text, limit, _ENVIRONMENT)


def public_name(name: str) -> str:
    """A name that a task has chosen, with `$NAME` in place of each secret."""
    return _hidden(name) if _SECRETS and isinstance(name, str) else name


@functools.lru_cache(maxsize=1024)  # a task may count in every step
def _hidden(name: str) -> str:
    return env_values.hide_values(name, _SECRETS)
