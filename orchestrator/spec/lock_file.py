"""The file beside a spec that holds what its requirements and repositories came to, so that later commands agree."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import AfterValidator, StringConstraints, TypeAdapter

from orchestrator.errors import UsageError
from orchestrator.spec.schema.fields import Inside, pinned
from orchestrator.storage import write_whole
from orchestrator.stored_formats import require_known_format

FORMAT = 1
_HEADER = "# Written by deploy. Keep it with the spec, or delete it to take the newest versions.\n"


@dataclass(frozen=True)
class Resolution:
    platform: str
    requirements: list[str]  # as the spec has them
    playbook: str  # a hash of what the playbook brings
    packages: list[Annotated[str, AfterValidator(pinned)]]  # those that the playbook lacks, or has in another version


@dataclass(frozen=True)
class Snapshot:
    commit: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
    files: list[Inside]


@dataclass
class Lock:
    resolutions: list[Resolution] = field(default_factory=list)
    repositories: dict[str, Snapshot] = field(default_factory=dict)  # by the address in the spec


def lock_path(spec: Path) -> Path:
    return spec.with_suffix(".lock")


def read_lock(path: Path) -> Lock:
    try:
        content = yaml.safe_load(path.read_bytes())
        require_known_format(path, content.pop("format"), FORMAT)
        return TypeAdapter(Lock).validate_python(content)
    except FileNotFoundError:
        return Lock()
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError, IsADirectoryError):
        fix = "Restore it, or move it away to have the versions chosen afresh."
        raise UsageError(f"{path} is not a lock file as deploy writes it. {fix}", "damaged_file") from None


def write_lock(path: Path, lock: Lock) -> None:
    content = {"format": FORMAT} | {key: value for key, value in asdict(lock).items() if value}
    write_whole(path, [(_HEADER + yaml.safe_dump(content, sort_keys=False)).encode()])
