"""Have uv choose a version of every package, for a device's platform."""

import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.cache import WHEELS
from orchestrator.compiler.release.platforms import Platform, dotted
from orchestrator.errors import DeployError
from orchestrator.fleet.packages.pip_settings import PipSettings

_GLIBC_MINORS = (17, 28, *range(31, 41))  # those that uv has a name for
_SECONDS = 1800


@dataclass(frozen=True)
class Problem:
    requirements: list[str]
    preferred: list[str]  # pins that hold unless a requirement excludes them
    left_out: list[str]  # names


def uv_target(platform: Platform) -> str | None:
    """None if uv cannot resolve for it."""
    machine = "aarch64" if platform.machine == "arm64" else platform.machine
    if machine not in ("x86_64", "aarch64") or platform.is_free_threaded:
        return None
    if platform.system == "darwin":
        return f"{machine}-apple-darwin"
    if not platform.version:
        return f"{machine}-unknown-linux-musl"
    minors = [minor for minor in _GLIBC_MINORS if minor <= platform.version[1]]
    return f"{machine}-manylinux_2_{minors[-1]}" if minors else None


def solve(problem: Problem, platform: Platform, pip: PipSettings, uses_index: bool) -> list[str]:
    """Returns name==version for each package."""
    with tempfile.TemporaryDirectory() as scratch:
        wanted, left_out, chosen = (Path(scratch, name) for name in ("requirements.in", "left-out.txt", "chosen.txt"))
        wanted.write_text(_lines(problem.requirements))
        left_out.write_text(_lines(problem.left_out))
        chosen.write_text(_lines(problem.preferred))  # uv keeps what it can of an earlier result.
        command = [sys.executable, "-m", "uv", "pip", "compile", str(wanted), "--output-file", str(chosen)]
        command += ["--excludes", str(left_out), "--only-binary=:all:", "--no-header", "--no-annotate", "--quiet"]
        command += ["--no-config", "--color=never", "--no-python-downloads", "--python", sys.executable]
        command += [f"--python-platform={uv_target(platform)}", f"--python-version={dotted(platform.python[:2])}"]
        command += ["--index-strategy=unsafe-best-match"]  # pip takes the best version of all its indexes.
        command += [] if uses_index and pip.has_index else ["--no-index"]
        links = [each for each in (WHEELS.path.as_uri(), *pip.find_links) if _can_be_read(each, uses_index)]
        environment = pip.for_uv(links)
        if platform.system == "darwin" and platform.version:
            environment["MACOSX_DEPLOYMENT_TARGET"] = dotted(platform.version)
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", env=environment, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            cause = f"uv has not resolved `requirements` for {platform} in {_SECONDS} s"
            raise DeployError(f"{cause}. Narrow their ranges, or check the network.", "packages") from None
        if done.returncode:
            raise _failure(platform, done.stderr)
        return chosen.read_text().split()


def _lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def _can_be_read(link: str, uses_network: bool) -> bool:
    """pip passes over a folder that is not there, and uv would fail."""
    parts = urlsplit(link)
    if parts.scheme in ("http", "https"):
        return uses_network
    return os.path.exists(unquote(parts.path) if parts.scheme == "file" else link)


def _failure(platform: Platform, said: str) -> DeployError:
    text = textwrap.shorten(said, 1500, placeholder=" ...")
    quoted = textwrap.fill(text, 110, initial_indent="    ", subsequent_indent="    ")
    return DeployError(
        f"cannot resolve `requirements` for {platform}. uv said:\n{quoted}\n"
        f"  Check their names and ranges, and this machine's network and pip settings. "
        f"For a package without a wheel, build one and put it into {WHEELS.path}.",
        "packages",
    )
