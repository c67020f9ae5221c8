"""A study's lines as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence

from orchestrator.datasets.cells import is_number


def csv_bytes(lines: Sequence[Mapping[str, object]]) -> bytes:
    """Numbers keep all their digits, and what is missing is an empty cell."""
    names = list(dict.fromkeys(name for line in lines for name in line))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")  # Only so is a lone carriage return in a cell quoted.
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(line.get(name)) for name in names] for line in lines)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not is_number(value)
    return f"'{value}" if is_formula else value
