"""A header, which may in truth be a file's first sample."""

from orchestrator.datasets.cells import is_missing, is_number
from orchestrator.datasets.columns import Header, Headers
from orchestrator.datasets.names import hidden_name, name_key
from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.reading import Reading


def disclose_headers(headers: Headers, reading: Reading) -> Headers:
    written = {name_key(name) for name in (*reading.named, *reading.columns, *reading.ignore) if not is_number(name)}
    table = _disclose(headers.table, written, None)
    labels_file = _disclose(headers.labels_file, written, reading.labels_file) if headers.labels_file else None
    return Headers(table, labels_file, headers.fixed_labels, headers.shape)


def _disclose(header: Header, written: set[str], file: str | None) -> Header:
    """Names are sent only if they are known to be names. Hashes of the others are enough to match columns."""
    is_confirmed = any(name_key(name) in written for name in header.names if name)
    is_doubtful = _has_values(header.names)
    if header.is_declared or (is_confirmed and not is_doubtful):
        return Header(header.width, header.names, header.line)
    if is_doubtful and not is_confirmed:
        cause = f"this row could be a header or a damaged sample: {', '.join(header.names)}"
        raise DataError(header.line, cause, "correct it, or name a column in `label`", file, Kind.FIRST_ROW)
    return Header(header.width, tuple(map(hidden_name, header.names)), header.line)


def _has_values(names: tuple[str, ...]) -> bool:
    """Names that only count upwards, as those of one-hot columns may, are no values."""
    numbers = [name for name in names if is_number(name)]
    countings = ([str(first + step) for step in range(len(numbers))] for first in (0, 1))
    if numbers and (len(numbers) < 3 or numbers not in countings):
        return True
    return any(is_missing(name) for name in names if name)
