"""A device's platform, as its Python sees it: which wheels fit, and which requirements apply."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrator.errors import Cause
from orchestrator.protocol.facts import Facts
from orchestrator.spec.schema.playbook import Needs

if TYPE_CHECKING:  # packaging is slow to import, and a playbook without requirements needs none of it
    from packaging.requirements import Requirement
    from packaging.tags import Tag

_32_BIT = {"aarch64": "armv7l", "armv8l": "armv7l", "x86_64": "i686"}
_LEGACY_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_DARWIN_MINUS_MACOS = 9  # Darwin 20 is macOS 11.


@dataclass(frozen=True)
class Platform:
    python: tuple[int, ...]
    system: str
    machine: str
    bits: int
    version: tuple[int, ...] | None  # of glibc, or of macOS; None for musl

    @classmethod
    def from_facts(cls, facts: Facts) -> "Platform":
        # A 32-bit Raspberry Pi OS runs on a 64-bit kernel, which calls itself aarch64.
        machine = facts["machine"]
        if facts["bits"] == 32:
            machine = _32_BIT.get(machine, machine)
        version = tuple(facts["glibc"]) if facts["glibc"] else None
        if facts["system"] == "darwin":
            darwin = int(facts["kernel"].partition(".")[0])
            version = (darwin - _DARWIN_MINUS_MACOS, 0)
        return cls(tuple(facts["python"]), facts["system"], machine, facts["bits"], version)

    def __str__(self) -> str:
        library = f", glibc {dotted(self.version)}" if self.system == "linux" and self.version else ""
        return f"Python {dotted(self.python[:2])} on {self.system} {self.machine}{library}"

    def platform_tags(self) -> list[str]:
        """Best first."""
        if self.system == "darwin" and self.version:
            from packaging import tags

            return list(tags.mac_platforms((self.version[0], 0), self.machine))
        families = _manylinux_families(self.version[1]) if self.version else ["musllinux_1_2", "musllinux_1_1"]
        return [f"{family}_{self.machine}" for family in (*families, self.system)]

    def wheel_tags(self) -> "list[Tag]":
        from packaging import tags

        python = self.python[:2]
        platforms = self.platform_tags()
        abi = "cp{}{}".format(*python)
        return [*tags.cpython_tags(python, [abi], platforms), *tags.compatible_tags(python, abi, platforms)]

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

    def shortfall(self, needs: Needs) -> Cause | None:
        """What is needed and what is there instead, if the platform will not do."""
        if needs.python and self.python < _numbers(needs.python):
            return Cause(f"Python {needs.python} or newer, and python3 there is {dotted(self.python)}", "no_python")
        if needs.bits and self.bits < needs.bits:
            return Cause(
                f"a {needs.bits}-bit system, and python3 there is {self.bits}-bit ({self.machine})", "platform"
            )
        if needs.glibc and self.system == "linux" and (self.version or ()) < _numbers(needs.glibc):
            found = dotted(self.version) if self.version else "no glibc"
            return Cause(f"glibc {needs.glibc} or newer, and it has {found}", "platform")
        return None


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


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
