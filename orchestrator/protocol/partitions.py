"""The files in which a run says who got which rows. docs/partitions.md describes them."""

from dataclasses import dataclass

PARTITIONS_FOLDER = "partitions"
PARTITION_FORMAT = 1
LONE_WORKERS = "_workers"  # in place of a group's name, which cannot start like this


def partition_file(phase: str, group: str, suffix: str) -> str:
    """The `.csv` has the rows, and the `.json` a `Partition`."""
    return f"{PARTITIONS_FOLDER}/{phase}/{group}{suffix}"


@dataclass(frozen=True)
class ParticipantRows:
    participant: int
    rows: int  # that it trains on
    held_out: int
    classes: dict[str, int]  # how many of `rows` each class has, if any
    worker: str | None = None  # None in a group with `participants`
    value: str | None = None  # in the column that the rows are split by


@dataclass(frozen=True)
class Partition:
    format: int
    phase: str
    group: str
    data: str
    split: str  # as a spec writes it
    seed: int
    classes: tuple[str, ...]
    participants: list[ParticipantRows]
