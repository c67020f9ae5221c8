"""An inventory's hosts and groups, and the variables that each host ends up with, by Ansible's rules."""

import graphlib
import itertools
import math
import re
import string
from dataclasses import dataclass, field

from orchestrator.errors import SpecError, SpecProblem

MAX_HOSTS = 100_000
PREFIXES = ("ansible_", "deploy_")  # of the variables that are read
_RANGE = re.compile(r"\[([^\[\]]*)\]")
_WITH_PORT = re.compile(r"((?:[^:\[\]]|\[[^\[\]]*\])+):([0-9]+)")
_BRACKETED_WITH_PORT = re.compile(r"\[([^\[\]:]*|[^\[\]]*::[^\[\]]*)\]:([0-9]+)")


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    key: str = ""

    def mistake(self, cause: str, fix: str) -> SpecError:
        return SpecError([SpecProblem(self.file, self.line, self.key, cause, fix)])

    def __str__(self) -> str:
        return SpecProblem(self.file, self.line, self.key, "", "").place


@dataclass(frozen=True)
class Variable:
    value: object  # text, unless the file has a list, a mapping or nothing
    place: Place


Variables = dict[str, Variable]


@dataclass
class Host:
    name: str
    place: Place  # of its first mention
    variables: Variables = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)  # those that list it themselves


@dataclass
class Group:
    name: str
    place: Place
    variables: Variables = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    children: dict[str, "Group"] = field(default_factory=dict)
    parents: set[str] = field(default_factory=set)
    depth: int = 0

    @property
    def priority(self) -> int:
        if not (given := self.variables.get("ansible_group_priority")):
            return 1
        if not re.fullmatch(r"-?[0-9]{1,9}", str(given.value)):
            raise given.place.mistake(f"'{given.value}' is not a whole number", "write one, such as 10")
        return int(str(given.value))


class Inventory:
    def __init__(self, label: str) -> None:
        self.label = label
        self.hosts: dict[str, Host] = {}
        self.groups = {name: Group(name, Place(label, 1)) for name in ("all", "ungrouped")}
        self._mentions = 0

    def group(self, name: str, place: Place) -> Group:
        return self.groups.setdefault(name, Group(name, place))

    def add_child(self, parent: Group, child: Group) -> None:
        parent.children[child.name] = child
        child.parents.add(parent.name)

    def add_hosts(self, pattern: str, group: Group, variables: Variables, place: Place) -> None:
        """`pattern` may have ranges and a port, as in pi[01:20]:2222."""
        with_port = _BRACKETED_WITH_PORT.fullmatch(pattern) or _WITH_PORT.fullmatch(pattern)
        parts = _parts(with_port[1] if with_port else pattern, place)
        self._mentions += math.prod(map(len, parts))
        if self._mentions > MAX_HOSTS:
            raise place.mistake(f"the inventory lists over {MAX_HOSTS:,} hosts", "check its ranges")
        for name in map("".join, itertools.product(*parts)):
            if name not in self.hosts:  # a port counts only at the first mention
                port = {"ansible_port": Variable(with_port[2], place)} if with_port else {}
                self.hosts[name] = Host(name, place, port)
            host = group.hosts[name] = self.hosts[name]
            host.variables |= variables
            host.groups.add(group.name)

    def finish(self) -> None:
        """Fill the two groups that every inventory has, and find how deep each group lies."""
        everything, ungrouped = self.groups["all"], self.groups["ungrouped"]
        for host in self.hosts.values():
            host.groups = host.groups - {"all", "ungrouped"} or {"ungrouped"}
        ungrouped.hosts = {name: host for name, host in self.hosts.items() if "ungrouped" in host.groups}
        for group in self.groups.values():
            if not group.parents and group is not everything:
                self.add_child(everything, group)
        parents = {name: sorted(group.parents) for name, group in self.groups.items()}
        try:
            for name in graphlib.TopologicalSorter(parents).static_order():
                self.groups[name].depth = max((self.groups[each].depth + 1 for each in parents[name]), default=0)
        except graphlib.CycleError as error:
            circle = error.args[1]
            cause = f"a group contains itself: {' > '.join(circle)}"
            raise self.groups[circle[1]].place.mistake(cause, "take one of them out of its parent") from None

    def members(self, group: Group) -> list[Host]:
        """Its own hosts, then those of each child in turn."""
        found: dict[str, Host] = {}
        seen = set()
        waiting = [group]
        while waiting:
            if (each := waiting.pop()).name not in seen:
                seen.add(each.name)
                found |= each.hosts
                waiting += reversed(each.children.values())
        return list(found.values())

    def groups_of(self, host: Host) -> list[Group]:
        """Those whose variables win come last: a child after its parent, and else by priority and name."""
        names: set[str] = set()
        latest = host.groups
        while latest:
            names |= latest
            latest = {parent for name in latest for parent in self.groups[name].parents} - names
        return sorted((self.groups[name] for name in names), key=lambda each: (each.depth, each.priority, each.name))


def _parts(pattern: str, place: Place) -> list[list[str]]:
    """The choices for each stretch of a name."""
    if odd := next((each for each in pattern if not each.isprintable()), None):
        raise place.mistake(f"a host's name cannot hold the invisible {odd!r}", "type a plain space there, or nothing")
    pieces = _RANGE.split(pattern)
    if not pattern or pattern.endswith(":") or any("[" in text or "]" in text for text in pieces[::2]):
        raise place.mistake(f"'{pattern}' is not a host", "write a name, as in pi1, pi1:2222 or pi[1:4]")
    return [_range(text, place) if index % 2 else [text] for index, text in enumerate(pieces)]


def _range(text: str, place: Place) -> list[str]:
    values: list[str] = []
    if numbers := re.fullmatch(r"([0-9]{0,9}):([0-9]{1,9})(?::([1-9][0-9]{0,8}))?", text):
        first, last, step = numbers[1] or "0", numbers[2], int(numbers[3] or 1)
        width = len(first) if first.startswith("0") else 1
        if width in (1, len(last)):
            values = [str(each).zfill(width) for each in range(int(first), int(last) + 1, step)[: MAX_HOSTS + 1]]
    elif letters := re.fullmatch(r"([a-zA-Z]):([a-zA-Z])(?::([1-9][0-9]?))?", text):
        start, end = (string.ascii_letters.index(letter) for letter in letters.group(1, 2))
        values = list(string.ascii_letters[start : end + 1 : int(letters[3] or 1)])
    if not values:
        raise place.mistake(f"[{text}] is not a range", "write it from low to high, as in [1:4], [01:20:2] or [a:f]")
    return values
