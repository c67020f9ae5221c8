"""Resolve the user's requirements together with the playbook's."""

import contextlib
import functools
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from orchestrator.compiler.release.release import OwnRequirements
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.packages.pip_settings import PipSettings
from orchestrator.fleet.packages.uv_solver import Problem, solve, uv_target
from orchestrator.fleet.packages.wheels import Wheels
from orchestrator.spec.schema.fields import is_pinned

# Its companions are compiled against one build of it, and fail to load beside any other.
_PYTORCH = ("torch", "torchvision", "torchaudio", "torchcodec")

Versions = dict[str, Version]


class Resolver:
    def __init__(self, indexes: dict[str, str], events: Events) -> None:
        self._special = {canonicalize_name(name) for name in indexes}  # The default index lacks their right builds.
        self._wheels = Wheels(indexes, events)
        self._events = events

    def resolve(self, own: OwnRequirements, preferred: list[str]) -> list[str]:
        """Returns the pins that the playbook lacks, or has in another version."""
        if not uv_target(own.platform):
            return _as_written(own)
        self._events.step(f"Resolving the requirements for {own.platform}")
        playbook = _versions(own.beside)
        named = {_name(text) for text in own.requirements}
        # A package that the user asks for goes in front of the device's own, unless it is part of PyTorch.
        left_out = [name for name in own.provided if name in self._special or name not in named]
        problem = Problem(
            # uv settles them in this order, so the playbook's versions give way to the newest of the user's packages.
            requirements=[*self._fixed_builds(own, playbook), *own.requirements, *playbook],
            preferred=[f"{name}=={version}" for name, version in (_versions(preferred) | playbook).items()],
            left_out=left_out,
        )
        chosen = _labelled(_versions(self._solve(problem, own)), playbook)
        return [f"{name}=={version}" for name, version in chosen.items() if version != playbook.get(name)]

    @functools.cached_property
    def _pip(self) -> PipSettings:
        return PipSettings.read()

    def _solve(self, problem: Problem, own: OwnRequirements) -> list[str]:
        if all(map(is_pinned, own.requirements)):  # With their wheels at hand, exact pins need no network.
            with contextlib.suppress(DeployError):
                return solve(problem, own.platform, self._pip, uses_index=False)
        return solve(problem, own.platform, self._pip, uses_index=True)

    def _fixed_builds(self, own: OwnRequirements, playbook: Versions) -> list[str]:
        """Their wheels are fetched first, so that uv reads the needs of the very build that devices get."""
        fixed: Versions = {name: playbook[name] for name in self._special & playbook.keys()}
        for text in own.requirements:
            name = _name(text)
            if name in fixed and Requirement(text).specifier.contains(fixed[name]):
                continue
            if name in self._special and name not in own.provided and is_pinned(text):
                fixed |= _versions([text])
            elif name in fixed:
                cause = f"`requirements` has {text}, and the playbook brings {name} {fixed[name]}"
                raise DeployError(f"{cause}. Remove it, or name one version, as in {name}==X.Y.Z.", "packages")
        pins = [Requirement(f"{name}=={version}") for name, version in sorted(_labelled(fixed, playbook).items())]
        names = (parse_wheel_filename(unquote(path.name)) for path in self._wheels.paths(pins, own.platform))
        return [f"{name}=={version}" for name, version, _, _ in names]


def _as_written(own: OwnRequirements) -> list[str]:
    for text in own.requirements:
        if not is_pinned(text):
            cause = f"'{text}' in `requirements` cannot be resolved for {own.platform}, which uv does not know"
            raise DeployError(f"{cause}. Write name==version, for it and for all that it needs.", "packages")
    return [text for text in own.requirements if text not in own.beside]


def _labelled(chosen: Versions, playbook: Versions) -> Versions:
    """The label of the playbook's PyTorch, such as +cpu, keeps the default index's CUDA builds out."""
    label = playbook["torch"].local if "torch" in playbook else None
    if not label:
        return chosen
    unlabelled = [name for name in _PYTORCH if name in chosen and not chosen[name].local]
    return chosen | {name: Version(f"{chosen[name]}+{label}") for name in unlabelled}


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _versions(pins: list[str] | tuple[str, ...]) -> Versions:
    return {_name(pin): Version(next(iter(Requirement(pin).specifier)).version) for pin in pins}
