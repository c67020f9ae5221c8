"""The columns that a model has had from a file, and how to find them by name in another."""

from dataclasses import dataclass

from orchestrator.datasets.columns import Header, Headers
from orchestrator.datasets.names import NameIndex, name_key
from orchestrator.datasets.reading import Choice


@dataclass(frozen=True)
class Columns:
    """What a model has had from one file. A weights file tells only the names, so it has no `headers` or `choice`."""

    origin: str  # the file, as messages name it
    features: tuple[str, ...]  # empty if they have no names
    labels: tuple[str, ...]  # blanks if they have no names
    aliases: tuple[str, ...] = ()  # what the spec's `label_columns` calls the labels
    unused: tuple[str, ...] = ()
    headers: Headers | None = None
    choice: Choice | None = None

    @property
    def names_labels(self) -> bool:
        return any(self.labels)


def find_columns(names: tuple[str, ...], header: Header, among: list[int] | None = None) -> tuple[int, ...] | None:
    """A column for each name, or None if there is not exactly one."""
    if not names or not header.names:
        return None
    if among is None:
        among = list(range(header.width))
    index = NameIndex(header.names, among)
    matches = [index.find(name) for name in names]
    if all(len(each) == 1 for each in matches):
        columns = tuple(each[0] for each in matches)
        if len(set(columns)) == len(columns):
            return columns
    # Columns that share a name can be told apart only while all keep their order.
    candidates = sorted({column for each in matches for column in each})
    is_in_order = [name_key(header.names[column]) for column in candidates] == [name_key(name) for name in names]
    return tuple(candidates) if is_in_order else None


def reorder_columns(columns: tuple[int, ...], header: Header, names: tuple[str, ...]) -> tuple[int, ...] | None:
    """The columns in the order of the names, if they have just those names."""
    if len(names) != len(columns) or not any(names):
        return None
    return find_columns(names, header, list(columns))
