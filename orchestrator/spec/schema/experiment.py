"""The keys of an experiment. The docstrings are what an editor shows."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from orchestrator.nerlnet.dc import DEFAULT_BATCH_SIZE
from orchestrator.spec.schema.fields import (
    Name,
    Rows,
    Section,
    SomeNames,
    Text,
    choose,
    listed,
    mistake,
    one_of,
    short_for,
    switch,
)
from orchestrator.spec.schema.layer import ImageShape
from orchestrator.spec.schema.model import LossField, OptimizerField
from orchestrator.spec.schema.trigger import TriggerField

MAX_CLASSES = 100_000
Epochs = Annotated[int, Field(ge=1, le=100_000)]
_COLUMNS = WithJsonSchema({"type": ["string", "integer", "array"]})
_READING_KEYS = {"columns", "ignore", "arrays", "image", "channels_first", "label", "label_columns", "pad", "raw"}


def _count_or_names(value: object) -> int | list[str]:
    if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]+", value):
        if len(value) > 9 or not 0 <= int(value) <= MAX_CLASSES:
            raise mistake(f"'{value[:20]}' is out of range", f"use 0 to {MAX_CLASSES:,}")
        return int(value)
    if not isinstance(names := listed(value), list) or not all(isinstance(name, str) for name in names):
        raise mistake("expected a number or a list of names", "write one such as 3, or [cat, dog, bird]")
    return names


def _classes(value: object) -> int | list[str]:
    classes = _count_or_names(value)
    if not 2 <= (classes if isinstance(classes, int) else len(set(classes))) <= MAX_CLASSES:
        raise mistake("this number of classes is out of range", f"give 2 to {MAX_CLASSES:,}")
    return classes


class PaddingSpec(Section):
    value: float = 0
    """What rows are filled with."""
    side: Annotated[str, *one_of(["left", "right"])] = "left"
    """Where the padding goes. On the left, a recurrent layer reads the real values last."""
    length: int | None = Field(None, ge=1, le=1 << 22)
    """Defaults to what the model takes."""


class DataSpec(Section):
    path: Text | None = None
    """A file with one sample on each row, or a folder of pictures. Not needed if every source has its own `file`."""
    labels: Text | None = None
    """A second file, with the labels of those rows."""
    columns: SomeNames | None = None
    """The features, by name or index. Defaults to all but the labels."""
    ignore: SomeNames | None = None
    """Columns to leave out, by name or index."""
    arrays: Annotated[SomeNames, Field(max_length=2)] | None = None
    """In an .npz file: the array of features, and perhaps that of labels."""
    image: ImageShape | None = None
    """What pictures are resized to, as in 32x32 or 28x28x1."""
    channels_first: bool = False
    """Lays pictures out as your own PyTorch module wants them."""
    label: Annotated[list[str] | None, BeforeValidator(lambda v: [v] if isinstance(v, str) else v), _COLUMNS] = None
    """The label column, or a list of them: by name in the header, or by index from 0. Defaults to the last."""
    label_columns: Annotated[list[str] | int | None, BeforeValidator(_count_or_names), _COLUMNS] = None
    """How many columns at the end are labels, such as one-hot ones; or a list of names for them."""
    holdout: float | None = Field(None, gt=0, lt=1)
    """The share of rows kept for prediction, chosen by `partition_seed` or `seed`."""
    shuffle: bool = True
    """Whether training rows are shuffled in every epoch."""
    pad: Annotated[PaddingSpec | None, switch(PaddingSpec)] = None
    """Fills rows of unequal length up to one length."""
    raw: bool = False
    """Leaves each line as it is, for a task's `parse`."""
    rows: int | None = Field(None, ge=1)
    """With `features`, and `classes` or `label_columns`, lets all but `run` work without the file."""
    features: int | None = Field(None, ge=1)
    """How many there are in a row."""
    classes: Annotated[list[str] | int | None, BeforeValidator(_classes), _COLUMNS] = None
    """How many there are; or a list of their names, for a source's own `file` in which some are too rare to be told."""

    @property
    def class_count(self) -> int | None:
        return len(self.classes) if isinstance(self.classes, list) else self.classes

    @property
    def says_how_to_read(self) -> bool:
        return not _READING_KEYS.isdisjoint(self.model_fields_set)

    def read_as(self, first: "DataSpec", trains: bool) -> "DataSpec":
        """With the first data's keys on how to read, unless it has any such key of its own."""
        if self.says_how_to_read:
            return self
        keys = set(_READING_KEYS)
        if bool(self.labels) != bool(first.labels):
            keys.remove("label")  # it is a column of the file of labels for one of them, and not for the other
        if trains and "shuffle" not in self.model_fields_set:
            keys.add("shuffle")
        return self.model_copy(update={key: getattr(first, key) for key in keys})

    def label_names(self) -> tuple[str, ...] | None:
        """A name, or a blank, for each of `label_columns`."""
        if isinstance(self.label_columns, int):
            return ("",) * self.label_columns
        return None if self.label_columns is None else tuple(self.label_columns)


