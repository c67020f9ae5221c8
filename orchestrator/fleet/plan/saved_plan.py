"""A plan as a file. `up` makes the plan again, and applies it only if nothing has changed."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.errors import UsageError
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan.plan import Plan
from orchestrator.stamps import require_replaceable
from orchestrator.storage import json_bytes, short_hash, write_whole
from orchestrator.stored_formats import require_known_format

FORMAT = 1


@dataclass(frozen=True)
class SavedPlan:
    cluster: str
    target: str
    overlay: str | None  # relative to the spec
    only: list[str]
    without: list[str]
    changes: list[dict[str, str | None]]
    devices: dict[str, dict[str, str]]

    @classmethod
    def load(cls, path: Path) -> "SavedPlan":
        try:
            content = json.loads(path.read_bytes())
            require_known_format(path, content.pop("format"), FORMAT)
            return TypeAdapter(cls).validate_python(content)
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError):
            raise UsageError(f"{path} is not a saved plan. Make one with `deploy plan --out`.") from None

    def save(self, path: Path) -> None:
        require_replaceable(path, "`deploy plan`", _is_unchanged_plan)
        content = {"format": FORMAT, **asdict(self)}
        write_whole(path, [json_bytes(content | {"checksum": short_hash(content)})])

    def require_same(self, plan: Plan) -> None:
        now = hashes(plan)
        stale = []
        for name in dict.fromkeys([*self.devices, *now]):
            old = self.devices.get(name, {})
            new = now.get(name, {})
            if old and new and old["found"] != new["found"]:
                stale.append((name, "what it holds or runs has changed"))
            elif old != new or plan.topology.name != self.cluster:
                stale.append((name, "what the spec or its state calls for has changed"))
        if stale:
            raise DeviceErrors(
                "the saved plan is stale, so nothing was changed. Run `deploy plan --out` again", stale, "stale_plan"
            )


def _is_unchanged_plan(found: bytes) -> bool:
    try:
        content = json.loads(found)
        if "checksum" in content:
            return bool(content.pop("checksum") == short_hash(content))
        # Release 0.1.0 wrote no checksum.
        return found == json_bytes({"format": 1, **asdict(TypeAdapter(SavedPlan).validate_python(content))})
    except (ValueError, TypeError, AttributeError):
        return False


def hashes(plan: Plan) -> dict[str, dict[str, str]]:
    """For each device, what was `found` there, what is `wanted` of it, and the actions of its groundwork."""
    found = {name: {"found": device.found, "wanted": device.wanted} for name, device in plan.devices.items()}
    for change in plan.groundwork:
        found.setdefault(change.device, {"found": ""})[change.entity or "container"] = change.action
    return found


def relative(overlay: Path | None, spec: Path) -> str | None:
    return os.path.relpath(overlay, spec.parent) if overlay else None
