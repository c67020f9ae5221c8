"""An experiment: its phases, their data and their streams."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from orchestrator.domain.arithmetic import divide_up
from orchestrator.domain.model import Loss, Model, Optimizer
from orchestrator.domain.triggers import Controls

_NO_CONTROLS = Controls()


@dataclass(frozen=True)
class Padding:
    value: float
    side: str
    length: int | None


@dataclass(frozen=True)
class Split:
    """The first `rows` are put in the order of `parts` shares. Without a key that says how, the shares are even."""

    parts: int
    rows: int
    alpha: float | None = None  # of a Dirichlet distribution
    shards: int | None = None  # for each share
    by: str | None = None  # a column, each of whose values has a share
    holdout: float | None = None  # of each share. These rows come after all the shares, in the same order

    @property
    def goes_by_class(self) -> bool:
        return bool(self.alpha or self.shards)

    @property
    def is_even(self) -> bool:
        return not (self.goes_by_class or self.by)


def split_text(split: Split | None) -> str:
    """As a spec writes it."""
    if split and split.alpha:
        return f"{{dirichlet: {split.alpha}}}"
    if split and split.shards:
        return f"{{shards: {split.shards}}}"
    if split and split.by:
        return f"{{by: {split.by}}}"
    return "even"


@dataclass(frozen=True)
class SetAside:
    """A share of the rows in these ranges is kept out of training, to validate on."""

    ranges: tuple[tuple[int, int], ...]
    share: float = 0.1
    spared: tuple[int, ...] = ()  # as in `Data`


@dataclass(frozen=True)
class Data:
    """A matrix whose rows are `features` numbers, then `targets` more: one class index, some values, or none."""

    path: str
    features: int
    targets: int
    classes: tuple[str, ...]  # none unless the target is a class index
    label_names: tuple[str, ...]  # the label columns as stock has them, one-hot
    holdout: float | None
    shuffle: bool
    rows: int | None = None
    is_mixed: bool = False  # whether row ranges count in an order shuffled by the seed
    split: Split | None = None
    is_raw: bool = False  # then a row is a line of text, for a task to parse
    pad: Padding | None = None
    feature_names: tuple[str, ...] = ()  # of the columns, if they have any. Later files are matched to these
    target_names: tuple[str, ...] = ()  # the same for the label columns
    overlap: int | None = None  # if rows are windows on a series: with how many later rows each may share values
    set_aside: SetAside | None = None  # only as `for_stream` gives it
    spared: tuple[int, ...] = ()  # rows of the file that the holdout leaves, or their participants would have none

    @property
    def width(self) -> int:
        return self.features + self.targets

    @property
    def row_bytes(self) -> int:
        """Rows travel as float32."""
        return 4 * self.width

    def training_stop(self, total: int) -> int:
        return total - round(total * (self.holdout or 0)) + len(self.spared)

    def held_from(self, total: int) -> int:
        """The first row of the holdout. In a series, it comes after those that share values with training rows."""
        gap = self.overlap if self.holdout and self.overlap else 0
        return min(total, self.training_stop(total) + gap)

    def for_stream(self, stream: "Stream") -> "Data":
        """A source's own file is never mixed or split with the experiment's."""
        data = replace(self, set_aside=stream.set_aside)
        if stream.own_rows is None:
            return data
        return replace(data, is_mixed=bool(self.holdout) and self.overlap is None, split=None)


@dataclass(frozen=True)
class Stream:
    source: str
    workers: tuple[str, ...]
    start: int  # rows of the prepared data, from `start` up to but not including `stop`
    stop: int
    epochs: int
    is_shuffled: bool = False
    held: tuple[int, int] | None = None  # the rows to validate on
    own_rows: int | None = None  # how many the source's own file has, if it reads one
    shares: tuple[int, ...] = ()  # the rows of each participant or worker in turn. None if it has one, or even ones
    is_in_file_order: bool = False
    set_aside: SetAside | None = None  # of the file that it reads
    left_out: int = 0  # the rows of its range that it does not get for that reason
    holds_set_aside: bool = False  # whether `held` counts among the rows that are set aside
    own_shares: tuple[int, ...] = ()  # the rows that each share holds out, which `shares` and `rows` do not count
    own_start: int = 0  # the first of those in the prepared data

    @property
    def rows(self) -> int:
        return self.stop - self.start - self.left_out


@dataclass(frozen=True)
class Phase:
    name: str
    type: str
    data: Data
    streams: tuple[Stream, ...]
    controls: Controls = _NO_CONTROLS
    overwrites_checkpoints: bool = False
    loss: Loss | None = None
    optimizer: Optimizer | None = None
    validation_file: str | None = None  # then every stream's `held` is all the rows of this file
    rounds: int | None = None  # in place of its streams' epochs
    participant_holdout: float | None = None

    @property
    def trains(self) -> bool:
        return self.type == "training"

    def adapt(self, model: Model) -> Model:
        return model.adapted(self.loss, self.optimizer)

    def rounds_of(self, members: Collection[str], local_epochs: int | None) -> int:
        """For a group that draws rounds. It is 0 if no stream feeds the group."""
        epochs = [stream.epochs for stream in self.streams if any(name in members for name in stream.workers)]
        if not epochs:
            return 0
        return self.rounds or divide_up(max(epochs), local_epochs or 1)


@dataclass(frozen=True)
class Experiment:
    name: str
    type: str
    batch_size: int
    seed: int
    patience: float
    retries: int
    stall_timeout: float
    phases: tuple[Phase, ...]
    partition_seed: int | None = None

    @property
    def rows_seed(self) -> int:
        """What chooses the holdout and the shares."""
        return self.seed if self.partition_seed is None else self.partition_seed

    @property
    def data(self) -> Data:
        """The first phase's, which is all that the standard keys can describe."""
        return self.phases[0].data
