"""A record's parts as typed objects. The record's own documentation describes each field."""

from pydantic import BaseModel, ConfigDict


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Batches(Part):
    sent: int
    done: int
    lost: int


class Scores(Part):
    loss: float | None = None
    accuracy: float | None = None
    top5: float | None = None
    mae: float | None = None
    rmse: float | None = None
    r2: float | None = None
    perplexity: float | None = None
    flagged: float | None = None
    detection_rate: float | None = None
    false_alarm_rate: float | None = None


class Validation(Scores):
    iteration: int
    epoch: int


class Progress(Part):
    iteration: int
    epoch: int


class ClassScores(Part):
    precision: float | None
    recall: float | None
    f1: float
    samples: int


class SourceResult(Part):
    batches: Batches
    workers: dict[str, Batches]


class WorkerResult(Scores):
    batches: Batches
    samples: int = 0
    dropped: int = 0
    iterations: int | None = None
    processor: str | None = None
    epoch_losses: list[float] = []
    curve: list[tuple[int, float]] = []
    counters: dict[str, float] = {}


class PhaseResult(Scores):
    name: str
    type: str
    complete: bool
    seconds: float
    planned: int
    batches: Batches
    attempts: int = 1
    samples: int = 0
    skipped: int = 0
    dropped: int = 0
    epoch_losses: list[float] = []
    workers: dict[str, WorkerResult] = {}
    sources: dict[str, SourceResult] = {}
    validation: dict[str, list[Validation]] = {}
    best: dict[str, Progress] = {}
    votes: dict[str, Scores] = {}
    classes: dict[str, ClassScores] = {}
    confusion: list[list[int]] | None = None
    counters: dict[str, float] = {}


class Traffic(Part):
    messages: int
    batches: int
    bytes: int


class Usage(Part):
    device: str
    cpu_seconds: float
    peak_memory: int
    restarts: int
