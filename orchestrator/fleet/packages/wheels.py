"""Fetch pinned wheels for a device's platform, on the operator's machine, and keep them."""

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
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.packages.missing_wheels import diagnose, no_wheel
from orchestrator.wording import some

# A package that needs the first is content with the second.
_STAND_INS = {"polars-runtime-32": "polars-runtime-compat"}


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
        pins = [Requirement(pin) for pin in environment.requirements]
        wheels = []
        for pin, path in zip(pins, self.paths(pins, environment.platform), strict=True):
            wheels.append(_inspect(path, pin, environment))
            WHEELS.lease(path.name).keep_for(wheels[-1].file)
        return wheels

    def paths(self, pins: list[Requirement], platform: Platform) -> list[Path]:
        """They stay in the cache for as long as this object lasts."""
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
        paths = []
        for pin in pins:
            path = self._cached(pin, platform)
            if path is None:
                raise DeployError(
                    f"pip fetched no wheel of {pin} that fits {platform}. Put one into {self._folder}.", "packages"
                )
            paths.append(path)
        if missing:  # A machine that cannot fetch wheels never loses those that were put there by hand.
            WHEELS.prune()
        return paths

    def _index(self, pin: Requirement) -> str:
        return self._indexes.get(canonicalize_name(pin.name), "")

    def _cached(self, pin: Requirement, platform: Platform) -> Path | None:
        best = _best_in_cache(pin, platform)
        if best is None:
            return None
        WHEELS.lease(best.name).keep_for(self)
        return best if best.exists() else None  # Another command may have pruned it just before the lease.

    def _download(self, pins: list[Requirement], platform: Platform, source: list[str]) -> None:
        """It has no deadline of its own, since pip gives up on a silent index."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            log = Path(scratch, "pip.log")
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--disable-pip-version-check"]
            command += ["--no-deps", "--only-binary=:all:", "--dest", scratch, "--log", str(log), *source]
            command += ["--implementation", "cp", "--python-version", dotted(platform.python), "--abi", platform.abi]
            command += [f"--platform={tag}" for tag in platform.platform_tags()]
            command += map(str, pins)
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                if log.exists() and (cause := diagnose(pins, platform, log.read_text(errors="replace"))):
                    raise DeployError(cause.what, cause.code, cause.fix)
                said = "".join(f"\n    {line[:300]}" for line in done.stderr.strip().splitlines()[-3:])
                raise DeployError(
                    f"cannot fetch {some(map(str, pins))} for {platform}. pip said:{said}\n"
                    f"  Check this machine's network and pip settings, or put the wheels into {self._folder}.",
                    "packages",
                )
            for path in Path(scratch).glob("*.whl"):
                WHEELS.lease(path.name).keep_for(self)
                path.replace(self._folder / path.name)


def known_to_lack(environment: Environment, wheel_platforms: dict[str, list[str]]) -> list[Cause]:
    """By the playbook's word, which needs no network. A wheel that the user has put into the cache overrules it."""
    platform = environment.platform
    published = {canonicalize_name(name): tags for name, tags in wheel_platforms.items()}
    causes = []
    for pin in map(Requirement, environment.requirements):
        tags = published.get(canonicalize_name(pin.name))
        if tags and set(tags).isdisjoint(platform.platform_tags()) and not _best_in_cache(pin, platform):
            causes.append(no_wheel(pin, platform, tags))
    return causes


def _best_in_cache(pin: Requirement, platform: Platform) -> Path | None:
    ranks = _tag_ranks(platform)
    fitting = []
    for path in WHEELS.path.glob("*.whl"):
        try:
            name, version, _, tags = parse_wheel_filename(unquote(path.name))  # curl saves + as %2B
        except ValueError:
            continue
        if name == canonicalize_name(pin.name) and pin.specifier.contains(version, prereleases=True):
            fitting += [(ranks[tag], path) for tag in tags if tag in ranks]
    return min(fitting)[1] if fitting else None


@functools.cache
def _tag_ranks(platform: Platform) -> dict[object, int]:
    """A lower rank fits better. A tag that is listed twice keeps its first."""
    return {tag: rank for rank, tag in reversed(list(enumerate(platform.wheel_tags())))}


def _inspect(path: Path, pin: Requirement, environment: Environment) -> Wheel:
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
    pins = map(Requirement, (*environment.beside, *environment.requirements))  # The later one is in front on the path.
    pinned: dict[str, str] = {canonicalize_name(each.name): next(iter(each.specifier)).version for each in pins}
    unmet = []
    for need in map(Requirement, metadata.get_all("Requires-Dist", [])):
        needed = canonicalize_name(need.name)
        version = pinned.get(needed) or pinned.get(_STAND_INS.get(needed, ""))
        if version is None and needed in environment.provided:
            continue
        applies = any(environment.platform.applies(need, extra) for extra in ("", *pin.extras))
        if applies and (version is None or not need.specifier.contains(version, prereleases=True)):
            unmet.append(f"{need.name}{need.specifier}")
    if unmet:
        fix = "Pin each in `requirements`, or undo any edit of the lock file."
        raise DeployError(f"{path.name} also needs {some(unmet, 20)}. {fix}", "packages")
    return Wheel(path.name, File.of(path), unpacked)
