"""The keys of a playbook. The docstrings are what an editor shows."""

from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.domain.topology import KINDS
from orchestrator.spec.schema.fields import Inside, Name, Pins, Section, Text, mistake, one_of


def _version(text: str) -> str:
    if not all(part.isascii() and part.isdigit() for part in text.split(".")):
        raise mistake(f"'{text}' is not a version", "write one such as 3.10")
    return text


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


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
    requirements: Pins = Field(default_factory=list)
    """Python packages as name==version, with all that they depend on. `-r FILE` reads more."""
    provided: list[Text] = Field(default_factory=list)
    """The names of packages that the device's own Python has, which a spec's requirements then do not bring."""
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
    wheel_platforms: dict[str, list[Text]] = Field(default_factory=dict)
    """The platform tags for which a requirement has wheels, so that `plan` can refuse another with no network."""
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
