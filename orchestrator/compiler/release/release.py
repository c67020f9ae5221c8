"""What a device should hold and run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.compiler.output.files import File
from orchestrator.compiler.release.platforms import Platform
from orchestrator.errors import Cause
from orchestrator.protocol.agent_calls import Command, Link, UnitRecord
from orchestrator.protocol.env_values import stand_ins
from orchestrator.protocol.live_files import is_live
from orchestrator.storage import short_hash

CERTIFICATE = "certificate"  # a part of a unit's configuration
SECRET = "the secret "  # starts the name of a part


@dataclass(frozen=True)
class Job:
    command: list[str]
    env: dict[str, str] = field(repr=False)  # it may hold a secret that is written in the spec
    environments: list[str]
    secrets: dict[str, str] = field(repr=False)  # the rest of its environment

    def for_agent(self) -> Command:
        command: Command = {"command": self.command, "env": self.env | self.secrets, "environments": self.environments}
        if self.secrets:
            command["masked"] = stand_ins(self.secrets)
        return command


@dataclass(frozen=True)
class Environment:
    name: str
    platform: Platform
    requirements: tuple[str, ...]
    beside: tuple[str, ...]  # requirements that another environment of the same entity provides
    check: Job | None
    provided: tuple[str, ...] = ()  # the names of packages that the device has itself


@dataclass(frozen=True)
class OwnRequirements:
    """The spec's requirements for one entity, and what they have to fit."""

    platform: Platform
    requirements: tuple[str, ...]
    beside: tuple[str, ...]  # the playbook's pins
    provided: tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    """One supervised process."""

    name: str
    kind: str
    ipv4: str
    bind: str
    port: int | None
    ready: str
    job: Job
    links: list[Link]  # those that the agent must try, because the process does not report on them
    configuration: dict[str, str] = field(repr=False)  # a hash of each part; when one changes, the process restarts

    @property
    def public_configuration(self) -> dict[str, str]:
        """For a file that others may read. With a secret's hash, they could test guesses at its value."""
        return {part: "" if part.startswith(SECRET) else digest for part, digest in self.configuration.items()}

    def for_agent(self) -> UnitRecord:
        command = self.job.for_agent()
        record: UnitRecord = {
            "name": self.name,
            "kind": self.kind,
            "ipv4": self.ipv4,
            "bind": self.bind,
            "port": self.port,
            "ready": self.ready,
            "links": self.links,
            "configuration": self.configuration,
            "command": command["command"],
            "env": command["env"],
            "environments": command["environments"],
        }
        if "masked" in command:
            record["masked"] = command["masked"]
        return record


@dataclass(frozen=True)
class Release:
    files: dict[str, File]
    environments: dict[str, Environment]
    units: dict[str, Unit]
    job: Unit | None  # what `run` starts
    when_ready: Job | None
    shortfalls: list[Cause]  # why the device's platform will not do
    authority: str
    expires: float | None = None  # when its certificate does
    service: str | None = None  # the systemd unit that starts it at boot
    # The cluster's name, if its entities follow the live files. Other programs read those files once, as they start.
    live_cluster: str | None = None

    @property
    def digest(self) -> str:
        return digest_of(self.files)

    def is_live(self, name: str) -> bool:
        return self.live_cluster is not None and is_live(name, self.live_cluster)

    def live_changes(self, held: Mapping[str, str]) -> list[str]:
        """The live files to send or remove, on a device that has these versions of its files."""
        versions = {name: file.version for name, file in self.files.items()}
        return [name for name in {**versions, **held} if versions.get(name) != held.get(name) and self.is_live(name)]


def digest_of(files: Mapping[str, File]) -> str:
    return short_hash({name: file.version for name, file in files.items()})
