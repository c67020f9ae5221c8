"""The keys of the DC, conn and exp documents as other people write them."""

from pydantic import Field

from orchestrator.spec.schema.fields import Names
from orchestrator.spec.schema.stock_model import StockModel, StockSection


class StockSettings(StockSection):
    batchSize: int = Field(ge=1)


class StockServer(StockSection):
    port: int


class StockEntity(StockSection):
    port: int
    name: str


class StockDevice(StockSection):
    name: str
    ipv4: str
    entities: Names = Field(default_factory=list)


class StockSource(StockEntity):
    frequency: float
    epochs: int = 1
    policy: str = "0"
    type: str = "0"


class StockClient(StockEntity):
    workers: Names = Field(default_factory=list)


class StockWorker(StockSection):
    name: str
    model_sha: str


class StockDc(StockSection):
    nerlnetSettings: StockSettings
    mainServer: StockServer
    apiServer: StockServer
    devices: list[StockDevice]
    routers: list[StockEntity]
    sources: list[StockSource] = Field(default_factory=list)
    clients: list[StockClient] = Field(default_factory=list)
    workers: list[StockWorker] = Field(default_factory=list)
    model_sha: dict[str, StockModel] = Field(default_factory=dict)


class StockConn(StockSection):
    connectionsMap: dict[str, Names]


class StockStream(StockSection):
    sourceName: str
    startingSample: int = Field(ge=0)
    numOfBatches: int = Field(ge=1)
    workers: Names
    nerltensorType: str | None = None


class StockPhase(StockSection):
    phaseName: str
    phaseType: str
    sourcePieces: list[StockStream]


class StockExp(StockSection):
    experimentName: str = ""
    experimentType: str = "classification"
    batchSize: int = Field(ge=1)
    csvFilePath: str
    numOfFeatures: int
    numOfLabels: int = Field(ge=0)
    headersNames: Names = Field(default_factory=list)
    Phases: list[StockPhase]
