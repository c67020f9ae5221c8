"""Read the `--devices` file, which is a devices file or an Ansible inventory, as a devices file."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from orchestrator.errors import SpecError, SpecProblem, UsageError
from orchestrator.spec.document import Document
from orchestrator.spec.inventory.hosts import Inventory, Place
from orchestrator.spec.inventory.ini_format import SECTION, read_ini
from orchestrator.spec.inventory.logins import DeviceKeys, HostLogin
from orchestrator.spec.inventory.matching import Matching, size_of
from orchestrator.spec.inventory.text_file import TextFile
from orchestrator.spec.inventory.yaml_format import GROUP_KEYS, SUFFIXES, VAULT, VariableFiles, read_yaml
from orchestrator.spec.schema.cluster import DeviceSpec
from orchestrator.spec.yaml_writer import write_yaml
from orchestrator.wording import some

_YAML_START = re.compile(r"""---|%YAML|\{|\S+ *:(\s|$)""")
_EXPORT = "save what `ansible-inventory -i INVENTORY --list --yaml` prints, and pass that file"


class _Translation(Document):
    """Its text, which each run keeps, has nothing else of the inventory: that often holds passwords."""

    def __init__(self, file: TextFile, devices: Mapping[str, DeviceKeys], lines: Mapping[str, int]) -> None:
        super().__init__(file.path, write_yaml({"devices": devices}))
        self.label = file.label
        self._lines = {path: lines[str(path[1])] if len(path) > 1 else 1 for path in self._lines}


def read_overlay(path: Path, devices: Mapping[str, DeviceSpec]) -> Document:
    """`devices` are the spec's."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Pass one file to --devices, or {_EXPORT}.")
    file = TextFile(path)
    found = read_inventory(file, devices)
    return _translate(file, found, devices) if isinstance(found, Inventory) else found


def read_inventory(file: TextFile, devices: Collection[str]) -> Inventory | Document:
    """A devices file comes back as its document."""
    start = Place(file.label, 1)
    if file.content.startswith(VAULT):
        raise start.mistake("the inventory is encrypted", _EXPORT)
    if file.content.startswith("#!") and os.access(file.path, os.X_OK):
        raise start.mistake("this is a program, and deploy runs no dynamic inventory", _EXPORT)
    lines = map(str.strip, file.content.splitlines())
    first = next((line for line in lines if line and not line.startswith(("#", ";"))), "")
    is_yaml = file.path.suffix.lower() in SUFFIXES or _YAML_START.match(first)
    if SECTION.fullmatch(first) or not is_yaml:
        return read_ini(file.content, file.label)
    document = Document(file.path)
    if "plugin" in document.root or "_meta" in document.root:
        raise start.mistake("this is a dynamic inventory, or a program's output, which deploy does not read", _EXPORT)
    keys = {key for content in document.root.values() if isinstance(content, dict) for key in content}
    is_inventory = "all" in document.root or any(key in keys and key not in devices for key in GROUP_KEYS)
    return read_yaml(document) if is_inventory else document


def _translate(file: TextFile, inventory: Inventory, spec: Mapping[str, DeviceSpec]) -> Document:
    matching = Matching(inventory)
    files = VariableFiles(file.path.parent)
    devices: dict[str, DeviceKeys] = {}
    lines: dict[str, int] = {}
    notes: list[str] = []
    problems: list[SpecProblem] = []
    for name, device in spec.items():
        try:
            hosts = matching.hosts_of(name, device)
            for member, host in hosts.items():
                login = HostLogin(host, files.variables_of(host, inventory.groups_of(host)), file.path.parent)
                devices[member] = login.keys() | ({"user": device.user} if device.user else {})
                lines[member] = host.place.line
                notes += login.notes(device, devices[member])
        except SpecError as error:
            problems += error.problems
            continue
        if size_of(device) and name in inventory.groups:
            devices[name] = {"count": str(len(hosts)), "ssh": [devices[member]["ssh"] for member in hosts]}
            lines[name] = inventory.groups[name].place.line
    if problems:
        raise SpecError(problems)
    if not devices:
        cause = f"no host or group is named like one of the spec's devices: {some(list(spec))}"
        raise Place(file.label, 1).mistake(cause, "add a group for each device, with its name")
    document = _Translation(file, devices, lines)
    document.notes += dict.fromkeys([*files.notes, *notes])
    return document
