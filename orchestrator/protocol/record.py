"""The run record: what `record.json` holds, and what `RunResult` shows. docs/runs.md says what each field means."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

FORMAT = 1
# The metadata of a field that the JSON leaves out while it is None or empty.
SPARSE = {"sparse": True}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A model has only the scores that suit it. A share is shown as a percentage."""

    loss: float | None = field(default=None, metadata={"title": "Loss"})
    accuracy: float | None = field(default=None, metadata={"title": "Accuracy", "share": True})
    top5: float | None = field(default=None, metadata=SPARSE | {"title": "Top-5", "share": True})
    mae: float | None = field(default=None, metadata=SPARSE | {"title": "MAE"})
    rmse: float | None = field(default=None, metadata=SPARSE | {"title": "RMSE"})
    r2: float | None = field(default=None, metadata=SPARSE | {"title": "R2"})
    perplexity: float | None = field(default=None, metadata=SPARSE | {"title": "Perplexity"})
    flagged: float | None = field(default=None, metadata=SPARSE | {"title": "Flagged", "share": True})
    detection_rate: float | None = field(default=None, metadata=SPARSE | {"title": "Detected", "share": True})
    false_alarm_rate: float | None = field(default=None, metadata=SPARSE | {"title": "False alarms", "share": True})

    def scores(self) -> dict[str, float]:
        """Those that it has, by name."""
        return {name: value for name in SCORE_TITLES if (value := getattr(self, name)) is not None}


SCORE_TITLES: dict[str, str] = {each.name: each.metadata["title"] for each in dataclasses.fields(Scores)}
SHARE_SCORES = frozenset(each.name for each in dataclasses.fields(Scores) if each.metadata.get("share"))
Scored = TypeVar("Scored", bound=Scores)


def with_scores(part: Scored, scores: Scores | Mapping[str, float | None]) -> Scored:
    """A copy of any part of the record that has scores, with these in it."""
    changes: Mapping[str, Any] = scores.scores() if isinstance(scores, Scores) else scores
    return dataclasses.replace(part, **changes)


@dataclass(frozen=True)
class Batches:
    sent: int = 0
    done: int = 0
    lost: int = 0


@dataclass(frozen=True, kw_only=True)
class Validation(Scores):
    iteration: int
    epoch: int
    round: int | None = None  # how many rounds its group had finished
    bytes: int | None = None  # how many its group had exchanged by then, up and down


@dataclass(frozen=True)
class BestWeights:
    """When a team had the weights that `no_improvement` kept."""

    iteration: int
    epoch: int


@dataclass(frozen=True)
class ClassScores:
    precision: float | None
    recall: float | None
    f1: float
    samples: int


@dataclass(frozen=True, kw_only=True)
class VoteRecord(Scores):
    samples: int = 0
    votes: int = 0


@dataclass(frozen=True)
class SourceRecord:
    batches: Batches
    workers: dict[str, Batches]


@dataclass(frozen=True, kw_only=True)
class WorkerRecord(Scores):
    batches: Batches
    samples: int = 0
    dropped: int = 0
    epoch_losses: list[float] = field(default_factory=list)
    iterations: int | None = field(default=None, metadata=SPARSE)
    processor: str | None = field(default=None, metadata=SPARSE)
    torch: str | None = field(default=None, metadata=SPARSE)  # its version
    curve: list[tuple[int, float]] = field(default_factory=list)  # the loss by iteration
    counters: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GroupTotals:
    rounds: int = 0
    dropped: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


@dataclass(frozen=True, kw_only=True)
class GroupRecord(GroupTotals):
    """A group in one phase."""

    backend: str | None = field(default=None, metadata=SPARSE)
    # For each member that missed any rounds, the first and the last of each stretch.
    missed: dict[str, list[tuple[int, int]]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PhaseProgress:
    """A phase that is in progress."""

    name: str
    type: str
    seconds: float
    planned: int
    batches: Batches
    dropped: int = 0
    loss: float | None = None
    counters: dict[str, float] = field(default_factory=dict)
    validation: dict[str, list[Validation]] = field(default_factory=dict)  # only the latest of each team


@dataclass(frozen=True, kw_only=True)
class PhaseRecord(Scores):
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
    absent: list[str] = field(default_factory=list)  # the workers that were away at its end, or left out of it
    unscored: int = 0  # the rows that no present worker could predict
    epoch_losses: list[float] = field(default_factory=list)
    counters: dict[str, float] = field(default_factory=dict)
    classes: dict[str, ClassScores] = field(default_factory=dict, metadata=SPARSE)
    confusion: list[list[int]] | None = field(default=None, metadata=SPARSE)
    validation: dict[str, list[Validation]] = field(default_factory=dict)
    best: dict[str, BestWeights] = field(default_factory=dict)
    votes: dict[str, VoteRecord] = field(default_factory=dict)
    groups: dict[str, GroupRecord] = field(default_factory=dict)
    sources: dict[str, SourceRecord] = field(default_factory=dict)
    workers: dict[str, WorkerRecord] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Traffic:
    messages: int = 0
    batches: int = 0
    bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class LinkTraffic(Traffic):
    between: list[str]  # two entities, in alphabetical order


@dataclass(frozen=True)
class EntityUsage:
    device: str
    cpu_seconds: float
    peak_memory: int
    restarts: int


@dataclass(frozen=True)
class TimelineEntry:
    seconds: float
    kind: Literal["phase", "fault", "checkpoint", "straggler"]
    subject: str
    text: str = ""
