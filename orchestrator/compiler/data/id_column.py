"""Find the column that `split: {by: COLUMN}` names, and keep it from the models. All of this raises DataError."""

from dataclasses import dataclass, replace

from orchestrator.datasets.columns import Header, Headers, find_columns
from orchestrator.datasets.names import NameIndex
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Choice, IdColumn, Reading

_FOR_SPLIT = "`split` goes by"


@dataclass(frozen=True)
class FoundIds:
    name: str
    column: IdColumn
    headers: Headers
    labels_file: str | None

    def require_unused(self, choice: Choice) -> None:
        column, headers = self.column, self.headers
        if column.index in choice.labels and column.is_in_labels_file == bool(headers.labels_file):
            cause = f"{_FOR_SPLIT} the column '{self.name}', which is taken for the label"
            fix = "name the label's column in `label`; to split by class, use {shards: 1}"
            raise DataError(headers.of_labels.line, cause, fix, self.labels_file)
        if column.index in choice.features and not column.is_in_labels_file:
            cause = f"{_FOR_SPLIT} the column '{self.name}', which is also a feature"
            raise DataError(headers.table.line, cause, "leave it out of `columns`, and of the model's other files")


def without_ids(reading: Reading, headers: Headers, names: tuple[str, ...]) -> Reading:
    """Such a column is no feature in any file that has it under that name."""
    return replace(reading, ignore=(*reading.ignore, *(name for name in names if _has(headers.table, name))))


def find_ids(name: str, headers: Headers | None, reading: Reading) -> FoundIds:
    if not headers or reading.pad:
        cause = f"{_FOR_SPLIT} the column '{name}', and pictures, `raw` lines and padded rows have no fixed columns"
        raise DataError(1, cause, "use a table, or another `split`")
    header = headers.table
    if headers.labels_file and _has(headers.labels_file, name) and not _has(header, name):
        header = headers.labels_file
    try:
        [index] = find_columns((name,), header)
    except DataError as error:
        raise DataError(error.line, f"{error.cause}, which {_FOR_SPLIT}", error.fix) from None
    return FoundIds(name, IdColumn(index, header is headers.labels_file), headers, reading.labels_file)


def _has(header: Header, name: str) -> bool:
    return bool(NameIndex(header.names, range(len(header.names))).find(name))
