"""What is known of a converted data file."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.cache import CONVERTED_DATA
from orchestrator.datasets.problem import Note


@dataclass(frozen=True)
class Span:
    """The range of some values."""

    low: float
    high: float
    is_whole: bool
    is_exact: bool = True  # If not, the ends are only good for comparing with the models' limits.


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: str
    rows: int
    features: int
    targets: int
    feature_span: Span
    target_span: Span | None = None
    classes: tuple[str, ...] = ()
    hides_classes: bool = False  # whether a file on a device has further classes, too rare to be named
    counts: tuple[int, ...] = ()  # of each class's rows
    label_names: tuple[str, ...] = ()  # one for each label column of the file; blank without a header
    shape: tuple[int, ...] | None = None  # of a sample, where the file says so
    notes: tuple[Note, ...] = field(default=(), compare=False)
    ids: tuple[str, ...] = field(default=(), compare=False)  # the values of the column that it is split by

    def __post_init__(self) -> None:
        # The converted file stays in the cache while this process has the dataset, or any changed copy of it.
        if lease := CONVERTED_DATA.held_lease(self.name):
            lease.keep_for(self)

    @property
    def has_classes(self) -> bool:
        return bool(self.classes) or self.hides_classes

    @property
    def is_one_hot(self) -> bool:
        return bool(self.classes) and len(self.label_names) > 1

    @property
    def matrix(self) -> Path:
        """Little-endian float32: all the rows' features, then all their targets, then their places in `ids`."""
        return matrix_path(self.name)


def matrix_path(name: str) -> Path:
    return CONVERTED_DATA.path / f"{name}.f32"
