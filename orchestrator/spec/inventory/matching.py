"""Which of an inventory's hosts are which of the spec's devices. They are matched by name."""

import re
from collections import defaultdict

from orchestrator.errors import SpecError
from orchestrator.spec.document import nearest
from orchestrator.spec.inventory.hosts import Group, Host, Inventory, Place
from orchestrator.spec.schema.cluster import MAX_DEVICES, DeviceSpec
from orchestrator.wording import count, some


class Matching:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._by_short_name: dict[str, list[Host]] = defaultdict(list)
        for host in inventory.hosts.values():
            self._by_short_name[_short_name(host.name)].append(host)

    def hosts_of(self, name: str, device: DeviceSpec) -> dict[str, Host]:
        """By the names that they get as devices. One that has an address in the spec may be left out."""
        size = size_of(device)
        group = self._inventory.groups.get(name)
        if group and size:
            return self._numbered(group)
        members = [f"{name}{number}" for number in range(1, size + 1)] if size else [name]
        found = {member: host for member in members if (host := self._one_host(member))}
        if len(found) < len(members) and not (device.ssh or device.ipv4):
            raise self._missing(name, [member for member in members if member not in found], is_counted=bool(size))
        return found

    def _one_host(self, name: str) -> Host | None:
        exact = self._inventory.hosts.get(name)
        group = self._inventory.groups.get(name)
        if group:
            hosts = self._inventory.members(group)
            if len(hosts) != 1:
                cause = f"the spec has one device '{name}', and this group has {count(len(hosts), 'host')}"
                raise group.place.mistake(cause, "list one host in it, or give the device a `count` in the spec")
            if exact and exact is not hosts[0]:
                raise group.place.mistake(f"'{name}' is this group, and also a host outside it", "rename one of them")
            return hosts[0]
        hosts = [exact] if exact else self._by_short_name.get(_short_name(name), []) if "." not in name else []
        if len(hosts) > 1:
            cause = f"the device '{name}' could be {hosts[0].name} or {hosts[1].name}"
            raise hosts[1].place.mistake(cause, f"put the one that is meant in a group named {name}")
        return hosts[0] if hosts else None

    def _numbered(self, group: Group) -> dict[str, Host]:
        """In the order of the file, except that a host which is named like a member is that member."""
        hosts = self._inventory.members(group)
        if not 0 < len(hosts) <= MAX_DEVICES:
            raise group.place.mistake(f"this group has {len(hosts):,} hosts", f"list from 1 to {MAX_DEVICES:,}")
        members: dict[str, Host | None] = {f"{group.name}{number}": None for number in range(1, len(hosts) + 1)}
        others = []
        for host in hosts:
            name = _short_name(host.name)
            if not re.fullmatch(rf"{re.escape(group.name)}[0-9]+", name):
                others.append(host)
            elif name in members and not members[name]:
                members[name] = host
            else:
                cause = f"this group's devices are {group.name}1 to {group.name}{len(hosts)}"
                fix = "number its hosts from 1 with no gap or repeat, or name them otherwise; --without leaves one out"
                raise host.place.mistake(f"{cause}, so the host {host.name} would get another number", fix)
        unnamed = iter(others)
        return {name: host or next(unnamed) for name, host in members.items()}

    def _missing(self, name: str, members: list[str], is_counted: bool) -> SpecError:
        inventory = self._inventory
        cause = f"no group is named '{name}' and no host {some(members)}, so the spec's device has no address"
        names = [*inventory.groups.keys() - {"all", "ungrouped"}, *list(inventory.hosts)[:1000]]
        fix = f"add a group named {name}, with {'its hosts or their groups' if is_counted else 'one host'} in it"
        if (near := nearest(name, sorted(names))) and not is_counted:
            fix += f"; did you mean '{near}'?"
        return Place(inventory.label, 1).mistake(cause, fix)


def size_of(device: DeviceSpec) -> int:
    """How many a counted device stands for, and 0 for any other."""
    listed = len(device.ssh or ())
    return device.count or (listed if listed > 1 else 0)


def _short_name(host: str) -> str:
    """edge1 for edge01.lab.example."""
    return re.sub(r"(?<![0-9])0+(?=[0-9]+$)", "", host.partition(".")[0])
