"""The keys of a spec and of a devices file. The docstrings are what an editor shows."""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.domain import codes
from orchestrator.spec.schema.env import EnvValue
from orchestrator.spec.schema.experiment import Epochs, ExperimentSpec
from orchestrator.spec.schema.fields import (
    Destinations,
    InsideOrOnHub,
    ListenAddress,
    Name,
    Names,
    PeerAddress,
    Port,
    Requirements,
    Section,
    SomeNames,
    Text,
    mistake,
    one_of,
    short_for,
)
from orchestrator.spec.schema.group import GroupSpec
from orchestrator.spec.schema.model import ModelSpec
from orchestrator.spec.schema.quantities import Delay, Memory, PacketLoss, Rate

MAX_DEVICES = 10_000
_SPECIAL_IN_QUOTES = "!\\"  # to tcsh and to fish, which may be the login's shell


def _on_device(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise mistake(f"'{path}' could be anywhere on the device", "start it with / or ~/")
    return path


def _without(characters: str, path: str) -> str:
    if odd := next((each for each in path if each in characters or not each.isprintable()), None):
        raise mistake(f"this path cannot hold {odd!r}", "choose another, or make a link to it and name that")
    return path


def _interpreter(text: str) -> str:
    if re.fullmatch(r"\d[\d.]*", text):
        raise mistake(f"'{text}' is a version, not a program", "write its name, as in python3.11, or its path")
    if re.fullmatch(r"\w[\w.+-]*", text):
        return text
    return _on_device(_without(_SPECIAL_IN_QUOTES, text))


def _home(path: str) -> str:
    """A colon would split the path where it stands in PYTHONPATH."""
    return _on_device(_without(_SPECIAL_IN_QUOTES + ":", path)).rstrip("/") or "/"


def _ssh_option(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w*[ =].+", text):
        raise mistake(f"'{text}' is not a setting of OpenSSH", "write Keyword=value")
    return text


def _command(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise mistake("a quote is not closed", "close it, or write a list") from None


class DeviceSpec(Section):
    count: int | None = Field(None, ge=1, le=MAX_DEVICES)
    """Stands for this many devices, numbered from 1."""
    ipv4: PeerAddress | None = None
    """The address that peers dial. With `count`, the first of consecutive addresses."""
    ssh: Destinations | None = None
    """[user@]host[:port] or an ssh_config alias; a list of them for a counted device. Defaults to `ipv4`."""
    user: Name | None = None
    """The login, where `ssh` names none."""
    ssh_options: list[Annotated[Text, AfterValidator(_ssh_option)]] | None = None
    """Settings for OpenSSH, as after `ssh -o`: [IdentityFile=~/.ssh/lab, ProxyJump=gate]."""
    bind: ListenAddress | None = None
    """The address to listen on, for a device behind NAT. May be 0.0.0.0. Defaults to `ipv4`."""
    python: Annotated[str, AfterValidator(_interpreter)] | None = None
    """Its Python: a path from / or ~/, or a name on its PATH. Left out, python3, or a newer one if that is too old."""
    home: Annotated[str, AfterValidator(_home)] | None = None
    """The folder for all of deploy's files on it, from / or ~/. Defaults to ~/.local/state/deploy."""
    processes: int | None = Field(None, ge=1, le=1024)
    """Under torchrun, how many ranks it runs. Defaults to 1."""
    cpus: float | None = Field(None, ge=0.01)
    """On Docker, the processor cores that it may use."""
    memory: Memory | None = None
    """On Docker, its memory, as in 512M."""
    rate: Rate | None = None
    """On Docker, its link's speed each way, as in 10Mbit."""
    delay: Delay | None = None
    """On Docker, its link's delay each way, as in 20ms."""
    loss: PacketLoss | None = None
    """On Docker, the share of packets that its link drops each way, as in 1%."""


class ApiServerSpec(Section):
    device: str | None = None
    """Defaults to the main server's device."""
    port: Port | None = None
    """From 1024, except 8484, which stock Nerlnet holds. Assigned when left out."""


class EntitySpec(Section):
    device: str
    """Where it runs. On a counted device there is one on each, numbered from 1."""
    port: Port | None = None
    """From 1024, except 8484, which stock Nerlnet holds. Assigned when left out."""


class RouterSpec(EntitySpec):
    links: Names = Field(default_factory=list)
    """The routers that this one dials. A link carries traffic both ways."""


class AttachedSpec(EntitySpec):
    router: SomeNames | None = None
    """One router, or a list for failover. May be left out when there is only one. Of a counted router, the one on
    the same device goes first."""


class MainServerSpec(AttachedSpec):
    device: str = ""
    """Defaults to the first."""


class SourceSpec(AttachedSpec):
    policy: Annotated[str, *one_of(codes.POLICIES)] = "round_robin"
    """Who gets a batch: the next worker (round_robin), every worker (casting) or any one (random)."""
    frequency: float | None = Field(None, ge=0.01, le=1e6)
    """Batches sent per second. Left out, as fast as the workers take them. Under casting, each copy counts."""
    epochs: Epochs | None = None
    """Passes over its rows, in training phases that do not say."""
    file: Annotated[Text, AfterValidator(_on_device)] | None = None
    """A data file on its own device, which it reads in place of the experiment's."""


class ClientSpec(AttachedSpec):
    workers: dict[Name, str] = Field(default_factory=dict)
    """Each worker's name and its model."""
    threads: int = Field(1, ge=1, le=1024)
    """PyTorch threads for each worker."""
    cuda: bool = False
    """Train on the device's NVIDIA GPUs, if it has any, with the PyTorch that is installed there."""


class DevicesFile(Section):
    """Real addresses, laid over a spec with --devices."""

    devices: dict[Name, DeviceSpec] = Field(min_length=1)
    """The machines, by name."""
    ssh_config: Text | None = None
    """A file to use instead of ~/.ssh/config."""


class Spec(DevicesFile):
    """A cluster, and the experiment to run on it."""

    name: Name
    """With the login, the cluster's identity on a device. Automatic ports derive from it."""
    playbook: Text = "native"
    """What runs on the devices: a built-in playbook's name, or a path."""
    script: Annotated[list[Text], Field(min_length=1), BeforeValidator(_command, str | list[str])] | None = None
    """Your Python file and its arguments, for a playbook that launches one."""
    files: list[InsideOrOnHub] = Field(default_factory=list)
    """Files, folders and hf://OWNER/NAME for your own code. Modules that it imports from beside the spec are found."""
    requirements: Requirements = Field(default_factory=list)
    """Python packages that your own code needs, such as timm or peft>=0.10. `-r FILE` reads more."""
    env: dict[Name, EnvValue] = Field(default_factory=dict)
    """Environment variables for every process. For a secret, write {from_env: VARIABLE} in place of the value."""
    network: Annotated[str, *one_of(["untrusted", "trusted"])] = "untrusted"
    """trusted accepts links between the devices that are not encrypted."""
    autostart: bool = False
    """Start the entities again when a real device reboots, with a systemd user unit."""
    main_server: MainServerSpec = Field(default_factory=lambda: MainServerSpec())
    """It drives the phases of a run."""
    api_server: ApiServerSpec = Field(default_factory=lambda: ApiServerSpec())
    """The operator's door to the main server, on the same routers."""
    routers: dict[Name, RouterSpec] = Field(default_factory=dict)
    """Left out, there is one named router, beside the main server."""
    sources: dict[Name, SourceSpec] = Field(default_factory=dict)
    """They stream batches to workers."""
    clients: dict[Name, ClientSpec] = Field(default_factory=dict)
    """They host workers, and groups' servers."""
    models: dict[Name, Annotated[ModelSpec, short_for("file", ModelSpec)]] = Field(default_factory=dict)
    """By name. A worker is an instance of one."""
    groups: dict[Name, GroupSpec] = Field(default_factory=dict)
    """Workers that train together. A worker in no group trains alone."""
    experiment: ExperimentSpec | None = None
    """What `deploy run` does. Changing it needs no `up` and restarts nothing."""
