"""The run record: what `record.json` holds, and what `RunResult` shows. docs/runs.md says what each field means."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from orchestrator.protocol.privacy import Account

FORMAT = 1
# The metadata of a field that the JSON leaves out while it is None or empty.
SPARSE = {"sparse": True}


@dataclass(frozen=True)
class ScoreKind:
    title: str
    better: Literal["higher", "lower"] | None
    is_share: bool = False  # it is shown as a percentage
    is_headline: bool = True  # it may stand at the top of a report
    is_charted: bool = False
    is_always_written: bool = False  # as null, where a model has none


def _score(kind: ScoreKind) -> float | None:
    return field(default=None, metadata={"kind": kind, "sparse": not kind.is_always_written})


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A model has only the scores that suit it. A new score needs only its line here to be recorded and shown."""

    loss: float | None = _score(ScoreKind("Loss", "lower", is_charted=True, is_always_written=True))
    accuracy: float | None = _score(
        ScoreKind("Accuracy", "higher", is_share=True, is_charted=True, is_always_written=True)
    )
    top5: float | None = _score(ScoreKind("Top-5", "higher", is_share=True, is_headline=False))
    mae: float | None = _score(ScoreKind("MAE", "lower", is_charted=True))
    rmse: float | None = _score(ScoreKind("RMSE", "lower"))
    r2: float | None = _score(ScoreKind("R2", "higher"))
    perplexity: float | None = _score(ScoreKind("Perplexity", "lower", is_charted=True))
    flagged: float | None = _score(ScoreKind("Flagged", None, is_share=True, is_headline=False))
    detection_rate: float | None = _score(ScoreKind("Detected", "higher", is_share=True, is_charted=True))
    false_alarm_rate: float | None = _score(ScoreKind("False alarms", "lower", is_share=True))

    def scores(self) -> dict[str, float]:
        """Those that it has, by name."""
        return {name: value for name in SCORE_KINDS if (value := getattr(self, name)) is not None}


SCORE_KINDS: dict[str, ScoreKind] = {each.name: each.metadata["kind"] for each in dataclasses.fields(Scores)}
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
class Spread:
    """Of one score over the participants that have it."""

    participants: int
    mean: float
    weighted_mean: float  # by the rows that each was scored on
    deviation: float  # of these participants themselves: the squares are divided by their number
    min: float
    p10: float
    p25: float
    median: float
    p75: float
    p90: float
    max: float


# The figures of a `Spread`, as tables head them.
SPREAD_TITLES = {
    "mean": "Mean",
    "weighted_mean": "By rows",
    "deviation": "Deviation",
    "min": "Min",
    "p10": "10%",
    "p25": "25%",
    "median": "Median",
    "p75": "75%",
    "p90": "90%",
    "max": "Max",
}


@dataclass(frozen=True, kw_only=True)
class OwnScores:
    """How a group's participants did, each on held-out rows of its own."""

    participants: int  # that were scored
    samples: int
    scores: dict[str, Spread]  # by the names in `Scores`


@dataclass(frozen=True, kw_only=True)
class Validation(Scores):
    iteration: int
    epoch: int
    round: int | None = None  # how many rounds its group had finished
    bytes: int | None = None  # how many its group had exchanged by then, up and down
    seconds: float | None = field(default=None, compare=False)  # since its phase's first batch
    absent: list[str] = field(default_factory=list, metadata=SPARSE)  # the members whose own files it lacks
    own_rows: OwnScores | None = field(default=None, metadata=SPARSE)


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
    epoch_losses: list[float | None] = field(default_factory=list)  # None for an epoch in which it had no batch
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
    # The privacy that a group with `privacy` has spent, in this phase and all before it.
    epsilon: float | None = field(default=None, metadata=SPARSE)
    delta: float | None = field(default=None, metadata=SPARSE)
    epsilon_rdp: float | None = field(default=None, metadata=SPARSE)  # a looser bound, only for the whole run


