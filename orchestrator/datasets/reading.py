"""How a data file is to be read: which columns are what, and what the labels are taken for."""

from dataclasses import dataclass

from orchestrator.domain.experiment import Padding

# What the labels are taken for
CLASSES = "classes"
VALUES = "values"
EITHER = "either"  # classes if they are names, one-hot, or only 0 and 1
WHOLE = "whole"  # classes if they are names, one-hot or whole numbers. It is for describing a file without a model.
IGNORED = "ignored"
RAW = "raw"  # There are no columns: a task parses each line.


@dataclass(frozen=True)
class Choice:
    """Columns by index, in the order in which a model gets them."""

    features: tuple[int, ...]
    labels: tuple[int, ...]  # in the file of labels, if there is one


@dataclass(frozen=True)
class IdColumn:
    """The column that says whose each row is."""

    index: int
    is_in_labels_file: bool


@dataclass(frozen=True)
class Reading:
    meaning: str = CLASSES
    named: tuple[str, ...] = ()  # the label columns, by header name or index
    trailing: int | None = None  # or so many at the end
    features: int | None = None  # If neither is given, a table this wide has no labels, and any other has one, last.
    labels_file: str | None = None
    columns: tuple[str, ...] = ()  # the features, if not all the other columns
    ignore: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()  # in an .npz file: the features, and perhaps the labels
    image: tuple[int, ...] | None = None  # the rows, columns and channels that pictures are brought to
    channels_first: bool = False
    pad: Padding | None = None
    choice: Choice | None = None  # in place of `named`, `trailing`, `columns` and `ignore`
    ids: IdColumn | None = None

    @property
    def picks_columns(self) -> bool:
        return bool(self.ignore or self.columns or self.choice or self.ids)

    @property
    def may_lack_labels(self) -> bool:
        return self.features is not None
