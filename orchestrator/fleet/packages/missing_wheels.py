"""Tell a package that has no wheel for a platform from a network that is down, and say which it is."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from orchestrator.cache import WHEELS
from orchestrator.compiler.release.platforms import Platform
from orchestrator.errors import Cause
from orchestrator.wording import some

_PACKAGE_FILE = re.compile(r"(?<![\w.+%!-])[\w.+%!-]+\.(?:whl|tar\.gz)\b")
_UNREACHED = re.compile(r"Could not fetch URL \S+ (?!404)")  # An index that lacks a package has answered.


def no_wheel(pin: Requirement, platform: Platform, platform_tags: Iterable[str]) -> Cause:
    """`platform_tags` are those for which there are wheels."""
    tags = sorted(set(platform_tags))
    others = f"It has them for {some(tags, 8)}" if tags else "It is published only as source"
    fix = f"{others}. Use another device for what needs it, or build a wheel and put it into {WHEELS.path}."
    return Cause(f"{pin} has no wheel for {platform}", "platform", fix)


def diagnose(pins: list[Requirement], platform: Platform, pip_log: str) -> Cause | None:
    """pip ends with the same words whatever went wrong, but its log lists every file that an index offered."""
    if _UNREACHED.search(pip_log):
        return None
    fitting = set(platform.wheel_tags())
    for pin in pins:
        tags = offered_tags(pin, pip_log)
        if tags is None or tags & fitting:
            continue
        systems = {*platform.platform_tags(), "any"}
        if pythons := sorted({f"{tag.interpreter}-{tag.abi}" for tag in tags if tag.platform in systems}):
            fix = f"For that system it has {some(pythons, 8)}. Name such a Python with the device's key `python`."
            return Cause(f"{pin} has no wheel for {platform}", "platform", fix)
        return no_wheel(pin, platform, (tag.platform for tag in tags))
    return None


def offered_tags(pin: Requirement, pip_log: str) -> set[Tag] | None:
    """Those of the package's wheels. None if the log has no file at all of that version."""
    found: set[Tag] | None = None
    for file in map(unquote, set(_PACKAGE_FILE.findall(pip_log))):
        tags: frozenset[Tag] = frozenset()
        try:
            if file.endswith(".whl"):
                name, version, _, tags = parse_wheel_filename(file)
            else:
                name, version = parse_sdist_filename(file)
        except ValueError:
            continue
        if name == canonicalize_name(pin.name) and pin.specifier.contains(version, prereleases=True):
            found = (found or set()) | tags
    return found
