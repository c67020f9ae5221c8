"""Read what a data file, and its file of labels, say of their columns."""

from dataclasses import replace
from pathlib import Path

from orchestrator.datasets.columns import Header, Headers
from orchestrator.datasets.problem import errors_in
from orchestrator.datasets.reading import Reading
from orchestrator.datasets.tables.kinds import open_table
from orchestrator.datasets.tables.table import Table


def read_headers(path: Path, reading: Reading) -> Headers:
    # A column that only numbers the rows is refused later, if it is chosen as a feature.
    return headers_of(open_table(path, replace(reading, ignore=("",))), reading)


def headers_of(table: Table, reading: Reading) -> Headers:
    return Headers(header_of(table), _of_labels_file(reading), table.labels, table.shape)


def header_of(table: Table) -> Header:
    return Header(table.columns, table.header, table.header_line, is_declared=table.declares_header)


def _of_labels_file(reading: Reading) -> Header | None:
    if not reading.labels_file:
        return None
    with errors_in(reading.labels_file):
        table = open_table(Path(reading.labels_file), Reading(), labels_for=0)
    # A lone column has no order to get wrong, and only the count of its lines tells whether it has a header.
    return Header(1) if table.columns == 1 else header_of(table)
