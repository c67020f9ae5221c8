"""Save a spec that was made in Python."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from orchestrator.stamps import HASH_COMMENT, write_stamped

_UNSTAMPED_HEADER = b"# Written by Project.build, which replaces it.\n"


def write_built_spec(spec: Mapping[str, Any], path: Path) -> None:
    plain = json.loads(json.dumps(spec, default=_plain))
    write_stamped(path, _text(plain), "Project.build", HASH_COMMENT, _is_unstamped_output)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _text(spec: Any) -> bytes:
    return yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, allow_unicode=True).encode()


def _is_unstamped_output(found: bytes) -> bool:
    try:
        return found.startswith(_UNSTAMPED_HEADER) and found == _UNSTAMPED_HEADER + _text(yaml.safe_load(found))
    except yaml.YAMLError:
        return False
