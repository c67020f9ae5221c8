"""Ansible's YAML inventories, and the files of variables beside an inventory of either kind."""

import os
import re
from pathlib import Path

from orchestrator.errors import SpecError
from orchestrator.spec.document import Document, KeyPath, suggest
from orchestrator.spec.inventory.hosts import PREFIXES, Group, Host, Inventory, Place, Variable, Variables
from orchestrator.spec.inventory.text_file import TextFile

GROUP_KEYS = ("hosts", "children", "vars")
SUFFIXES = (".yml", ".yaml", ".json")
VAULT = "$ANSIBLE_VAULT"
_SETS_ONE_THAT_IS_READ = re.compile(rf"(?m)^[^#\n]*(?:{'|'.join(PREFIXES)})")


def read_yaml(document: Document) -> Inventory:
    inventory = Inventory(document.label)

    def read_group(name: str, content: object, path: KeyPath) -> Group:
        group = inventory.group(name, _place(document, path))
        for key, value in _mapping(document, path, content).items():
            here = (*path, key)
            if key not in GROUP_KEYS:
                raise _place(document, here).mistake(f"a group has no key '{key}'", suggest(key, GROUP_KEYS, ""))
            if key == "vars":
                group.variables |= _variables(document, here, value)
                continue
            for each, inner in ({value: None} if isinstance(value, str) else _mapping(document, here, value)).items():
                at = (*here, each)
                if key == "hosts":
                    inventory.add_hosts(each, group, _variables(document, at, inner), _place(document, at))
                else:
                    inventory.add_child(group, read_group(each, inner, at))
        return group

    if document.problems:
        raise SpecError(document.problems)
    for name, content in document.root.items():
        read_group(name, content, (name,))
    inventory.finish()
    return inventory


class VariableFiles:
    """The folders group_vars and host_vars."""

    def __init__(self, folder: Path) -> None:
        self.notes: list[str] = []
        self._folder = folder
        self._read: dict[tuple[str, str], Variables] = {}

    def variables_of(self, host: Host, groups: list[Group]) -> Variables:
        """All that it has, from the inventory and from here. Each layer wins over those before it."""
        layers = [group.variables for group in groups]
        layers += [self._of("group_vars", group.name) for group in groups]
        layers += [host.variables, self._of("host_vars", host.name)]
        return {name: variable for layer in layers for name, variable in layer.items()}

    def _of(self, kind: str, name: str) -> Variables:
        if (kind, name) not in self._read:
            choices = (self._folder / kind / f"{name}{suffix}" for suffix in ("", *SUFFIXES))
            first = next((path for path in choices if os.path.exists(path)), None)
            files = _files_in(first) if first else []
            self._read[kind, name] = {key: each for file in files for key, each in self._in_file(file).items()}
        return self._read[kind, name]

    def _in_file(self, path: Path) -> Variables:
        file = TextFile(path)
        if file.content.startswith(VAULT):
            self.notes.append(f"{file.label} is encrypted, so any host, user or port in it is not used")
        if file.content.startswith(VAULT) or not _SETS_ONE_THAT_IS_READ.search(file.content):
            return {}
        document = Document(path)
        if document.problems:
            raise SpecError(document.problems)
        return _variables(document, (), document.root)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = (each for each in sorted(path.iterdir()) if each.suffix in ("", *SUFFIXES))
    return [
        file for each in inside if not each.name.startswith(".") and each.name[-1] != "~" for file in _files_in(each)
    ]


def _variables(document: Document, path: KeyPath, content: object) -> Variables:
    read = {name: value for name, value in _mapping(document, path, content).items() if name.startswith(PREFIXES)}
    return {name: Variable(value, _place(document, (*path, name))) for name, value in read.items()}


def _mapping(document: Document, path: KeyPath, content: object) -> dict[str, object]:
    if not isinstance(content, dict | None):
        found = "a list" if isinstance(content, list) else "a single value"
        fix = "write each entry on a line of its own, as `name:` or `name: value`, with no dash"
        raise _place(document, path).mistake(f"expected a mapping, found {found}", fix)
    return content or {}


def _place(document: Document, path: KeyPath) -> Place:
    return Place(document.label, document.line(path), str(path[-1]))
