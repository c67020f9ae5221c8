"""What a device's part asks of its home."""

from orchestrator.compiler.release.release import Environment, Release
from orchestrator.fleet.plan.plan import DevicePlan

# What deploy's own runtime takes, with small models.
PYTORCH_DISK = 1_100_000_000
_PYTORCH_FILES = 20_000
_PACKAGE_DISK = 60_000_000
_SPARE_DISK = 20_000_000
_SPARE_FILES = 100


def disk_needed(device: DevicePlan) -> int:
    pushed = sum(device.release.files[file].size for file in device.send)
    return _SPARE_DISK + pushed + sum(PYTORCH_DISK if _has_pytorch(each) else _PACKAGE_DISK for each in device.install)


def files_needed(device: DevicePlan) -> int:
    return _SPARE_FILES + len(device.send) + sum(_PYTORCH_FILES for each in device.install if _has_pytorch(each))


def is_essential(ability: str, release: Release) -> bool:
    """Whether the release is known not to work in a home that lacks this."""
    is_native = release.live_cluster is not None
    if ability == "programs":
        has_executables = any(file.executable for file in release.files.values())
        return is_native or has_executables or any(map(_has_pytorch, release.environments.values()))
    if ability == "sockets":
        return any(unit.ready == "health" for unit in release.units.values())
    if ability == "temporary files":  # checks and steps write their output to one
        return bool(release.when_ready or any(each.check for each in release.environments.values()))
    return ability != "privacy"


def _has_pytorch(environment: Environment) -> bool:
    return any(pin.startswith("torch==") for pin in environment.requirements)
