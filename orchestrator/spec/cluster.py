"""A spec with its counts expanded and its names resolved."""

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.domain.hub_address import HubAddress
from orchestrator.domain.model import Loss, Model, Optimizer
from orchestrator.domain.topology import Entity, Group, Worker
from orchestrator.domain.triggers import Controls
from orchestrator.errors import SpecError, SpecProblem
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.schema.experiment import ExperimentSpec, PhaseSpec
from orchestrator.spec.schema.model import ModelSpec
from orchestrator.spec.secrets import Secret


@dataclass(frozen=True)
class Hardware:
    """What a simulated device is limited to."""

    cpus: float | None = None
    memory: int | None = None  # bytes
    rate: int | None = None  # bits per second
    delay: float | None = None  # seconds
    loss: float | None = None  # percent

    @property
    def impairments(self) -> list[str]:
        return [name for name in ("rate", "delay", "loss") if getattr(self, name)]


@dataclass(frozen=True)
class Device:
    name: str
    ipv4: str | None = None
    ssh: str | None = None  # always set when the device has any address
    bind: str | None = None
    hardware: Hardware = field(default_factory=Hardware)
    processes: int = 1
    python: str | None = None
    home: str | None = None
    ssh_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class OwnCode:
    """What the user's own code needs on the devices."""

    entries: tuple[str, ...]  # files and folders, relative to the spec
    requirements: tuple[str, ...]
    script: tuple[str, ...]
    env: dict[str, str]
    secrets: dict[str, Secret]  # the rest of `env`
    on_hub: tuple[HubAddress, ...]
    of_models: tuple[str, ...]  # those of the entries that a run saves whole


@dataclass(frozen=True)
class StreamDraft:
    path: KeyPath
    source: str
    workers: tuple[str, ...]
    rows: tuple[int, int] | None
    epochs: int | None


@dataclass(frozen=True)
class PhaseDraft:
    """A phase whose rows are settled once the data is known."""

    path: KeyPath
    spec: PhaseSpec
    streams: tuple[StreamDraft, ...]
    controls: Controls
    loss: Loss | None
    optimizer: Optimizer | None
    absent: tuple[StreamDraft, ...] = ()  # streams of the experiment's file whose devices are left out
    is_narrowed: bool = False  # whether it goes without some of its streams or workers

    @property
    def sets_rows_aside(self) -> bool:
        """Training that ends by validation must not validate on the rows that it is tested on."""
        names_validation = self.spec.validation_rows or self.spec.validation_data
        return self.controls.decides_by_validation(self.controls.end) and not names_validation

    @property
    def names_rows(self) -> bool:
        return bool(self.spec.validation_rows) or any(stream.rows for stream in (*self.streams, *self.absent))


@dataclass(frozen=True)
class Cluster:
    """The valid parts of a spec and its devices file. Nothing is missing from it once `raise_problems` passes."""

    document: Document
    overlay: Document | None  # the `--devices` file
    name: str
    devices: dict[str, Device]
    ssh_config: Path | None
    entities: dict[str, Entity]
    origins: dict[str, KeyPath]  # where each entity is defined
    models: dict[str, Model]
    written_models: dict[str, ModelSpec]  # as the spec has them, with any worker file read in
    code: OwnCode
    is_trusted: bool
    playbook: Playbook | None
    experiment: ExperimentSpec | None
    phases: tuple[PhaseDraft, ...]
    autostart: bool
    left_out: tuple[str, ...] = ()  # the devices that `--without` names

    @property
    def problems(self) -> list[SpecProblem]:
        return self.document.problems + (self.overlay.problems if self.overlay else [])

    def workers(self) -> dict[str, Worker]:
        return {worker.name: worker for entity in self.entities.values() for worker in entity.workers}

    def private_groups(self) -> dict[str, Group]:
        groups = (worker.group for worker in self.workers().values())
        return {group.name: group for group in groups if group and group.privacy}

    def aliases(self) -> dict[str, list[str]]:
        """The entities that a name selects. It may be an entity's, its key in the spec, or a worker's on a client."""
        aliases: dict[str, list[str]] = {}
        for name, entity in self.entities.items():
            for alias in {name, str(self.origins[name][-1]), *(worker.name for worker in entity.workers)}:
                aliases.setdefault(alias, []).append(name)
        return aliases

    def devices_named(self, name: str) -> list[str]:
        """The device of that name, or all the devices that a name with a `count` stands for."""
        if name in self.devices:
            return [name]
        return [device for device in self.devices if re.fullmatch(rf"{re.escape(name)}\d+", device)]

    def least_python(self, device: str) -> str:
        """The oldest version on which all of the device's entities can run."""
        if not self.playbook:
            return "3"
        return self.playbook.least_python(self.hosted(device))

    def hosted(self, device: str) -> list[Entity]:
        return self._hosted.get(device, [])

    @functools.cached_property
    def _hosted(self) -> dict[str, list[Entity]]:
        hosted: dict[str, list[Entity]] = {}
        for entity in self.entities.values():
            hosted.setdefault(entity.device, []).append(entity)
        return hosted

    def raise_problems(self) -> None:
        if self.problems:
            raise SpecError(self.problems)

    def raise_device_problems(self) -> None:
        """Reaching the devices needs only the name and the addresses: a slip elsewhere must not block `down`."""
        keys = ("name", "devices", "ssh_config")
        if blocking := [problem for problem in self.problems if problem.key.split(".")[0] in keys]:
            raise SpecError(blocking)
