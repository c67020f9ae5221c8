"""Ansible's INI inventories."""

import ast
import re
import shlex
import warnings

from orchestrator.spec.inventory.hosts import PREFIXES, Inventory, Place, Variable, Variables

MAX_LINE = 20_000
SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?")
_CHILD = re.compile(r"([^:\]\s]+)\s*(?:#.*)?")


def read_ini(text: str, label: str) -> Inventory:
    inventory = Inventory(label)
    group, kind = inventory.groups["ungrouped"], "hosts"
    defined = set(inventory.groups)
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        place = Place(label, number)
        if not line or line.startswith(("#", ";")):
            continue
        if section := SECTION.fullmatch(line):
            group, kind = inventory.group(section[1], place), section[2] or "hosts"
            if kind not in ("hosts", "children", "vars"):
                raise place.mistake(f"a section cannot be of the kind '{kind}'", "write :children, :vars or neither")
            if kind != "vars":
                defined.add(group.name)
        elif line.startswith("[") and line.endswith("]"):
            raise place.mistake("this is not a section's name", "write [group], with no spaces")
        elif len(line) > MAX_LINE:
            raise place.mistake(f"the line is longer than {MAX_LINE:,} characters", "move its values to host_vars/")
        elif kind == "vars":
            group.variables |= _variable(line, place)
        elif kind == "children":
            if not (child := _CHILD.fullmatch(line)):
                raise place.mistake("this is not a group's name", "list one group on each line")
            inventory.add_child(group, inventory.group(child[1], place))
        else:
            pattern, *assignments = _words(line, place)
            variables = {name: each for word in assignments for name, each in _variable(word, place).items()}
            inventory.add_hosts(pattern, group, variables, place)
    for name, group in inventory.groups.items():
        if name not in defined:
            raise group.place.mistake(f"there is no group '{name}'", f"add a section [{name}], or correct the name")
    inventory.finish()
    return inventory


def _words(line: str, place: Place) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError:
        raise place.mistake("a quote is not closed, or the line ends with \\", "keep each host on one line") from None


def _variable(assignment: str, place: Place) -> Variables:
    name, equals, text = (part.strip() for part in assignment.partition("="))
    if not (name and equals):
        # The text is not shown, since it may be the second word of a password.
        fix = "on a host's line, put no space around = and quote a value that has spaces; a comment there starts with #"
        raise place.mistake("expected name=value", fix)
    return {name: Variable(_value(text), Place(place.file, place.line, name))} if name.startswith(PREFIXES) else {}


def _value(text: str) -> object:
    """Ansible reads it as a Python literal if it is one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    if isinstance(value, int) and abs(value) < 1 << 32:
        return str(value)
    return value if isinstance(value, str | list | dict | None) else text
