"""Expand the spec's devices, with the addresses of a `--devices` file laid over them."""

from dataclasses import dataclass, fields, replace
from ipaddress import IPv4Address
from pathlib import Path

from orchestrator.spec.cluster import Device, Hardware
from orchestrator.spec.document import Document
from orchestrator.spec.resolve.names import Namespace
from orchestrator.spec.schema.cluster import MAX_DEVICES, DevicesFile, DeviceSpec


@dataclass(frozen=True)
class DevicesDocument:
    """A file that has `devices`: the spec, or the overlay that `--devices` names."""

    document: Document
    content: DevicesFile


class Devices:
    """Mistakes are added to those of the file that has them."""

    def __init__(self, spec: DevicesDocument, overlay: DevicesDocument | None) -> None:
        self.names = Namespace(spec.document)
        self.devices: dict[str, Device] = {}
        self.suffixes: dict[str, list[str]] = {}  # by key: "1", "2" and so on for a counted device, and "" otherwise
        self.ssh_config = _ssh_config(overlay if overlay and overlay.content.ssh_config else spec)
        self._origins: dict[str, tuple[Document, str]] = {}  # the file and key that give each device its address

        self._note_broken(spec.document)
        if overlay:
            self._note_broken(overlay.document)
        for name, device in spec.content.devices.items():
            if overlay and name in overlay.content.devices:
                self._add(name, _overlaid(device, overlay.content.devices[name]), overlay.document)
            else:
                self._add(name, device, spec.document)
        if overlay:
            for name, device in overlay.content.devices.items():
                if name not in spec.content.devices:
                    self._overlay_member(name, device, overlay.document)
        self._check_addresses()

    def _note_broken(self, document: Document) -> None:
        for path in document.dropped:
            if path[0] == "devices" and len(path) > 1:
                self.names.define_broken(str(path[1]))

    def _add(self, name: str, spec: DeviceSpec, document: Document) -> None:
        path = ("devices", name)
        count = spec.count
        if not count and spec.ssh and len(spec.ssh) > 1:
            count = len(spec.ssh)
        if len(self.devices) + (count or 1) > MAX_DEVICES:
            document.report(path, f"a cluster has at most {MAX_DEVICES:,} devices", "lower the counts")
            count = 1
            self.names.define_broken(name)
        suffixes = [str(number) for number in range(1, count + 1)] if count else [""]
        members = self.names.define(name, "device", path, suffixes)
        self.suffixes[name] = suffixes
        if members:
            self._create(members, spec, document, name)

    def _create(self, members: list[str], spec: DeviceSpec, document: Document, key: str) -> None:
        destinations = spec.ssh
        if destinations and len(destinations) != len(members):
            cause = f"{len(members)} devices need {len(members)} SSH destinations, and this gives {len(destinations)}"
            document.report(("devices", key, "ssh"), cause, "list one for each, or give `ipv4` and `user` instead")
            destinations = None
        first_address = IPv4Address(spec.ipv4) if spec.ipv4 else None
        hardware = _limited(Hardware(), spec)
        options = tuple(spec.ssh_options or ())
        for index, member in enumerate(members):
            ipv4 = str(first_address + index) if first_address else None
            ssh = destinations[index] if destinations else ipv4
            if ssh and spec.user and "@" not in ssh:
                ssh = f"{spec.user}@{ssh}"
            self.devices[member] = Device(
                member, ipv4, ssh, spec.bind, hardware, spec.processes or 1, spec.python, spec.home, options
            )
            self._origins[member] = document, key

    def _overlay_member(self, name: str, spec: DeviceSpec, document: Document) -> None:
        """The overlay has a key that the spec lacks. It can only be one device of a counted one, such as `edge2`."""
        if name not in self.devices:
            self._report_unknown(name, document)
            return
        if spec.count:
            document.report(("devices", name, "count"), f"'{name}' is one of a counted device", "remove `count`")
            return
        before = self.devices[name]
        self._create([name], spec, document, name)
        after = self.devices[name]
        self.devices[name] = replace(
            after if after.ssh else before,
            bind=after.bind or before.bind,
            hardware=_limited(before.hardware, spec),
            processes=spec.processes or before.processes,
            python=spec.python or before.python,
            home=spec.home or before.home,
            ssh_options=after.ssh_options or before.ssh_options,
        )

    def _report_unknown(self, name: str, document: Document) -> None:
        """`self.names` would report it in the spec, so the lookup is repeated in a namespace of the overlay's."""
        known = Namespace(document)
        for each in (*self.suffixes, *self.devices):
            known.reserve(each, "device", "the spec")
        known.expand(name, ("devices", name), "device")

    def _check_addresses(self) -> None:
        first_at: dict[str, str] = {}
        for name, device in self.devices.items():
            if not device.ipv4 or IPv4Address(device.ipv4).is_loopback:
                continue
            other = first_at.setdefault(device.ipv4, name)
            if other != name:
                document, key = self._origins[name]
                cause = f"{name} and {other} both have the address {device.ipv4}"
                document.report(("devices", key, "ipv4"), cause, "give each its own, or make them one device")


def _limited(hardware: Hardware, spec: DeviceSpec) -> Hardware:
    """`hardware`, with the limits that `spec` gives."""
    limits = spec.model_dump(include={field.name for field in fields(Hardware)}, exclude_none=True)
    return replace(hardware, **limits)


def _overlaid(base: DeviceSpec, overlay: DeviceSpec) -> DeviceSpec:
    if overlay.ipv4 or overlay.ssh:
        # A new address replaces the old one whole: half of each would log in to one machine and dial another.
        base = base.model_copy(update={"ipv4": None, "ssh": None, "bind": None})
    return base.model_copy(update=overlay.model_dump(exclude_none=True))


def _ssh_config(file: DevicesDocument) -> Path | None:
    if not file.content.ssh_config:
        return None
    return file.document.resolve(file.content.ssh_config).absolute()