class StreamSpec(Section):
    source: str
    """It has one stream in a phase."""
    workers: SomeNames
    """Workers or groups."""
    rows: Rows | None = None
    """[start, stop], from 0 and without `stop`. Streams without it split the phase's rows."""
    paired: bool = False
    """The first of a counted source feeds the first worker alone, the second the second, and so on."""


class SplitSpec(Section):
    dirichlet: float | None = Field(None, ge=0.001, le=1e6)
    """The concentration: 0.1 gives each share few classes, and 100 nearly the same mix."""
    shards: int | None = Field(None, ge=1, le=1_000_000)
    """The rows are sorted by class and cut into shards, and each share gets this many."""
    by: Text | None = None
    """A column, by name or index. Each of its values is a participant, and it is no feature."""

    @property
    def is_even(self) -> bool:
        return not (self.dirichlet or self.shards or self.by)


_SPLITS: dict[str, dict[str, float]] = {"even": {}, "dirichlet": {"dirichlet": 0.5}, "shards": {"shards": 2}}
_HOW_TO_SPLIT = "write even, {dirichlet: 0.5}, {shards: 2} or {by: COLUMN}"


def _split(value: object) -> object:
    if isinstance(value, dict) and len(ways := [key for key in SplitSpec.model_fields if key in value]) > 1:
        raise mistake(f"`{ways[0]}` and `{ways[1]}` are two ways to split", "keep one of them")
    if not isinstance(value, str):
        return value
    if not (word := choose(value, list(_SPLITS))):
        raise mistake(f"'{value[:40]}' is no way to split", _HOW_TO_SPLIT)
    return _SPLITS[word]


# The keys of a phase that only training has a use for. `epochs` and `split` have values that fit prediction too.
TRAINING_KEYS = (
    "rounds",
    "participant_holdout",
    "optimizer",
    "end",
    "validation",
    "validation_rows",
    "validation_data",
    "checkpoint",
    "overwrite_checkpoints",
)


class PhaseSpec(Section):
    name: Name
    """Its name in the results."""
    type: Annotated[str, *one_of(["training", "prediction"])]
    """Prediction changes no weights."""
    epochs: Epochs | None = None
    """Passes over the rows, in training. Defaults to each source's own, or 1."""
    rounds: int | None = Field(None, ge=1, le=10_000_000)
    """In place of `epochs`: exactly this many rounds, each of which draws its members afresh."""
    streams: list[StreamSpec] = Field(min_length=1)
    """Who feeds whom."""
    data: Annotated[DataSpec, short_for("path", DataSpec)] | None = None
    """In place of the experiment's. A path alone is read as that is. Columns are matched by name, and scaling and class
    numbers carry over."""
    split: Annotated[SplitSpec, BeforeValidator(_split, SplitSpec | str)] = Field(default_factory=lambda: SplitSpec())
    """How a fedavg group's participants, or streams without `rows`, share the rows. The default is `even`."""
    participant_holdout: float | None = Field(None, gt=0, lt=1)
    """The part of each participant's rows that it is scored on, and never trains on."""
    loss: LossField | None = None
    """In place of the models' own."""
    optimizer: OptimizerField | None = None
    """In place of the models' own."""
    end: TriggerField | None = None
    """When to stop before the epochs are used up."""
    validation: TriggerField | None = None
    """When to score the held-out rows."""
    validation_rows: Rows | None = None
    """[start, stop], in place of the holdout."""
    validation_data: Annotated[DataSpec, short_for("path", DataSpec)] | None = None
    """A file to validate on, in place of the holdout. A path alone is read as the data that the phase trains on is."""
    checkpoint: TriggerField | None = None
    """When to save all that `run --resume` needs."""
    overwrite_checkpoints: bool = False
    """Keep only the latest checkpoint."""


class ExperimentSpec(Section):
    name: Text | None = None
    """A label for it. Defaults to the cluster's name."""
    type: Annotated[str, *one_of(["classification", "regression"])] | None = None
    """What the labels are to a model of type nn. Left out, the data decides."""
    data: Annotated[DataSpec, short_for("path", DataSpec)] = Field(default_factory=lambda: DataSpec())
    """What the sources stream. A path alone will do."""
    batch_size: int = Field(DEFAULT_BATCH_SIZE, ge=1)
    """Rows in a batch."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the holdout, the order of batches and the initial weights."""
    partition_seed: int | None = Field(None, ge=0, lt=2**63)
    """Fixes the holdout and who gets which rows, in place of `seed`."""
    patience: float = Field(30, ge=1, le=86_400)
    """Seconds to wait for an entity that has gone silent."""
    retries: int = Field(3, ge=0)
    """How often a phase is repeated after a restart, without getting to a new checkpoint."""
    stall_timeout: float = Field(600, ge=1)
    """Seconds without any progress after which a run fails."""
    phases: list[PhaseSpec] = Field(min_length=1)
    """They run in order, and weights carry over."""

    @property
    def rows_seed(self) -> int:
        return self.seed if self.partition_seed is None else self.partition_seed
