"""Where a project's spec comes from: the user's file, or a mapping in Python."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from orchestrator.errors import SpecError, UsageError
from orchestrator.spec.document import Document
from orchestrator.spec.overrides import apply_settings
from orchestrator.spec.settings import Setting, as_json
from orchestrator.stamps import HASH_COMMENT, write_stamped
from orchestrator.storage import write_private

DEFAULT_FILE = "deploy.yaml"
_STATE_FOLDER = ".deploy"
_KEPT_FILE = "spec.yaml"
_UNSTAMPED_HEADER = b"# Written by Project.build, which replaces it.\n"


@dataclass(frozen=True)
class SpecOrigin:
    """A spec from Python is kept in .deploy/<name>/ while it is up, so that `deploy down` outlasts its process."""

    path: Path  # the spec's paths start from its folder. For a spec from Python, there is no such file
    text: bytes | None = field(default=None, repr=False)  # of a spec from Python
    label: str | None = None  # the name of the file that `text` was read from, if any

    @classmethod
    def of_mapping(cls, spec: Mapping[str, object], folder: Path) -> "SpecOrigin":
        if not folder.is_dir():
            raise UsageError(f"there is no folder {folder}. Make it, or give the project another `folder`.")
        return cls(_stand_in(folder, str(spec.get("name"))), _as_yaml(spec))

    @classmethod
    def of_path(cls, path: Path) -> "SpecOrigin":
        if path.is_dir():
            path /= DEFAULT_FILE
        if path.name == DEFAULT_FILE and not path.exists():
            path = _only_kept_spec(path.parent) or path
        if path.is_file() and path.absolute().match(f"{_STATE_FOLDER}/*/{_KEPT_FILE}"):
            folder = Path(os.path.normpath(path / "../../.."))
            return cls(_stand_in(folder, path.absolute().parent.name), path.read_bytes())
        return cls(path)

    @property
    def exists(self) -> bool:
        return self.text is not None or self.path.exists()

    def frozen(self) -> "SpecOrigin":
        """The spec as it is now, however its file is edited later."""
        document = self.read()
        return SpecOrigin(self.path, document.text, document.label)

    def read(self, settings: Sequence[Setting] = ()) -> Document:
        try:
            document = Document(self.path, self.text)
        except SpecError:
            if self.text is None and _is_ini_inventory(self.path):
                raise self._is_no_spec() from None
            raise
        if self.text is None and _is_yaml_inventory(document):
            raise self._is_no_spec()
        document.label = self.label or document.label
        apply_settings(document, settings)
        return document

    def keep(self, cluster: str) -> None:
        if self.text is not None:
            write_private(self._kept(cluster), self.text)

    def discard(self, cluster: str) -> None:
        self._kept(cluster).unlink(missing_ok=True)

    def _is_no_spec(self) -> UsageError:
        return UsageError(f"{self.path} looks like an Ansible inventory, not a spec. Pass it as --devices {self.path}.")

    def _kept(self, cluster: str) -> Path:
        return self.path.parent / _STATE_FOLDER / cluster / _KEPT_FILE


def write_built_spec(spec: Mapping[str, object], path: Path) -> None:
    write_stamped(path, _as_yaml(spec), "Project.build", HASH_COMMENT, _is_unstamped_output)


def _stand_in(folder: Path, cluster: str) -> Path:
    """One for each name, so that two specs from Python in one folder are not taken for one that was renamed."""
    return folder / re.sub(r"[^\w.-]", "_", f"{cluster}.from-python")


def _only_kept_spec(folder: Path) -> Path | None:
    kept = [path for path in sorted(folder.glob(f"{_STATE_FOLDER}/*/{_KEPT_FILE}")) if any(path.parent.glob("up/*"))]
    if len(kept) > 1:
        raise UsageError(f"several specs from Python are up from here. Name one: {', '.join(map(str, kept))}.")
    return kept[0] if kept else None


def _is_ini_inventory(path: Path) -> bool:
    from orchestrator.spec.inventory.ini_format import SECTION
    from orchestrator.spec.inventory.text_file import TextFile
    from orchestrator.spec.inventory.yaml_format import SUFFIXES

    if path.suffix.lower() in SUFFIXES or not path.is_file():
        return False
    return path.suffix.lower() == ".ini" or any(map(SECTION.fullmatch, TextFile(path).content.splitlines()))


def _is_yaml_inventory(document: Document) -> bool:
    if "name" in document.root or "devices" in document.root:
        return False
    return any(isinstance(group, dict) and group.keys() & {"hosts", "children"} for group in document.root.values())


def _as_yaml(spec: object) -> bytes:
    plain = json.loads(as_json(spec))
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True).encode()


def _is_unstamped_output(found: bytes) -> bool:
    try:
        return found.startswith(_UNSTAMPED_HEADER) and found == _UNSTAMPED_HEADER + _as_yaml(yaml.safe_load(found))
    except (yaml.YAMLError, UsageError):
        return False
