"""The keys of a spec and of a devices file. The docstrings are what an editor shows."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from orchestrator.formats import codes
from orchestrator.formats.dc import DEFAULT_BATCH_SIZE
from orchestrator.spec.fields import (
    Destinations,
    ListenAddress,
    Name,
    Names,
    PeerAddress,
    Port,
    Rows,
    Section,
    Sizes,
    SomeNames,
    Text,
    one_of,
)
from orchestrator.spec.quantities import Delay, Loss, Memory, Rate

MAX_DEVICES = 10_000


class DeviceSpec(Section):
    count: int | None = Field(None, ge=1, le=MAX_DEVICES)
    """Stands for this many devices, numbered from 1."""
    ipv4: PeerAddress | None = None
    """The address that peers dial. With `count`, the first of consecutive addresses."""
    ssh: Destinations | None = None
    """[user@]host[:port] or an ssh_config alias; a list of them for a counted device. Defaults to `ipv4`."""
    user: Name | None = None
    """The login, where `ssh` names none."""
    bind: ListenAddress | None = None
    """The address to listen on. Defaults to `ipv4`."""
    cpus: float | None = Field(None, ge=0.01)
    """On Docker, the processor cores that it may use."""
    memory: Memory | None = None
    """On Docker, its memory, as in 512M."""
    rate: Rate | None = None
    """On Docker, its link's speed each way, as in 10Mbit."""
    delay: Delay | None = None
    """On Docker, its link's delay each way, as in 20ms."""
    loss: Loss | None = None
    """On Docker, the share of packets that its link drops each way, as in 1%."""


class ApiServerSpec(Section):
    device: str | None = None
    """Defaults to the main server's device."""
    port: Port | None = None
    """Assigned when left out."""


class EntitySpec(Section):
    device: str
    """Where it runs. On a counted device there is one on each, numbered from 1."""
    port: Port | None = None
    """Assigned when left out."""


class RouterSpec(EntitySpec):
    links: Names = Field(default_factory=list)
    """The routers that this one dials. A link carries traffic both ways."""


class AttachedSpec(EntitySpec):
    router: SomeNames | None = None
    """One router, or a list for failover. May be left out when there is only one."""


class SourceSpec(AttachedSpec):
    policy: Annotated[str, *one_of(codes.POLICIES)] = "round_robin"
    """Who gets a batch: the next worker (round_robin), every worker (casting) or any one (random)."""
    frequency: float | None = Field(None, ge=0.01, le=1e6)
    """Batches sent per second. Left out, as fast as the workers take them."""


class ClientSpec(AttachedSpec):
    workers: dict[Name, str] = Field(min_length=1)
    """Each worker's name and its model."""
    threads: int = Field(1, ge=1, le=1024)
    """PyTorch threads for each worker."""


class OptimizerSpec(Section):
    type: Annotated[str, *one_of(codes.OPTIMIZERS)] = "adam"
    lr: float = Field(0.001, gt=0)
    """The learning rate."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """For sgd only."""
    weight_decay: float = Field(0.0, ge=0)


def _optimizer(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


class ModelSpec(Section):
    type: Annotated[str, *one_of(["classification"])]
    """classification scales the inputs and puts ReLU between the layers. One output means two classes."""
    layers: Sizes
    """Widths from input to output, as in 64,32,10."""
    optimizer: Annotated[OptimizerSpec, BeforeValidator(_optimizer, json_schema_input_type=OptimizerSpec | str)] = (
        Field(default_factory=lambda: OptimizerSpec())
    )
    loss: Annotated[str, *one_of(codes.LOSSES)] = "cross_entropy"


class GroupSpec(Section):
    strategy: Annotated[str, *one_of(["fedavg"])]
    members: SomeNames
    """Workers that share one model."""
    every: int = Field(10, ge=1)
    """The batches that a member trains between two averages."""
    server: str | None = None
    """The client that hosts the group's server. Defaults to the first member's."""


class DataSpec(Section):
    path: Text
    """A delimited text file with one sample on each row."""
    label: Annotated[str | None, WithJsonSchema({"type": ["string", "integer"]})] = None
    """The label column: its name in the header, or its index from 0. Defaults to the last."""
    holdout: float | None = Field(None, gt=0, lt=1)
    """The share of rows kept for prediction, chosen by `seed`."""
    shuffle: bool = True
    """Whether a stream's rows are shuffled once, and its batches in every epoch."""
    rows: int | None = Field(None, ge=1)
    """With `features` and `classes`, lets the spec compile without the file."""
    features: int | None = Field(None, ge=1)
    classes: int | None = Field(None, ge=2, le=1_000_000)


class StreamSpec(Section):
    source: str
    workers: SomeNames
    """Workers or groups."""
    rows: Rows | None = None
    """[start, stop], from 0 and without `stop`. Streams without it split the phase's rows evenly."""


class PhaseSpec(Section):
    name: Name
    type: Annotated[str, *one_of(["training", "prediction"])]
    epochs: int = Field(1, ge=1, le=100_000)
    """Passes over the rows, in training."""
    streams: list[StreamSpec] = Field(min_length=1)


class ExperimentSpec(Section):
    data: DataSpec
    batch_size: int = Field(DEFAULT_BATCH_SIZE, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the holdout, the order of batches and the initial weights."""
    patience: float = Field(30, ge=1, le=86_400)
    """Seconds to wait for an entity that has gone silent."""
    retries: int = Field(3, ge=0)
    """How often a phase is repeated after a source or client has restarted."""
    stall_timeout: float = Field(600, ge=1)
    """Seconds without any progress after which a run fails."""
    phases: list[PhaseSpec] = Field(min_length=1)


class DevicesFile(Section):
    """Real addresses, laid over a spec with --devices."""

    devices: dict[Name, DeviceSpec] = Field(min_length=1)
    ssh_config: Text | None = None
    """A file to use instead of ~/.ssh/config."""


class Spec(DevicesFile):
    """A cluster, and the experiment to run on it."""

    name: Name
    """With the login, the cluster's identity on a device. Automatic ports derive from it."""
    playbook: Text = "native"
    """What runs on the devices: a built-in playbook's name, or a path."""
    main_server: AttachedSpec
    api_server: ApiServerSpec = Field(default_factory=lambda: ApiServerSpec())
    routers: dict[Name, RouterSpec] = Field(min_length=1)
    sources: dict[Name, SourceSpec] = Field(default_factory=dict)
    clients: dict[Name, ClientSpec] = Field(default_factory=dict)
    models: dict[Name, ModelSpec] = Field(default_factory=dict)
    groups: dict[Name, GroupSpec] = Field(default_factory=dict)
    experiment: ExperimentSpec | None = None
