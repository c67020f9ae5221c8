"""Expand the spec's devices, with the addresses of a `--devices` file laid over them."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from orchestrator.spec.cluster import Device, Hardware
from orchestrator.spec.document import Document
from orchestrator.spec.resolve.names import Names
from orchestrator.spec.schema.cluster import MAX_DEVICES, DevicesFile, DeviceSpec


@dataclass(frozen=True)
class Layer:
    document: Document
    content: DevicesFile


class Devices:
    def __init__(self, spec: Layer, overlay: Layer | None) -> None:
        self.names = Names(spec.document)
        self.devices: dict[str, Device] = {}
        self.suffixes: dict[str, list[str]] = {}  # what numbers the entities on a counted device
        self._owners: dict[str, str] = {}
        self._origins: dict[str, tuple[Document, str]] = {}
        extra = dict(overlay.content.devices) if overlay else {}
        for layer in filter(None, (spec, overlay)):
            for path in layer.document.dropped:
                if path[0] == "devices" and len(path) > 1:
                    self.names.define_broken(str(path[1]))
        for name, device in spec.content.devices.items():
            if overlay and name in extra:
                self._add(name, _overlaid(device, extra.pop(name)), overlay.document)
            else:
                self._add(name, device, spec.document)
        if overlay:
            for name, device in extra.items():
                self._overlay_member(name, device, overlay.document)
        self._check_addresses()
        self.ssh_config = _ssh_config(overlay if overlay and overlay.content.ssh_config else spec)

    def _add(self, name: str, spec: DeviceSpec, document: Document) -> None:
        path = ("devices", name)
        count = spec.count or (len(spec.ssh) if spec.ssh and len(spec.ssh) > 1 else None)
        if len(self.devices) + (count or 1) > MAX_DEVICES:
            document.report(path, f"a cluster has at most {MAX_DEVICES:,} devices", "lower the counts")
            count = 1
            self.names.define_broken(name)
        suffixes = [str(number) for number in range(1, count + 1)] if count else [""]
        members = self.names.define(name, "device", path, suffixes)
        self.suffixes[name] = suffixes
        if members:
            self._address(members, spec, document, name)

    def _address(self, members: list[str], spec: DeviceSpec, document: Document, key: str) -> None:
        destinations = spec.ssh
        if destinations and len(destinations) != len(members):
            cause = f"{len(members)} devices need {len(members)} SSH destinations, and this gives {len(destinations)}"
            document.report(("devices", key, "ssh"), cause, "list one for each, or give `ipv4` and `user` instead")
            destinations = None
        first = IPv4Address(spec.ipv4) if spec.ipv4 else None
        for index, member in enumerate(members):
            ipv4 = str(first + index) if first else None
            ssh = destinations[index] if destinations else ipv4
            if ssh and spec.user and "@" not in ssh:
                ssh = f"{spec.user}@{ssh}"
            self.devices[member] = Device(member, ipv4, ssh, spec.bind, Hardware(**_limits(spec)), spec.processes or 1)
            self._origins[member] = document, key

    def _overlay_member(self, name: str, spec: DeviceSpec, document: Document) -> None:
        if name not in self.devices:
            known = Names(document)
            for each in {**self.suffixes, **self.devices}:
                known.reserve(each, "device", "the spec")
            known.expand(name, ("devices", name), "device")
        elif spec.count:
            document.report(("devices", name, "count"), f"'{name}' is one of a counted device", "remove `count`")
        else:
            before = self.devices[name]
            self._address([name], spec, document, name)
            after = self.devices[name]
            hardware = replace(before.hardware, **_limits(spec))
            kept = replace(after if after.ssh else before, bind=after.bind or before.bind, hardware=hardware)
            self.devices[name] = replace(kept, processes=spec.processes or before.processes)

    def _check_addresses(self) -> None:
        for name, device in self.devices.items():
            if not device.ipv4 or IPv4Address(device.ipv4).is_loopback:
                continue
            if (owner := self._owners.setdefault(device.ipv4, name)) != name:
                document, key = self._origins[name]
                cause = f"{name} and {owner} both have the address {device.ipv4}"
                document.report(("devices", key, "ipv4"), cause, "give each its own, or make them one device")


def _limits(spec: DeviceSpec) -> dict[str, Any]:
    return {key: value for key in Hardware.__annotations__ if (value := getattr(spec, key)) is not None}


def _overlaid(base: DeviceSpec, over: DeviceSpec) -> DeviceSpec:
    # A new address replaces the old one whole: half of each would log in to one machine and dial another.
    cleared = {"ipv4": None, "ssh": None, "bind": None} if over.ipv4 or over.ssh else {}
    return base.model_copy(update=cleared | {key: value for key, value in over if value is not None})


def _ssh_config(layer: Layer) -> Path | None:
    return layer.document.resolve(layer.content.ssh_config).absolute() if layer.content.ssh_config else None