@dataclass(frozen=True, kw_only=True)
class GroupRecord(GroupTotals):
    """A group in one phase."""

    backend: str | None = field(default=None, metadata=SPARSE)
    # For each member that missed any rounds, the first and the last of each stretch.
    missed: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    participants: int | None = field(default=None, metadata=SPARSE)  # if its members take turns to run them
    personal: list[str] = field(default_factory=list, metadata=SPARSE)  # the tensors that each participant keeps
    own_rows: OwnScores | None = field(default=None, metadata=SPARSE)  # of the weights that it ended with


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
    personal: list[str] = field(default_factory=list, metadata=SPARSE)  # the groups whose scores are of no one model
    unscored: int = 0  # the rows that no present worker could predict
    epoch_losses: list[float | None] = field(default_factory=list)
    counters: dict[str, float] = field(default_factory=dict)
    classes: dict[str, ClassScores] = field(default_factory=dict, metadata=SPARSE)
    confusion: list[list[int]] | None = field(default=None, metadata=SPARSE)
    validation: dict[str, list[Validation]] = field(default_factory=dict)
    best: dict[str, BestWeights] = field(default_factory=dict)
    votes: dict[str, VoteRecord] = field(default_factory=dict)
    groups: dict[str, GroupRecord] = field(default_factory=dict)
    sources: dict[str, SourceRecord] = field(default_factory=dict)
    workers: dict[str, WorkerRecord] = field(default_factory=dict)

    def kept_validation(self, team: str) -> Validation | None:
        """That of the weights that the team ended with: its best, if it kept those, or else its last."""
        validations = self.validation.get(team, [])
        if team in self.best:
            validations = [each for each in validations if each.iteration == self.best[team].iteration][:1]
        return validations[-1] if validations else None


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


@dataclass(frozen=True)
class DeviceVersions:
    devices: list[str]
    platform: str
    packages: dict[str, str]


@dataclass(frozen=True)
class Versions:
    operator: dict[str, str]
    devices: list[DeviceVersions]  # one for each kind of device


@dataclass(frozen=True)
class JobState:
    state: str


@dataclass(frozen=True)
class JobRecord:
    seconds: float
    devices: dict[str, JobState]


@dataclass(frozen=True, kw_only=True)
class RunAbout:
    """What is known of a run when it starts."""

    run: str
    cluster: str
    target: str
    without: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict, metadata=SPARSE)  # the entities that were away, and why
    left_out: list[str] = field(default_factory=list, metadata=SPARSE)  # the sources whose files could not be read
    settings: dict[str, object] = field(default_factory=dict)  # what `--set` gave
    deploy: str | None = field(default=None, metadata=SPARSE)  # its version
    seed: int | None = field(default=None, metadata=SPARSE)
    classes: list[str] = field(default_factory=list)
    recipe: str | None = field(default=None, metadata=SPARSE)
    ingredients: dict[str, object] = field(default_factory=dict, metadata=SPARSE)
    resumes: str | None = field(default=None, metadata=SPARSE)
    versions: Versions | None = field(default=None, metadata=SPARSE)
    privacy: dict[str, Account] = field(default_factory=dict, metadata=SPARSE)  # by group


@dataclass(frozen=True, kw_only=True)
class RunRecord(RunAbout):
    ok: bool = False
    error: str | None = None
    interrupted: bool = False
    collected: bool = False
    seconds: float = 0
    notices: list[str] = field(default_factory=list)
    phases: list[PhaseRecord] = field(default_factory=list)
    groups: dict[str, GroupTotals] = field(default_factory=dict)
    routers: dict[str, Traffic] = field(default_factory=dict)
    links: list[LinkTraffic] = field(default_factory=list)
    entities: dict[str, EntityUsage] = field(default_factory=dict)
    timeline: list[TimelineEntry] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    job: JobRecord | None = field(default=None, metadata=SPARSE)

    def complete_phases(self) -> list[str]:
        return [phase.name for phase in self.phases if phase.complete]
