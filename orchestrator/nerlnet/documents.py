"""The keys of the three documents, as the compiler writes them. Names that one string lists are joined by commas."""

from collections.abc import Mapping
from typing import TypedDict, TypeGuard, TypeVar

Encoded = dict[str, object]  # a domain value, as `codec.to_json` writes it
D = TypeVar("D", bound=Mapping[str, object])


class Settings(TypedDict):
    frequency: str
    batchSize: str


class ServerEntry(TypedDict):
    port: str
    args: str


class DeviceExtras(TypedDict):
    ipv4: str
    bind: str


class DeviceEntry(TypedDict):
    name: str
    ipv4: str
    entities: str
    x_deploy: DeviceExtras


class EntityEntry(TypedDict):
    name: str
    port: str


class RouterEntry(EntityEntry):
    policy: str


class SourceExtras(TypedDict):
    policy: str | None
    frequency: float | None
    epochs: int | None
    file: str | None


class SourceEntry(EntityEntry):
    frequency: str
    policy: str
    epochs: str
    type: str
    x_deploy: SourceExtras


class ClientExtras(TypedDict):
    threads: int | None
    cuda: bool


class ClientEntry(EntityEntry):
    workers: str
    x_deploy: ClientExtras


class WorkerExtras(TypedDict):
    rank: int


class _StandardWorkerEntry(TypedDict):
    name: str
    model_sha: str


class WorkerEntry(_StandardWorkerEntry, total=False):
    x_deploy: WorkerExtras  # left out for rank 0


class ModelExtras(TypedDict):
    model: Encoded
    group: Encoded | None


class DcExtras(TypedDict):
    name: str  # the cluster's


class DcDocument(TypedDict):
    nerlnetSettings: Settings
    mainServer: ServerEntry
    apiServer: ServerEntry
    devices: list[DeviceEntry]
    routers: list[RouterEntry]
    sources: list[SourceEntry]
    clients: list[ClientEntry]
    workers: list[WorkerEntry]
    model_sha: dict[str, dict[str, object]]  # what `worker_model.write_worker` gives, by its hash
    x_deploy: DcExtras


class ConnExtras(TypedDict):
    dials: dict[str, list[str]]  # the routers that each entity dials, first choice first


class ConnDocument(TypedDict):
    connectionsMap: dict[str, list[str]]
    x_deploy: ConnExtras


class StreamEntry(TypedDict):
    """Nerlnet calls a stream a source piece."""

    sourceName: str
    startingSample: str
    numOfBatches: str
    workers: str
    nerltensorType: str


class PhaseEntry(TypedDict):
    phaseName: str
    phaseType: str
    sourcePieces: list[StreamEntry]


class ExpDocument(TypedDict):
    experimentName: str
    experimentType: str
    batchSize: int
    csvFilePath: str
    numOfFeatures: str
    numOfLabels: str
    headersNames: str
    Phases: list[PhaseEntry]
    x_deploy: Encoded  # the whole Experiment


def as_document(kind: type[D], value: object) -> D:
    """Parsed JSON as a document that the compiler wrote. Raises ValueError if it lacks any top-level key of one."""
    if _has_keys_of(value, kind):
        return value
    raise ValueError(f"this is no {kind.__name__} that deploy wrote: it needs {', '.join(kind.__annotations__)}")


def _has_keys_of(value: object, kind: type[D]) -> TypeGuard[D]:
    return isinstance(value, dict) and value.keys() >= kind.__annotations__.keys()
