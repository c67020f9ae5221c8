"""The keys of the DC, comm-map and flow documents as other people write them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import Field

from orchestrator.errors import SpecError, UsageError
from orchestrator.spec.document import Document
from orchestrator.spec.schema.fields import Names
from orchestrator.spec.validation import validate
from orchestrator.spec.worker_file import StockModel, StockSection

S = TypeVar("S", bound=StockSection)


class Settings(StockSection):
    batchSize: int = Field(ge=1)


class Server(StockSection):
    port: int


class Router(Server):
    name: str


class Device(StockSection):
    name: str
    ipv4: str
    entities: Names = Field(default_factory=list)


class Source(Router):
    frequency: float
    epochs: int = 1
    policy: str = "0"
    type: str = "0"


class Client(Router):
    workers: Names = Field(default_factory=list)


class Worker(StockSection):
    name: str
    model_sha: str


class Dc(StockSection):
    nerlnetSettings: Settings
    mainServer: Server
    apiServer: Server
    devices: list[Device]
    routers: list[Router]
    sources: list[Source] = Field(default_factory=list)
    clients: list[Client] = Field(default_factory=list)
    workers: list[Worker] = Field(default_factory=list)
    model_sha: dict[str, StockModel] = Field(default_factory=dict)


class Conn(StockSection):
    connectionsMap: dict[str, Names]


class Piece(StockSection):
    sourceName: str
    startingSample: int = Field(ge=0)
    numOfBatches: int = Field(ge=1)
    workers: Names
    nerltensorType: str | None = None


class Phase(StockSection):
    phaseName: str
    phaseType: str
    sourcePieces: list[Piece]


class Exp(StockSection):
    experimentName: str = ""
    experimentType: str = "classification"
    batchSize: int = Field(ge=1)
    csvFilePath: str
    numOfFeatures: int
    numOfLabels: int = Field(ge=0)
    headersNames: Names = Field(default_factory=list)
    Phases: list[Phase]


@dataclass(frozen=True)
class Read(Generic[S]):
    file: Document
    content: S


_MARKS = {"dc": ("nerlnetSettings", "devices"), "conn": ("connectionsMap",), "exp": ("Phases", "csvFilePath")}


def read_documents(paths: Sequence[Path]) -> tuple[Read[Dc], Read[Conn], Read[Exp] | None]:
    """They are known by their content, so their order does not matter."""
    files: dict[str, Document] = {}
    for path in paths:
        if not path.is_file():
            raise UsageError(f"there is no file {path}. Name the dc, conn and exp files.")
        file = Document(path)
        file.problems = [each for each in file.problems if not each.key.rpartition(".")[2].startswith("_doc")]
        kind = next((kind for kind, marks in _MARKS.items() if any(mark in file.root for mark in marks)), None)
        if kind is None:
            raise UsageError(f"{path} is no dc, conn or exp file. A worker file goes under a model's `file` in a spec.")
        if files.setdefault(kind, file) is not file:
            raise UsageError(f"{files[kind].label} and {file.label} are both {kind} files. Name one of each kind.")
    if lacking := [kind for kind in ("dc", "conn") if kind not in files]:
        raise UsageError(f"none of these is a {lacking[0]} file. Name the dc, conn and exp files.")
    dc, conn, exp = _read(files["dc"], Dc), _read(files["conn"], Conn), _read(files.get("exp"), Exp)
    if problems := [problem for file in files.values() for problem in file.problems]:
        raise SpecError(problems)
    assert dc and conn
    return dc, conn, exp


def _read(file: Document | None, schema: type[S]) -> Read[S] | None:
    try:
        return Read(file, validate(file, schema)) if file else None
    except SpecError:
        return None  # its mistakes are reported with those of the others
