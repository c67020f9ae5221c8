"""A playbook: the files, requirements and command of each kind of entity."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator import locations
from orchestrator.domain.topology import KINDS
from orchestrator.errors import SpecError
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.requirements import read_requirements
from orchestrator.spec.schema.fields import Inside, Name, Requirements, Section, Text, mistake, one_of
from orchestrator.spec.validation import validate


def _version(text: str) -> str:
    if not all(part.isascii() and part.isdigit() for part in text.split(".")):
        raise mistake(f"'{text}' is not a version", "write one such as 3.10")
    return text


SCRIPT = "{{ script }}"  # an argument that stands for the spec's script and its arguments
CUDA_CLIENT = "cuda_client"  # the recipe for a client that asks for CUDA on a device with a GPU
READING_SOURCE = "reading_source"  # the one for a source with a `file` of its own

Command = Annotated[list[Text], Field(min_length=1)]
Version = Annotated[str, AfterValidator(_version)]


class Needs(Section):
    python: Version | None = None
    """The oldest Python that will do."""
    glibc: Version | None = None
    """The oldest glibc that will do, on Linux."""
    bits: int | None = None
    """64 refuses a 32-bit Python."""


class Payload(Section):
    files: list[Inside] = Field(default_factory=list)
    """Files and folders, relative to the playbook, that are pushed into the release."""
    requirements: Requirements = Field(default_factory=list)
    """Python packages as name==version, with all that they depend on. `-r FILE` reads more."""
    check: Command | None = None
    """Run once on each device after the requirements are installed."""
    needs: Needs = Field(default_factory=lambda: Needs())


class Recipe(Payload):
    command: Command | None = None
    """The program and its arguments. Each is a Jinja2 template; no shell reads them."""
    env: dict[Name, Text] = Field(default_factory=dict)
    """Environment variables, as templates."""
    ready: Annotated[str, *one_of(["port", "running", "health"])] = "port"
    """Ready when its port accepts, when it has run for a second, or when its control socket says so."""


class DeviceRecipe(Recipe):
    port: int | None = Field(None, ge=1, le=65535)
    """The port that `ready: port` waits for."""


class Step(Section):
    command: Command
    timeout: float = Field(60, gt=0)


class PlaybookSpec(Payload):
    """What runs on a device, and how it starts."""

    runtime: bool = False
    """Ship deploy's own runtime and its certificates, which `deploy run` needs."""
    indexes: dict[str, Text] = Field(default_factory=dict)
    """The package index for a requirement that the default index lacks."""
    entities: dict[Annotated[str, *one_of(["default", *KINDS, CUDA_CLIENT, READING_SOURCE])], Recipe] = Field(
        default_factory=dict
    )
    """A recipe for each kind of entity. Keys that a kind leaves out come from `default`."""
    per_device: DeviceRecipe | None = None
    """One process on each device, instead of one for each entity."""
    job: Recipe | None = None
    """One process on each device, which `deploy run` starts and follows to its end."""
    restart_together: bool = False
    """When any process has to start or has crashed, `up` restarts all."""
    stock: bool = False
    """It runs stock Nerlnet: check its limits, and write the data as it wants it."""
    unencrypted: bool = False
    """Its ports are open and not encrypted, so it starts on real devices only if the spec's network is trusted."""
    when_ready: Step | None = None
    """Runs on the main server's device once everything that `up` started is ready."""


@dataclass(frozen=True)
class Playbook:
    document: Document
    spec: PlaybookSpec

    @property
    def is_per_device(self) -> bool:
        return bool(self.spec.per_device or self.spec.job)

    def recipe(self, kind: str) -> Recipe:
        if whole := self.spec.per_device or self.spec.job:
            return whole
        default, own = self.spec.entities.get("default", Recipe()), self.spec.entities.get(kind, Recipe())
        return default.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})

    def place(self, kind: str, key: str) -> KeyPath:
        """Where the file sets `key` for this kind."""
        if self.is_per_device:
            return "job" if self.spec.job else "per_device", key
        own = self.spec.entities.get(kind)
        return "entities", kind if own and key in own.model_fields_set else "default", key


def load_playbook(spec: Document, name: str, kinds: set[str]) -> Playbook | None:
    """Mistakes are added to those of `spec`."""
    built_in = {path.name: path for path in sorted(locations.bundled("playbooks").iterdir()) if path.is_dir()}
    path: Path = built_in.get(name.casefold()) or spec.resolve(name)
    path = path / "playbook.yaml" if path.is_dir() else path
    if not path.is_file():
        fix = f"use {', '.join(built_in)}, or the path of your own, relative to the spec"
        spec.report(("playbook",), f"there is no playbook '{name}'", fix)
        return None
    try:
        document = Document(path)
        playbook = Playbook(document, validate(document, PlaybookSpec))
    except SpecError as error:
        spec.problems += error.problems
        return None
    if not document.problems:
        _check(playbook, kinds)
    spec.problems += document.problems
    return playbook


def _check(playbook: Playbook, kinds: set[str]) -> None:
    document, spec = playbook.document, playbook.spec
    if len(ways := [key for key in ("per_device", "job", "entities") if getattr(spec, key)]) > 1:
        document.report((ways[0],), f"`{ways[0]}` replaces `{ways[1]}`", "keep one of the two")
    payloads: dict[KeyPath, Payload | None] = {(): spec, ("per_device",): spec.per_device, ("job",): spec.job}
    for place, payload in (payloads | {("entities", kind): each for kind, each in spec.entities.items()}).items():
        if payload and payload.requirements:
            payload.requirements = read_requirements(document, (*place, "requirements"), payload.requirements)
    if spec.per_device and spec.per_device.ready == "port" and not spec.per_device.port:
        document.report(("per_device",), "there is no port to wait for", "add `port`, or `ready: running`")
    if lacking := sorted(kind for kind in kinds if not playbook.recipe(kind).command):
        cause = f"there is no command for: {', '.join(lacking)}"
        document.report(playbook.place("default", "command"), cause, "add one here, or for each kind")
    lists = {playbook.place(kind, "files"): playbook.recipe(kind).files for kind in kinds} | {("files",): spec.files}
    for path, files in lists.items():
        for place, name in document.items(path, files):
            if not (document.path.parent / name).exists():
                document.report(place, f"there is no file '{name}'", "paths are relative to the playbook")
