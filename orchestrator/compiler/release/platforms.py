"""A device's platform, as its Python sees it: which wheels fit, and which requirements apply."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrator.errors import Cause
from orchestrator.protocol.facts import Facts
from orchestrator.spec.schema.playbook import Needs, version_numbers

if TYPE_CHECKING:  # packaging is slow to import, and a playbook without requirements needs none of it
    from packaging.requirements import Requirement
    from packaging.tags import Tag

_32_BIT = {"aarch64": "armv7l", "armv8l": "armv7l", "x86_64": "i686"}
_LEGACY_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Platform:
    python: tuple[int, ...]
    system: str
    machine: str
    bits: int
    version: tuple[int, ...] | None  # of glibc, or of macOS; None for musl
    is_free_threaded: bool = False

    @classmethod
    def from_facts(cls, facts: Facts) -> "Platform":
        # A 32-bit Raspberry Pi OS runs on a 64-bit kernel, which calls itself aarch64.
        machine = facts["machine"]
        if facts["bits"] == 32:
            machine = _32_BIT.get(machine, machine)
        version = tuple(facts["glibc"]) if facts["glibc"] else None
        if facts["system"] == "darwin":
            version = _macos_version(darwin=int(facts["kernel"].partition(".")[0]))
        is_free_threaded = facts.get("is_free_threaded", False)
        return cls(tuple(facts["python"]), facts["system"], machine, facts["bits"], version, is_free_threaded)

    def __str__(self) -> str:
        if not self.version:
            base = "musl" if self.system == "linux" else "no glibc"
        else:
            base = f"{'macOS' if self.system == 'darwin' else 'glibc'} {dotted(self.version)}"
        build = "t" if self.is_free_threaded else ""
        return f"Python {dotted(self.python[:2])}{build} on {self.system} {self.machine}, {base}"

    @property
    def abi(self) -> str:
        return "cp{}{}{}".format(*self.python[:2], "t" if self.is_free_threaded else "")

    @property
    def wheel_key(self) -> list[object]:
        """Platforms with the same one can share their packages."""
        return [self.python[:2], self.platform_tags()[0], *([self.abi] if self.is_free_threaded else [])]

    def platform_tags(self) -> list[str]:
        """Best first."""
        if self.system == "darwin" and self.version:
            from packaging import tags

            return list(tags.mac_platforms((self.version[0], self.version[1]), self.machine))
        families = _manylinux_families(self.version[1]) if self.version else ["musllinux_1_2", "musllinux_1_1"]
        return [f"{family}_{self.machine}" for family in (*families, self.system)]

    def wheel_tags(self) -> "list[Tag]":
        from packaging import tags

        python = self.python[:2]
        platforms = self.platform_tags()
        interpreter = "cp{}{}".format(*python)
        return [
            *tags.cpython_tags(python, [self.abi], platforms),
            *tags.compatible_tags(python, interpreter, platforms),
        ]

    def applies(self, requirement: "Requirement", extra: str = "") -> bool:
        """pip would evaluate the marker for the operator's machine, so it is done here."""
        environment = {
            "python_version": dotted(self.python[:2]),
            "python_full_version": dotted(self.python),
            "implementation_version": dotted(self.python),
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "sys_platform": self.system,
            "platform_system": self.system.capitalize(),
            "platform_machine": self.machine,
            "os_name": "posix",
            "extra": extra,
        }
        return requirement.marker is None or requirement.marker.evaluate(environment)

    def shortfall(self, needs: Needs, entity: str, python: str) -> Cause | None:
        """What `entity` needs and what is there instead, if the platform will not do. `python` is what to call it."""
        upgrade = f"Upgrade the device, or move {entity} to another."
        if needs.python and self.python < version_numbers(needs.python):
            what = f"{entity} needs Python {needs.python} or newer, and {python} there is {dotted(self.python)}"
            return Cause(
                what, "no_python", "Install a newer one beside it, or name one with the device's key `python`."
            )
        if needs.bits and self.bits < needs.bits:
            what = f"{entity} needs a {needs.bits}-bit system, and {python} there is {self.bits}-bit ({self.machine})"
            return Cause(what, "platform", upgrade)
        if needs.glibc and self.system == "linux" and (self.version or ()) < version_numbers(needs.glibc):
            found = dotted(self.version) if self.version else "no glibc"
            return Cause(f"{entity} needs glibc {needs.glibc} or newer, and it has {found}", "platform", upgrade)
        return None


def _macos_version(darwin: int) -> tuple[int, int]:
    """Darwin 19 is macOS 10.15, 20 is 11, 24 is 15, and 25 is 26."""
    if darwin < 20:
        return 10, darwin - 4
    return (darwin - 9 if darwin < 25 else darwin + 1), 0


def _manylinux_families(glibc_minor: int) -> list[str]:
    """Newest first, down to glibc 2.5, which is the oldest that has a tag."""
    families = []
    for minor in range(glibc_minor, 4, -1):
        families.append(f"manylinux_2_{minor}")
        if minor in _LEGACY_TAGS:
            families.append(_LEGACY_TAGS[minor])
    return families


def dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
