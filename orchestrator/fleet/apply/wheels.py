"""Fetch a playbook's pinned wheels for a device's platform, on the operator's machine, and keep them."""

import email.parser
import functools
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from orchestrator.cache import WHEELS
from orchestrator.compiler.output.files import File
from orchestrator.compiler.release.platforms import Platform, dotted
from orchestrator.compiler.release.release import Environment
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.wording import some

DOWNLOAD_SECONDS = 3600


@dataclass(frozen=True)
class Wheel:
    name: str
    file: File
    unpacked_bytes: int


class Wheels:
    def __init__(self, indexes: dict[str, str], events: Events) -> None:
        self._indexes = {canonicalize_name(name): url for name, url in indexes.items()}
        self._events = events
        self._folder = WHEELS.path

    def fetch(self, environment: Environment) -> list[Wheel]:
        platform = environment.platform
        pins = [Requirement(pin) for pin in environment.requirements]
        self._folder.mkdir(parents=True, exist_ok=True)
        if missing := [pin for pin in pins if not self._cached(pin, platform)]:
            self._events.step(f"Fetching {some((pin.name for pin in missing), 3)} for {platform}")
            if ordinary := [pin for pin in missing if not self._index(pin)]:
                self._download(ordinary, platform, [])
            for pin in filter(self._index, missing):
                try:
                    self._download([pin], platform, ["--no-index"])  # pip's own find-links may have it
                except DeployError:
                    self._download([pin], platform, ["--index-url", self._index(pin)])
        wheels = []
        for pin in pins:
            path = self._cached(pin, platform)
            if path is None:
                raise DeployError(
                    f"pip fetched no wheel of {pin} that fits {platform}. Put one into {self._folder}.", "packages"
                )
            wheels.append(_inspect(path, pin, [*pins, *map(Requirement, environment.beside)], platform))
            WHEELS.lease(path.name).keep_for(wheels[-1].file)
        if missing:  # A machine that cannot fetch wheels never loses those that were put there by hand.
            WHEELS.prune()
        return wheels

    def _index(self, pin: Requirement) -> str:
        return self._indexes.get(canonicalize_name(pin.name), "")

    def _cached(self, pin: Requirement, platform: Platform) -> Path | None:
        ranks = _tag_ranks(platform)
        fitting = []
        for path in self._folder.glob("*.whl"):
            try:
                name, version, _, tags = parse_wheel_filename(unquote(path.name))  # curl saves + as %2B
            except ValueError:
                continue
            if name == canonicalize_name(pin.name) and pin.specifier.contains(version, prereleases=True):
                fitting += [(ranks[tag], path) for tag in tags if tag in ranks]
        if not fitting:
            return None
        _, best = min(fitting)
        WHEELS.lease(best.name).keep_for(self)
        return best if best.exists() else None  # Another command may have pruned it just before the lease.

    def _download(self, pins: list[Requirement], platform: Platform, source: list[str]) -> None:
        wanted = some(map(str, pins))
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--disable-pip-version-check"]
            command += ["--no-deps", "--only-binary=:all:", "--dest", scratch, *source]
            command += ["--implementation", "cp", "--python-version", dotted(platform.python)]
            command += [f"--platform={tag}" for tag in platform.platform_tags()]
            try:
                done = subprocess.run(
                    [*command, *map(str, pins)], capture_output=True, text=True, timeout=DOWNLOAD_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise DeployError(
                    f"fetching {wanted} took over an hour. Put the wheels into {self._folder}.", "packages"
                ) from None
            if done.returncode:
                said = "".join(f"\n    {line[:300]}" for line in done.stderr.strip().splitlines()[-3:])
                raise DeployError(
                    f"cannot fetch {wanted} for {platform}. pip said:{said}\n"
                    f"  Check this machine's network and pip settings, or put the wheels into {self._folder}.",
                    "packages",
                )
            for path in Path(scratch).iterdir():
                WHEELS.lease(path.name).keep_for(self)
                path.replace(self._folder / path.name)


@functools.cache
def _tag_ranks(platform: Platform) -> dict[object, int]:
    """A lower rank fits better. A tag that is listed twice keeps its first."""
    return {tag: rank for rank, tag in reversed(list(enumerate(platform.wheel_tags())))}


def _inspect(path: Path, pin: Requirement, pins: list[Requirement], platform: Platform) -> Wheel:
    """Nothing is resolved on a device, so every dependency must be among the pins. That also stops a CUDA build."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            name = next(
                each
                for each in archive.namelist()
                if each.partition(".dist-info")[2] == "/METADATA" and each.count("/") == 1
            )
            metadata = email.parser.BytesHeaderParser().parsebytes(archive.read(name))
    except (zipfile.BadZipFile, StopIteration):
        raise DeployError(f"{path} is damaged. Delete it, and it will be fetched again.", "damaged_file") from None
    pinned = {canonicalize_name(each.name): next(iter(each.specifier)).version for each in pins}
    unmet = []
    for need in map(Requirement, metadata.get_all("Requires-Dist", [])):
        version = pinned.get(canonicalize_name(need.name))
        applies = any(platform.applies(need, extra) for extra in ("", *pin.extras))
        if applies and (version is None or not need.specifier.contains(version, prereleases=True)):
            unmet.append(f"{need.name}{need.specifier}")
    if unmet:
        raise DeployError(
            f"{path.name} also needs {some(unmet, 20)}. Pin each in the playbook's `requirements`.", "packages"
        )
    return Wheel(path.name, File.of(path), unpacked)
