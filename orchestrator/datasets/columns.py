"""Which of a file's columns are features and which are labels, from its header alone."""

import re
from dataclasses import dataclass

from orchestrator.datasets.names import NameIndex, is_hidden
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Choice, Reading


@dataclass(frozen=True)
class Header:
    width: int
    names: tuple[str, ...] = ()  # none, or one for each column
    line: int = 1
    is_declared: bool = False  # by the format. In a text file, a header is only a guess.


@dataclass(frozen=True)
class Headers:
    """What is known of a data file before its rows are read."""

    table: Header
    labels_file: Header | None = None
    fixed_labels: int | None = None  # how many columns at the end are labels, where the format says so
    shape: tuple[int, ...] | None = None  # of a sample, where the format says so

    @property
    def of_labels(self) -> Header:
        return self.labels_file or self.table


def find_columns(names: tuple[str, ...], header: Header) -> tuple[int, ...]:
    """`names` are the spec's: names in the header, or indexes."""
    if not names:
        return ()
    index = NameIndex(header.names, range(len(header.names)))
    found = []
    for name in names:
        matches = index.find(name)
        if len(matches) > 1:
            raise DataError(header.line, f"{len(matches)} columns are named '{name}'", "give its index from 0 instead")
        if matches:
            found.append(matches[0])
        elif re.fullmatch(r"-?\d{1,9}", name, re.ASCII) and -header.width <= int(name) < header.width:
            found.append(int(name) % header.width)
        else:
            raise DataError(header.line, f"there is no column '{name}'", _how_to_name_a_column(header))
    return tuple(found)


def _how_to_name_a_column(header: Header) -> str:
    by_index = f"an index from 0 to {header.width - 1}"
    shown = [name for name in header.names[:20] if not is_hidden(name)]
    if any(shown):
        return f"use one of {', '.join(shown)}, or {by_index}"
    if header.names:
        return f"use a name in its header, or {by_index}"
    return f"use {by_index}"


def kept_columns(headers: Headers, reading: Reading) -> list[int]:
    ignored = set(find_columns(reading.ignore, headers.table))
    return [column for column in range(headers.table.width) if column not in ignored]


def choose_columns(headers: Headers, reading: Reading) -> Choice:
    labels = choose_labels(headers, reading)
    return Choice(choose_features(headers, reading, labels), labels)


def choose_labels(headers: Headers, reading: Reading) -> tuple[int, ...]:
    if headers.labels_file:
        if headers.fixed_labels:
            raise DataError(1, "it has labels of its own", "remove `labels`")
        if headers.labels_file.width == 1 or not reading.named:
            return tuple(range(headers.labels_file.width))
        try:
            return find_columns(reading.named, headers.labels_file)
        except DataError as error:
            error.file = reading.labels_file
            raise
    if reading.named and headers.fixed_labels is None:
        return find_columns(reading.named, headers.table)
    kept = kept_columns(headers, reading)
    count = headers.fixed_labels if headers.fixed_labels is not None else reading.trailing
    if count == 0 and reading.trailing != 0 and reading.features is None:
        raise DataError(1, f"its samples have the shape {headers.shape}, and no labels", "name their file in `labels`")
    if count is None:
        count = 0 if len(kept) == reading.features else 1
    return tuple(kept[max(0, len(kept) - count) :])


def choose_features(headers: Headers, reading: Reading, labels: tuple[int, ...]) -> tuple[int, ...]:
    taken = () if headers.labels_file else labels
    others = sorted(set(kept_columns(headers, reading)) - set(taken))
    features = find_columns(reading.columns, headers.table) or tuple(others)
    if not features or len({*features, *taken}) < len(features) + len(taken):
        cause = "no column is left for the features" if not features else "a column is chosen twice"
        raise DataError(headers.table.line, cause, "check the data's `label`, `label_columns`, `columns` and `ignore`")
    return features
